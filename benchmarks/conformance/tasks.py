"""One task, over any spaces: see a cue, wait, and answer it. The best return is exactly 1."""

from collections.abc import Iterator
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import tolman
from tolman.envs import Pick


def parts(space: spaces.Space, value: Any) -> Iterator[tuple[spaces.Space, Any]]:
    if isinstance(space, (spaces.Dict, spaces.Tuple)):
        for key in space.keys() if isinstance(space, spaces.Dict) else range(len(space)):
            yield from parts(space[key], None if value is None else value[key])
    else:
        yield space, value


def build(space: spaces.Space, values: Iterator[Any]) -> Any:
    """The inverse of `parts`. Keys come in reverse, as their order must not matter."""
    if isinstance(space, spaces.Dict):
        return dict(reversed([(key, build(part, values)) for key, part in space.items()]))
    if isinstance(space, spaces.Tuple):
        return tuple(build(part, values) for part in space)
    return next(values)


class Cue(gymnasium.Env):
    """The last leaf of the observation shows 0 or 1, only on the first step.

    After `delay` more steps, each discrete entry of the action should be that much above its start,
    and each continuous one a quarter of its range from that end. Ignoring the cue earns 0.5.

    With `masks` (`info`, `key` or `method`), a `Discrete` leaf's right answer is forbidden a third
    of the time, and any allowed one then counts. A forbidden or ill-formed action raises.
    """

    def __init__(
        self, shown: spaces.Space, action_space: spaces.Space, delay: int = 0, masks: str = ""
    ) -> None:
        self._shown, self.action_space, self._delay, self._masks = shown, action_space, delay, masks
        self.observation_space = shown
        if masks == "key":
            mask_space = spaces.MultiBinary(int(action_space.n))
            self.observation_space = spaces.Dict({"action_mask": mask_space, "cue": shown})
        if masks == "method":
            self.action_masks = lambda: self._mask

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._cue, self._time = int(self.np_random.integers(2)), 0
        return self._show()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self.action_space.contains(action):
            raise ValueError(f"{action!r} is not in {self.action_space}")
        masks = (mask for _, mask in parts(self.action_space, self._mask))
        scores = [self._score(*pair, next(masks)) for pair in parts(self.action_space, action)]
        ended, self._time = self._time == self._delay, self._time + 1
        obs, info = self._show()
        return obs, float(np.mean(scores)) * ended, ended, False, info

    def _score(self, space: spaces.Space, action: Any, mask: np.ndarray | None) -> float:
        if isinstance(space, spaces.Box):
            share = (action - space.low) / (space.high - space.low)
            return 1 - 2 * np.abs(share - (0.25 + 0.5 * self._cue)).mean()
        index = action - getattr(space, "start", 0)
        if mask is not None and not mask[index]:
            raise ValueError(f"{action} is forbidden by {mask}")
        return 1.0 if mask is not None and not mask[self._cue] else np.mean(index == self._cue)

    def _show(self) -> tuple[Any, dict[str, Any]]:
        *others, last = (space for space, _ in parts(self._shown, None))
        cue = self._cue if self._time == 0 else 0
        values = [self._level(space, int(self.np_random.integers(2))) for space in others]
        obs = build(self._shown, iter([*values, self._level(last, cue)]))
        masks = (self._draw_mask(space) for space, _ in parts(self.action_space, None))
        self._mask = build(self.action_space, masks)
        obs = {"cue": obs, "action_mask": self._mask} if self._masks == "key" else obs
        return obs, {"action_mask": self._mask} if self._masks == "info" else {}

    def _draw_mask(self, space: spaces.Space) -> np.ndarray | None:
        if not self._masks or not isinstance(space, spaces.Discrete):
            return None
        mask = np.ones(space.n, np.int8)
        mask[self.np_random.integers(3)] = 0
        return mask

    def _level(self, space: spaces.Space, bit: int) -> Any:
        """A member of `space` that shows `bit`: if it is a `Box`, in one corner."""
        if isinstance(space, spaces.Sequence):
            return (self._level(space.feature_space, bit),) * int(self.np_random.integers(1, 4))
        if not isinstance(space, spaces.Box):
            return (np.full(space.shape, bit) + getattr(space, "start", 0)).astype(space.dtype)[()]
        value = space.low.copy()
        corner = tuple(slice(max(1, size // 2)) for size in space.shape)
        value[corner] = (space.high if bit else space.low)[corner]
        return value


class Match(Cue):
    """The answer is a row: one of 2 to 5, in a set, whose colour is the cue. Both colours occur.

    The action's other parts are answered as in `Cue`. Its mask forbids any fifth row. If it is
    `padded`, the rows lie anywhere in a `Box` of zeros, and the action is a plain `Discrete`.
    """

    def __init__(self, others: dict[str, spaces.Space], delay: int, padded: bool = False) -> None:
        row = spaces.Dict(colour=spaces.Discrete(2, start=1), size=spaces.Box(1e3, 2e3, ()))
        rows = spaces.Box(0, 2e3, (6, 2)) if padded else spaces.Sequence(row)
        super().__init__(spaces.Discrete(2), spaces.Dict(others), delay)
        self._padded = padded
        self.observation_space = spaces.Dict(rows=rows, cue=self._shown)
        pick = spaces.Discrete(6) if padded else Pick("rows", most=6)
        self.action_space = spaces.Dict(row=pick, **others)

    def _score(self, space: spaces.Space, action: Any, mask: np.ndarray | None) -> float:
        if space is not self.action_space["row"]:
            return super()._score(space, action, mask)
        if not self._colours[action] or (mask is not None and not mask[action]):
            raise ValueError(f"row {action} may not be picked from {self._colours}")
        return float(self._colours[action] == 1 + self._cue)

    def _show(self) -> tuple[Any, dict[str, Any]]:
        rng, cue = self.np_random, super()._show()[0]
        colours = rng.permutation([1, 2, *rng.integers(1, 3, rng.integers(3))])
        colours = np.append(colours, rng.integers(1, 3, rng.integers(2)))
        if self._padded:
            self._colours = rng.permutation(np.pad(colours, (0, 6 - len(colours))))
            sizes = rng.uniform(1e3, 2e3, 6) * (self._colours > 0)
            return {"rows": np.float32([self._colours, sizes]).T, "cue": cue}, {}
        self._colours, self._mask["row"] = colours, np.arange(len(colours)) < 4
        rows = tuple({"colour": x, "size": np.float32(rng.uniform(1e3, 2e3))} for x in colours)
        return {"rows": rows, "cue": cue}, {"action_mask": self._mask}


class CompiledCue:
    """`Cue` in pure JAX, with a nested observation, a mask and a delay of one step."""

    observation_space = spaces.Dict({"cue": spaces.Discrete(3, start=-1), "time": spaces.Box(0, 2)})
    action_space = spaces.Discrete(3, start=5)

    def reset(self, key: jax.Array) -> tuple[Any, Any, jax.Array]:
        cue, forbidden = jax.random.randint(key, (2,), 0, jnp.array([2, 3]))
        state = cue, jnp.arange(3) != forbidden, jnp.int32(0)
        return state, {"cue": cue, "time": jnp.zeros(1)}, state[1]

    def step(self, state: Any, action: jax.Array, key: jax.Array) -> tuple[Any, tolman.Outcome]:
        (cue, mask, time), index = state, action - 5
        reward = jnp.where(mask[index], (time == 1) & ((index == cue) | ~mask[cue]), -100.0)
        obs = {"cue": -1, "time": jnp.ones(1) + time}
        return (cue, mask, time + 1), tolman.Outcome(obs, mask, reward, time == 1, False)


class CompiledLever(CompiledCue):
    """The same, answered with a number: a quarter of the way from the cue's end."""

    action_space = spaces.Box(0, 4, (1,))

    def reset(self, key: jax.Array) -> tuple[Any, Any, None]:
        return *super().reset(key)[:2], None

    def step(self, state: Any, action: jax.Array, key: jax.Array) -> tuple[Any, tolman.Outcome]:
        later, outcome = super().step(state, 5, key)
        score = 1 - jnp.abs(action[0] - 1 - 2 * state[0]) / 2
        return later, outcome._replace(next_mask=None, reward=score * outcome.terminated)


def _goal_space(**more: spaces.Space) -> spaces.Dict:
    places = spaces.Box(1000, 1008, (1,))
    return spaces.Dict({"achieved_goal": places, "desired_goal": places, **more})


class Reach(gymnasium.Env):
    """Four steps, in each of which any goal is in reach. Waiting in the middle earns two thirds.

    The place is 1000, 1004 or 1008 at first, and so is the goal. The action's last leaf moves it:
    a `Box` across its range by -8 to 8, and a `Discrete(5)` in fours.
    """

    observation_space = _goal_space(noise=spaces.Tuple([spaces.Discrete(3, start=-1)]))

    def __init__(self, action_space: spaces.Space) -> None:
        self.action_space = action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._place, self._goal = 1000 + 4 * self.np_random.integers(3, size=(2, 1))
        self._time = 0
        return self._show(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self.action_space.contains(action):
            raise ValueError(f"{action!r} is not in {self.action_space}")
        *_, (space, value) = parts(self.action_space, action)
        is_box = isinstance(space, spaces.Box)
        share = (value - space.low) / (space.high - space.low) if is_box else value / 4
        self._place, self._time = np.clip(self._place + 16 * share - 8, 1000, 1008), self._time + 1
        return (
            self._show(),
            self.compute_reward(self._place, self._goal),
            False,
            self._time == 4,
            {},
        )

    @staticmethod
    def compute_reward(achieved: Any, desired: Any, info: Any = None) -> Any:
        return (1 - abs(achieved - desired)[..., 0] / 8) / 4

    def _show(self) -> Any:
        noise = (self.np_random.integers(-1, 2),)
        return {"achieved_goal": self._place, "desired_goal": self._goal, "noise": noise}


class CompiledReach:
    """`Reach` in pure JAX."""

    observation_space, action_space = _goal_space(), spaces.Box(-8, 8, (1,))
    compute_reward = staticmethod(Reach.compute_reward)

    def reset(self, key: jax.Array) -> tuple[Any, Any, None]:
        place, goal = 1000.0 + 4 * jax.random.randint(key, (2, 1), 0, 3)
        obs = {"achieved_goal": place, "desired_goal": goal}
        return (obs, jnp.int32(0)), obs, None

    def step(self, state: Any, action: jax.Array, key: jax.Array) -> tuple[Any, tolman.Outcome]:
        obs, time = state[0], state[1] + 1
        obs = {**obs, "achieved_goal": jnp.clip(obs["achieved_goal"] + action, 1000, 1008)}
        reward = self.compute_reward(obs["achieved_goal"], obs["desired_goal"])
        return (obs, time), tolman.Outcome(obs, None, reward, False, time == 4)
