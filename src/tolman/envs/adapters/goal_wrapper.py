"""Giving any environment goals, in the form that Gymnasium-Robotics has and hindsight needs."""

from typing import Any, Literal, Self

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict
from pydantic import model_validator

from tolman.core.protocols import ACHIEVED, DESIRED
from tolman.core.settings import NonNegative, Settings, Whole
from tolman.goals.samplers import SamplerSetting
from tolman.goals.space import require_inside
from tolman.runtime.arrays import Array, namespace
from tolman.runtime.errors import TolmanError, suggest

EVALUATE = {"evaluate": True}
"""The reset options that ask Tolman's own goal environments for an evaluation goal."""


class GoalRule(Settings):
    """Where goals come from, and what being near one earns. Its methods take batches too."""

    goals: SamplerSetting
    """The `tolman.goals` sampler of each episode's goal."""
    eval_goals: SamplerSetting | None = None
    """That of evaluation episodes; by default the same."""
    reward: Literal["distance", "threshold"] = "distance"
    """Minus the distance to the goal; or -1, and 0 within `threshold`."""
    threshold: NonNegative | None = None
    """The distance that counts as success."""
    terminate: bool = False
    """Whether success ends the episode."""

    def check(self, space: Any, state_size: int) -> None:
        for sampler in (self.goals, self.eval_goals or self.goals):
            sampler.check(space, state_size)

    def sample_goal(
        self, rng: Any, space: Any, state: Array, count: Array, evaluating: bool
    ) -> Array:
        sampler, states = (evaluating and self.eval_goals) or self.goals, state.reshape(1, -1)
        return sampler.sample(rng, space, 1, states=states, next_states=states, count=count).goal[0]

    def compute_reward(self, achieved: Array, desired: Array) -> Array:
        if self.reward == "distance":
            return -_distance(achieved, desired)
        return self.is_reached(achieved, desired) - 1.0

    def compute_terminated(self, achieved: Array, desired: Array) -> Array:
        return self.is_reached(achieved, desired) & self.terminate

    def is_reached(self, achieved: Array, desired: Array) -> Array:
        return _distance(achieved, desired) <= (self.threshold or 0.0)

    @model_validator(mode="after")
    def _check_threshold(self) -> Self:
        if self.threshold is None and (self.reward == "threshold" or self.terminate):
            raise TolmanError(
                "Give threshold: the distance from a goal that counts as reaching it."
            )
        return self


class _Settings(GoalRule):
    achieved: tuple[Whole, ...] | None = None
    key: str | None = None


class GoalWrapper(gymnasium.Wrapper[Any, Any, Any, Any]):
    """`env` with a goal for each episode, whose reward replaces its own.

    `achieved` lists the coordinates of the observation that are compared with the goal, by default
    all. Of a `Dict` observation, `key` names the `Box` that has them. `goals` and `eval_goals` are
    `tolman.goals` samplers or their tables. `reward="threshold"` pays -1, and 0 within `threshold`,
    which is also what `info["success"]` reports and what `terminate` ends an episode on.
    """

    evaluation_options = EVALUATE

    def __init__(
        self, env: gymnasium.Env[Any, Any], goals: Any, *, achieved: Any = None,
        key: str | None = None, eval_goals: Any = None, reward: str = "distance",
        threshold: float | None = None, terminate: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(env)
        self._rule = _Settings(
            goals=goals, eval_goals=eval_goals, reward=reward, threshold=threshold,
            terminate=terminate, achieved=achieved, key=key,
        )  # fmt: skip
        whole = env.observation_space
        state = _state_space(whole, key)
        self._coordinates = list(self._rule.achieved or range(state.low.size))
        require_inside("achieved", self._coordinates, state.low.size, "the observation")
        low, high = (x.ravel()[self._coordinates] for x in (state.low, state.high))
        self._space, self._count = Box(low, high, dtype=low.dtype), -1
        self._rule.check(self._space, state.low.size)
        parts = whole.spaces if isinstance(whole, Dict) else {"observation": whole}
        self.observation_space = Dict({**parts, ACHIEVED: self._space, DESIRED: self._space})

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        others = {**(options or {})}
        evaluating = others.pop("evaluate", False)
        obs, info = self.env.reset(seed=seed, **({"options": others} if others else {}))
        # Seeds run on from episode to episode, so they can count them, and a resume needs no more.
        self._count = self._count + 1 if seed is None else seed
        state = self._state(obs)
        self._goal = self._rule.sample_goal(
            self.np_random, self._space, state, self._count, evaluating
        )
        return self._observe(obs), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        obs, _, terminated, truncated, info = self.env.step(action)
        observed = self._observe(obs)
        pair = observed[ACHIEVED], self._goal
        if self._rule.threshold is not None:
            info = {**info, "success": bool(self._rule.is_reached(*pair))}
        terminated = bool(terminated or (self._rule.terminate and info["success"]))
        return observed, float(self._rule.compute_reward(*pair)), terminated, truncated, info

    def compute_reward(self, achieved: Array, desired: Array, info: Any = None) -> Array:
        return self._rule.compute_reward(achieved, desired)

    def compute_terminated(self, achieved: Array, desired: Array, info: Any = None) -> Array:
        return self._rule.compute_terminated(achieved, desired)

    def _state(self, obs: Any) -> np.ndarray:
        key = self._rule.key
        return np.asarray(obs if key is None else obs[key], self._space.dtype).ravel()

    def _observe(self, obs: Any) -> dict[str, Any]:
        parts = {"observation": obs} if self._rule.key is None else obs
        return {**parts, ACHIEVED: self._state(obs)[self._coordinates], DESIRED: self._goal.copy()}


def _distance(achieved: Array, desired: Array) -> Array:
    return namespace(achieved, desired).sqrt(((1.0 * achieved - desired) ** 2).sum(axis=-1))


def _state_space(space: Any, key: str | None) -> Box:
    keys = list(space.keys()) if isinstance(space, Dict) else []
    if keys and key not in keys:
        raise TolmanError(
            f"Give key: the observation's part to reach with. {suggest(str(key), keys)}"
        )
    if not isinstance(part := space[key] if keys else space, Box) or (key and not keys):
        raise TolmanError(
            f"GoalWrapper needs a Box observation, or the key of a Box in a Dict, and was given "
            f"{part!s:.60} and key={key!r}. Wrap it in FlattenObservation, and leave key out."
        )
    return part
