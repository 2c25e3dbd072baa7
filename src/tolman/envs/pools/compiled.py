"""Batches of a pure JAX environment: as functions to compile into a loop, and to evaluate."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tolman.core.limits import Cost
from tolman.core.protocols import JaxEnv, Key
from tolman.core.random_streams import SEEDS
from tolman.core.records import Outcome
from tolman.envs.normalising import Statistics
from tolman.envs.pools.pool import Observations, StepResult, Transitions
from tolman.envs.pools.validation import SUCCESS
from tolman.ops.draws import another_key
from tolman.ops.jit import exact_jit
from tolman.runtime.arrays import Array
from tolman.runtime.errors import SpaceError, TolmanError
from tolman.runtime.labels import Labelled
from tolman.runtime.masks import without_padding
from tolman.runtime.spaces import Leaf, Set, Spaces, convert
from tolman.runtime.trees import Tree, leaves, named_leaves, stack, tree_map, unflatten


class EnvBatch(NamedTuple):
    """The current state of `N` environments. Checkpoints store these fields by name."""

    state: Tree
    obs: Tree
    mask: Array | None


class LinkedEpisodes(ABC):
    """A JAX environment whose episodes may depend on those before, as a schedule of goals does."""

    is_linked: bool
    """Whether they do. If not, `reset` begins every episode, which costs less."""

    @abstractmethod
    def first_episode(self, key: Key, number: Array, evaluating: bool) -> tuple[Tree, Tree, Tree]:
        """As `reset`. Copies that run side by side are given consecutive numbers."""

    @abstractmethod
    def next_episode(self, state: Tree, key: Key) -> tuple[Tree, Tree, Tree]:
        """As `reset`, after the episode that ended in `state`."""


class JaxPool:
    """`reset_batch` and `step_batch` are pure, and are all that the compiled loop uses.

    It steps as a `Pool` does, but has no snapshots: that loop holds the state itself.
    """

    def __init__(self, env: JaxEnv, spaces: Spaces, size: int, tracked: Sequence[str]) -> None:
        self.env, self.spaces, self.size, self._tracked = env, spaces, size, tracked
        if paths := [path for path, leaf in spaces.sets.items() if type(leaf) is Set]:
            raise TolmanError(
                f"Observation{paths[0]} is a Sequence, and a JAX environment's arrays have fixed "
                "shapes. Pad it in a Box, and declare that with tolman.envs.as_set."
            )
        first = jax.eval_shape(lambda: env.reset(jax.random.key(0)))
        if not isinstance(first, tuple) or len(first) != 3:
            raise TolmanError("A JAX environment's reset must return (state, observation, mask).")
        self.spaces = spaces.with_masks(self._find_mask(*first[1:]) is not None)
        self._begin = exact_jit(self._begin_episodes, static_argnums=1)
        self._advance = exact_jit(self._advance_episodes, static_argnums=4)

    def reset_batch(self, keys: Key, evaluating: bool = False, first: Array = 0) -> EnvBatch:
        """A fresh episode for each key. The copies' episodes are numbered from `first`."""
        reset, numbers = reset_function(self.env, evaluating), np.arange(len(keys)) % self.size
        return jax.vmap(lambda *given: self._started(*reset(*given)))(keys, first + numbers)

    def step_batch(
        self, running: EnvBatch, actions: Tree, keys: Key, fresh: EnvBatch
    ) -> tuple[EnvBatch, Outcome]:
        """One step of each, which goes on from `fresh` where it ends an episode."""
        state, outcome = jax.vmap(self._step)(running.state, actions, keys)
        going_on = EnvBatch(state, outcome.next_obs, outcome.next_mask)
        if isinstance(env := self.env, LinkedEpisodes) and env.is_linked:
            keys = jax.vmap(another_key)(keys)
            fresh = jax.vmap(lambda *given: self._started(*env.next_episode(*given)))(state, keys)

        def choose(new: Array, old: Array) -> Array:
            return jax.vmap(jax.lax.select)(outcome.done, new, old.astype(new.dtype))

        return jax.tree.map(choose, fresh, going_on), outcome

    def reset(self, seed: int, evaluating: int = 0) -> Observations:
        self._seeds, self._time = (seed + np.arange(self.size)) % SEEDS, 0
        self._steps: list[Transitions] = []
        self._running, self._evaluating = self._begin(self._seeds, bool(evaluating)), evaluating
        return jax.tree.map(np.array, Observations(*self._running[1:]))

    def step(self, actions: Tree) -> StepResult:
        self._time += 1
        actions = tree_map(_position, self.spaces.action, actions)
        self._running, outcome = self._advance(
            self._running, actions, self._seeds, self._time, not self._evaluating
        )
        outcome, observations = jax.tree.map(np.array, (outcome, Observations(*self._running[1:])))
        self._steps.append(Transitions(outcome, np.ones(self.size, bool)))
        return StepResult(observations, outcome.done)

    def given(self, row: int) -> None:
        """JAX computes in float32, so nothing was rounded."""

    def take_transitions(self) -> Transitions:
        rows, self._steps = self._steps, []
        return stack(rows)

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        raise TolmanError(
            "set_env cannot change a compiled environment, whose attributes are fixed when it "
            "compiles. Give any wrapper, such as gymnasium.Wrapper, to step it from Python."
        )

    def observation_statistics(self) -> Statistics:
        return []

    def freeze_statistics(self, statistics: Statistics) -> None:
        """A pure environment has no wrappers."""

    def close(self) -> None:
        pass

    def _begin_episodes(self, seeds: Array, evaluating: bool) -> EnvBatch:
        return self.reset_batch(_keys(seeds, 0), evaluating, seeds[0])

    def _advance_episodes(
        self, running: EnvBatch, actions: Tree, seeds: Array, time: Array, resets: bool
    ) -> tuple[EnvBatch, Outcome]:
        # Evaluation plays one episode in each, so what follows an end is never looked at.
        fresh = self.reset_batch(_keys(~seeds, time)) if resets else running
        return self.step_batch(running, actions, _keys(seeds, time), fresh)

    def _started(self, state: Tree, obs: Tree, mask: Tree) -> EnvBatch:
        return EnvBatch(state, *self._observe(obs, mask))

    def _step(self, state: Tree, action: Tree, key: Key) -> tuple[Tree, Outcome]:
        state, outcome = self.env.step(state, action, key)
        if not isinstance(outcome, Outcome):
            raise TolmanError("A JAX environment's step must return (state, tolman.Outcome(...)).")
        given = outcome.tracked or {}
        given = {SUCCESS: given.get("is_success", np.nan), **given}
        reward = jnp.asarray(outcome.reward, jnp.float32).reshape(())
        ends = [jnp.asarray(x, bool).reshape(()) for x in (outcome.terminated, outcome.truncated)]
        tracked = {key: jnp.float32(given.get(key, np.nan)).reshape(()) for key in self._tracked}
        for key in (x for x in self._tracked if isinstance(x, Cost) and x in given):
            tracked[key] = jnp.where(jnp.isnan(tracked[key]), jnp.inf, tracked[key])  # A fault.
        obs, mask = self._observe(*outcome[:2])
        return state, Outcome(obs, mask, reward, ends[0], ends[1], tracked)

    def _observe(self, obs: Tree, mask: Tree) -> Observations:
        stored, flat = self._store(obs), self._flatten(self._find_mask(obs, mask))
        if flat is None and self.spaces.picks:
            flat = jnp.ones(self.spaces.options, bool)
        return Observations(stored, without_padding(self.spaces, flat, stored))

    def _store(self, obs: Tree) -> Tree:
        space, arrays, given = self.spaces.observation, [], dict(named_leaves(obs))
        for path, leaf in named_leaves(space):
            if path not in given or jnp.shape(given[path]) != leaf.given_shape:
                came = f"has shape {jnp.shape(given[path])}" if path in given else "is missing"
                raise SpaceError(
                    f"Observation{path} {came}", f"Expected an array of shape {leaf.given_shape}."
                )
            arrays.append(jnp.asarray(given[path]))
        return convert(space, unflatten(space, arrays))

    def _find_mask(self, obs: Tree, mask: Tree) -> Tree:
        in_obs = mask is None and self.spaces.mask_in_observation and self.spaces.options
        return obs["action_mask"] if in_obs else mask

    def _flatten(self, mask: Tree) -> Array | None:
        if mask is None:
            return None
        if isinstance(mask, dict):
            mask = [mask.get(key) for key in self.spaces.action]
        flat = jnp.concatenate([jnp.ravel(part) for part in leaves(mask)]).astype(bool)
        if len(flat) != self.spaces.options:
            expected = f"Expected {self.spaces.options}: one for each discrete option."
            raise SpaceError(f"The action mask has {len(flat)} entries", expected)
        return flat


def reset_function(
    env: JaxEnv, evaluating: bool
) -> Callable[[Key, Array], tuple[Any, Tree, Array | None]]:
    """From a key and the episode's number to the start of that episode."""
    if isinstance(env, LinkedEpisodes) and env.is_linked:
        return lambda key, number: env.first_episode(key, number, evaluating)
    reset = getattr(env, "reset_for_evaluation", env.reset) if evaluating else env.reset
    return lambda key, _: reset(key)


def _position(leaf: Leaf, action: np.ndarray) -> np.ndarray:
    return leaf.store(action, "The action") if isinstance(leaf, Labelled) else action


def _keys(seeds: Array, time: Array) -> Key:
    """An episode's draws depend on its seed alone, however many run beside it."""
    return jax.vmap(lambda seed: jax.random.fold_in(jax.random.key(seed), time))(seeds)
