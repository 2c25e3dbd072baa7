"""Each environment's steps in order of time, in arrays that XLA updates in place.

A step's successor is the next slot. So an episode takes one slot for each step and one for its last
observation, and each environment has a cursor of its own. A *position* counts an environment's
slots from the start of the run, and lives in row `position % capacity`.

XLA copies the ring unless it is donated, written before it is read, and never passed to `where`.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tolman.core.records import Rollout
from tolman.runtime.arrays import Array
from tolman.runtime.trees import Tree, where


class Observation(NamedTuple):
    """What every slot holds."""

    obs: Tree
    mask: Array | None


class Transition(NamedTuple):
    """What a slot holds unless it is an episode's last."""

    sample: Tree
    reward: Array
    terminated: Array
    extras: Tree
    """Whatever else the agent keeps, such as its memory."""


class NewSteps(NamedTuple):
    """The `[T, N]` positions of a rollout's steps; only where it is valid do they mean anything."""

    positions: Array
    valid: Array


class Ring(NamedTuple):
    observations: Observation
    transitions: Transition
    episode_ids: Array
    """`[capacity, N]`: the row of `episode_starts` and `episode_ends` for each slot's episode."""
    episode_starts: Array
    episode_ends: Array
    """The position of each episode's last observation, or of its latest if it is under way."""
    cursor: Array
    """`[N]`: the position of the next step."""
    current_episode: Array
    current_start: Array
    expected_obs: Tree
    """The `[N]` observations that go on with the episodes under way."""

    @classmethod
    def empty(
        cls, observation: Observation, transition: Transition, capacity: int, num_envs: int
    ) -> "Ring":
        """An empty ring for slots like these examples. Its memory is not touched yet."""

        def zeros(like: Tree, *rows: int) -> Tree:
            return jax.tree.map(lambda x: np.zeros((*rows, num_envs, *x.shape), x.dtype), like)

        number, episodes = np.int32(0), capacity // 2 + 2  # Each takes at least two slots.
        slots = zeros((observation, transition, number), capacity)
        bounds = zeros((number, number), episodes)
        return cls(*slots, *bounds, *zeros((number, number, number, observation.obs)))

    @staticmethod
    def bytes_per_slot(observation: Observation, transition: Transition) -> int:
        parts = jax.tree.leaves((observation, transition, np.zeros(2, np.int32)))
        return sum(math.prod(x.shape) * x.dtype.itemsize for x in parts)

    @property
    def capacity(self) -> int:
        return len(self.episode_ids)

    @property
    def oldest(self) -> Array:
        """`[N]` positions. The slot at the cursor is reserved for the next step."""
        return jnp.maximum(self.cursor + 1 - self.capacity, 0)

    def add(self, rollout: Rollout, extras: Tree = None) -> tuple["Ring", NewSteps]:
        """Write the valid steps. The capacity must be more than twice the rollout's length."""
        outcome, valid, envs = rollout.outcome, rollout.valid, np.arange(len(self.cursor))
        after, (positions, episodes, firsts) = self._advance_cursors(rollout)

        def put(store: Tree, rows: Array, values: Tree, kept: Array = valid) -> Tree:
            def one(old: Array, new: Array) -> Array:
                at = jnp.where(kept, rows % len(old), len(old))
                return old.at[at, envs].set(jnp.asarray(new, old.dtype), mode="drop")

            return jax.tree.map(one, store, values)

        is_last = valid & (outcome.done | (positions + 1 == after.cursor))
        both = jax.tree.map(
            lambda *pair: jnp.concatenate(pair),
            (positions, (Observation(rollout.obs, rollout.mask), episodes), valid),
            (positions + 1, (Observation(*outcome[:2]), episodes), is_last),
        )
        observations, ids = put((self.observations, self.episode_ids), *both)
        transition = Transition(rollout.decision.sample, outcome.reward, outcome.terminated, extras)
        bounds = self.episode_starts, self.episode_ends
        starts, ends = put(bounds, episodes, (firsts, positions + 1), is_last)
        transitions = put(self.transitions, positions, transition)
        ring = Ring(observations, transitions, ids, starts, ends, *after[5:])
        return ring, NewSteps(positions, valid)

    def _advance_cursors(self, rollout: Rollout) -> tuple["Ring", tuple[Array, Array, Array]]:
        """The cursors afterwards; and each step's position, episode, and that episode's start."""
        valid, done = rollout.valid, rollout.valid & rollout.outcome.done

        def has_changed(seen: Array, expected: Array) -> Array:
            return (seen[0] != expected).reshape(len(expected), -1).any(axis=1)

        # A resume that could not restore its environments goes on from fresh episodes.
        differs = jax.tree.map(has_changed, rollout.obs, self.expected_obs)
        is_under_way = self.current_start < self.cursor
        is_cut = jnp.array(jax.tree.leaves(differs)).any(axis=0) & is_under_way

        def close(place: tuple[Array, ...], ended: Array) -> tuple[Array, ...]:
            cursor, episode, _ = place
            return where(
                ended, (cursor + 1, (episode + 1) % len(self.episode_starts), cursor + 1), place
            )

        def step(place: tuple[Array, ...], flags: tuple[Array, Array]) -> tuple[Tree, Tree]:
            return close((place[0] + flags[0], *place[1:]), flags[1]), place

        start = close((self.cursor, self.current_episode, self.current_start), is_cut)
        (cursor, episode, first), places = jax.lax.scan(step, start, (valid, done))
        expected = jax.tree.map(lambda x: x[-1], rollout.outcome.next_obs)
        return self._replace(
            cursor=cursor, current_episode=episode, current_start=first, expected_obs=expected
        ), places
