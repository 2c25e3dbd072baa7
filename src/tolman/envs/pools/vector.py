"""A user's Gymnasium vector environment, in any of its three autoreset modes."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import islice
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import iterate

from tolman.core.plain import from_plain, to_plain
from tolman.core.random_streams import SEEDS
from tolman.core.records import Outcome
from tolman.envs import normalising
from tolman.envs.inspection import Layer, find_attribute, layers_of, members_of
from tolman.envs.pools import validation
from tolman.envs.pools.pool import (
    EVALUATION_OPTIONS,
    InexactRestore,
    Observations,
    StepResult,
    Transitions,
)
from tolman.runtime.errors import SpaceError, TolmanError
from tolman.runtime.spaces import Spaces, read
from tolman.runtime.trees import Tree, leaves, stack, tree_map, where


class VectorEnvPool:
    """A `Pool` over a vector environment. It is seeded once, so it cannot be restored."""

    def __init__(self, env: Layer, spaces: Spaces, tracked: Sequence[str], borrowed: bool) -> None:
        self._env, self._tracked, self._borrowed = env, tracked, borrowed
        self.size, self.spaces, self._mode = env.num_envs, spaces, _autoreset_mode(env)
        self._frozen = ExitStack()
        self._find_mask: validation.MaskGetter | None = None

    def reset(self, seed: int, evaluating: int = 0) -> Observations:
        self._ended = np.zeros(self.size, bool)
        self._steps: list[Transitions] = []
        options = self._evaluation_options() if evaluating else None
        asked = {"options": options} if isinstance(options, Mapping) else {}
        obs, info = validation.unpack_reset(
            self._env.reset(seed=seed % (SEEDS - self.size), **asked)
        )
        if self.spaces.options:
            self._find_mask = validation.mask_getter(obs, info, self._mask_method())
            self.spaces = self.spaces.with_masks(self._find_mask is not None)
        return self._observe(obs, info, ended=self._ended)

    def step(self, actions: Tree) -> StepResult:
        result = validation.unpack_step(self._env.step(tree_map(np.array, actions)))
        obs, info, valid = result[0], result[4], ~self._ended
        rewards = self._for_each_env(lambda row: validation.read_reward(result[1][row]))
        terminated, truncated = (np.array(x, bool).reshape(self.size) & valid for x in result[2:4])
        done = terminated | truncated
        same_step = self._mode is AutoresetMode.SAME_STEP
        observations = after = self._observe(obs, info, ended=done & (not same_step))
        tracked = self._read_tracked(info)
        if self._mode is AutoresetMode.NEXT_STEP:
            self._ended = done
        elif done.any() and same_step:
            after = self._final(observations, info, done)
            tracked = where(done, self._read_tracked(info.get("final_info", {})), tracked)
        elif done.any():
            observations = self._reset(after, done)
        reward = np.where(valid, rewards, 0.0)
        self._steps.append(
            Transitions(Outcome(*after, reward, terminated, truncated, tracked), valid)
        )
        return StepResult(observations, done | ~valid)

    def given(self, row: int) -> Tree:
        return next(islice(iterate(self._env.observation_space, self._given), row, None))

    def take_transitions(self) -> Transitions:
        rows, self._steps = self._steps, []
        return stack(rows)

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        base = self._env.unwrapped
        if not hasattr(base, "set_attr"):
            raise TolmanError("set_env needs set_attr, which this vector environment lacks.")
        for name, value in attributes.items():
            if not all(base.call("has_wrapper_attr", name)):
                raise TolmanError(f"set_env: the environments have no attribute {name!r}.")
            base.set_attr(name, [from_plain(value) for _ in range(self.size)])

    def observation_statistics(self) -> normalising.Statistics:
        return normalising.observation_statistics(self._env)

    def freeze_statistics(self, statistics: normalising.Statistics) -> None:
        self._frozen.close()
        self._frozen.enter_context(normalising.frozen(self._env, statistics))

    def snapshot(self) -> Tree:
        """Only the statistics of its normalising wrappers, which the policy depends on."""
        return [to_plain(x.get_state()) for x in normalising.saved_statistics(self._env)] or None

    def restore(self, snapshot: Tree) -> Observations:
        for hook, state in zip(
            normalising.saved_statistics(self._env), snapshot or (), strict=False
        ):
            hook.set_state(from_plain(state))
        raise InexactRestore("a vector environment seeds its own episodes")

    def close(self) -> None:
        self._frozen.close()
        if not self._borrowed:
            self._env.close()

    def _final(
        self, observations: Observations, info: Mapping[str, Any], done: np.ndarray
    ) -> Observations:
        """The true successors, where the environment has already reset."""

        def final(row: int) -> Observations:
            if not done[row]:
                return tree_map(lambda x: x[row], observations)
            obs = info["final_obs"][row]
            stored = read(self.spaces.observation, obs)
            if not self.spaces.masked:
                return Observations(stored, None)
            seen = _row(info.get("final_info", {}), row)
            find = validation.mask_getter(obs, seen, None)
            mask = validation.checked_mask(
                self.spaces, lambda: find and find(obs, seen), True, stored
            )
            return Observations(stored, mask)

        return stack(self._for_each_env(final))

    def _reset(self, before: Observations, done: np.ndarray) -> Observations:
        obs, info = validation.unpack_reset(self._env.reset(options={"reset_mask": done.copy()}))
        fresh = self._observe(obs, info, ended=~done)
        pairs = zip(leaves(before.obs), leaves(fresh.obs), strict=True)
        if not all(np.array_equal(old[~done], new[~done]) for old, new in pairs):
            raise TolmanError(
                "The vector environment has autoreset disabled but ignores reset_mask, so one "
                "episode's end resets them all. Make it with another autoreset_mode."
            )
        return Observations(*where(done, fresh, before))

    def _observe(self, obs: Any, info: Mapping[str, Any], ended: np.ndarray) -> Observations:
        space, self._given = self.spaces.observation, obs
        try:
            stored = read(space, obs, (self.size,))
        except SpaceError:
            if not self.spaces.sets:  # Name the environment. A batch of sets does so itself.
                self._for_each_env(lambda row: read(space, _row(obs, row)))
            raise
        if self._find_mask is None and self.spaces.options:
            validation.refuse_late_mask(info)
        if not self.spaces.masked:
            return Observations(stored, None)
        found = None if self._find_mask is None or ended.all() else self._find_mask(obs, info)

        def mask_of(row: int) -> np.ndarray:
            own = _row(stored, row) if self.spaces.picks else None
            return validation.checked_mask(self.spaces, lambda: _row(found, row), ended[row], own)

        return Observations(stored, stack(self._for_each_env(mask_of)))

    def _mask_method(self) -> Callable[[], Any] | None:
        if own := validation.mask_method(layers_of(self._env)):
            return own
        members = members_of(self._env)
        if members and not validation.mask_method(layers_of(members[0])):
            return None
        base = self._env.unwrapped
        return (lambda: list(base.call("action_masks"))) if self._call("action_masks") else None

    def _evaluation_options(self) -> object:
        own = find_attribute(layers_of(self._env), EVALUATION_OPTIONS)
        return own or next(iter(self._call(EVALUATION_OPTIONS)), None)

    def _call(self, name: str) -> Sequence[Any]:
        """An attribute of each environment, or a method's result; nothing unless all have it."""
        base = self._env.unwrapped
        has_it = hasattr(base, "call") and all(base.call("has_wrapper_attr", name))
        return base.call(name) if has_it else ()

    def _read_tracked(self, info: Mapping[str, Any]) -> dict[str, np.ndarray]:
        wanted = [key for key in (*self._tracked, validation.IS_SUCCESS) if key in info]

        def of(row: int) -> list[float]:
            given = {k: info[k][row] for k in wanted if f"_{k}" not in info or info[f"_{k}"][row]}
            return [validation.read_tracked(given, key) for key in self._tracked]

        return dict(zip(self._tracked, np.array(self._for_each_env(of)).T, strict=True))

    def _for_each_env(self, call: Callable[[int], Any]) -> list[Any]:
        return validation.for_each_env(range(self.size), call)


def _autoreset_mode(env: Layer) -> AutoresetMode:
    """`metadata` may belong to the class, where the latest environment made overwrites it."""
    with suppress(ValueError):
        return AutoresetMode(find_attribute(layers_of(env), "autoreset_mode"))
    return AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))


def _row(batch: Any, row: int) -> Any:
    """One environment's share of a batch. Gymnasium marks who has a key under `_key`."""
    if isinstance(batch, Mapping):
        return {k: _row(x, row) for k, x in batch.items() if not str(k).startswith("_")}
    if isinstance(batch, tuple):
        return tuple(_row(part, row) for part in batch)
    return None if batch is None else batch[row]
