"""The ring as a hierarchy's two levels read it. Each step's `extras` hold its subgoal's place."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from tolman.core.records import Window
from tolman.ops.draws import KeyStream
from tolman.replay.ring import Ring
from tolman.replay.windows import Reader, WindowShape, read_window, sample_uniformly
from tolman.runtime.arrays import Array
from tolman.runtime.model.hierarchy import Hierarchy
from tolman.runtime.trees import Tree, leaves, merge_steps

GAUSSIAN_CANDIDATES = 8


def low_window(levels: Hierarchy, ring: Ring, rng: KeyStream, rows: int, gamma: float) -> Window:
    """Steps that earn minus the distance left to their subgoal, in units of the mean range."""
    envs, starts = sample_uniformly(ring, rng, rows)
    subgoals = Reader(ring, envs).read(ring.transitions.extras, starts)
    return read_window(_LowLevelReader(ring, envs, levels, subgoals), starts, WindowShape(gamma))


def high_window(
    levels: Hierarchy,
    ring: Ring,
    rng: KeyStream,
    rows: int,
    gamma: float,
    low_actions: Callable[[Tree], Tree] | None,
) -> Window:
    """Whole periods as single steps, whose actions are subgoals as shares of their range.

    Given today's `low_actions` for a batch of the low level's views, subgoals are corrected.
    """
    envs, steps = sample_uniformly(ring, rng, rows)
    reader = Reader(ring, envs)
    first, last = reader.bounds(steps)
    starts = steps - (steps - first) % levels.period
    # An episode's short last period has fewer steps to be drawn by.
    weights = 1 / jnp.clip(last - starts, 1, levels.period)
    window = read_window(reader, starts, WindowShape(1.0, levels.period), weights / weights.mean())
    here, reach = levels.position(window.obs), levels.high.spaces.action.high
    sample = (reader.read(ring.transitions.extras, starts) - here) / reach
    if low_actions is not None:
        moved = (levels.position(window.next_obs) - here) / reach
        noise = 0.5 * rng.standard_normal(size=(rows, GAUSSIAN_CANDIDATES, len(reach)))
        around = jnp.clip(moved[:, None] + jnp.pad(noise, [(0, 0), (1, 0), (0, 0)]), -1, 1)
        candidates = jnp.concatenate([sample[:, None], around], axis=1)
        places = here[:, None] + reach * candidates
        best = _action_errors(levels, reader, starts, last, places, low_actions).argmin(axis=0)
        sample = candidates[np.arange(rows), best]
    return window._replace(sample=sample, discount=gamma * window.discount)


def _action_errors(
    levels: Hierarchy,
    reader: Reader,
    starts: Array,
    last: Array,
    subgoals: Array,
    low_actions: Callable[[Tree], Tree],
) -> Array:
    """For `[M, C, k]` subgoals, the `[C, M]` squared errors of the actions that they'd cause."""
    positions = starts[:, None] + np.arange(levels.period)
    obs = reader.observations(positions)
    taken = reader.read(reader.ring.transitions.sample, positions)

    def action_error(subgoal: Array) -> Array:
        actions = low_actions(merge_steps(levels.low_observation(obs, subgoal[:, None])))
        pairs = zip(leaves(actions), leaves(taken, like=actions), strict=True)
        errors = sum(((a.reshape(b.shape) - b.clip(-1, 1)) ** 2).sum(axis=-1) for a, b in pairs)
        return jnp.where(positions < last[:, None], errors, 0.0).sum(axis=1)

    return jax.lax.map(action_error, subgoals.swapaxes(0, 1))  # One at a time stays in the cache.


@dataclass(frozen=True)
class _LowLevelReader(Reader):
    levels: Hierarchy
    subgoals: Array

    def observations(self, positions: Array) -> Tree:
        return self.levels.low_observation(super().observations(positions), self.subgoals[:, None])

    def outcomes(self, positions: Array) -> tuple[Array, Array]:
        """Nothing terminates: every step costs, so the low level would seek an episode's end."""
        reached = self.levels.position(super().observations(positions + 1))
        distance = jnp.linalg.norm(self.subgoals[:, None, None] - reached, axis=-1)
        reach = self.levels.high.spaces.action.high.mean()
        return -distance / reach, np.zeros(positions.shape, bool)
