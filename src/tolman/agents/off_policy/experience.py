"""What an off-policy agent keeps of its rollouts, and the updates that they earn it."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import psutil

from tolman.agents.off_policy.replay_settings import ReplaySchedule
from tolman.core.protocols import UNMEASURED, Key, Metrics
from tolman.core.records import Clock, Rollout, Window
from tolman.nets.normalisers import ReturnScale, update_normaliser
from tolman.ops.draws import another_key
from tolman.replay.ring import Observation, Ring, Transition, Written
from tolman.runtime.arrays import Array
from tolman.runtime.errors import TolmanError
from tolman.runtime.spaces import Box, Choice, Spaces
from tolman.runtime.trees import Tree, merge_steps, tree_map


class Experience(NamedTuple):
    """Raw steps, and the statistics that scale them when they are read."""

    ring: Ring
    normaliser: Tree
    returns: ReturnScale

    @classmethod
    def blank(
        cls, schedule: ReplaySchedule, spaces: Spaces, normaliser: Tree, notes: Tree
    ) -> "Experience":
        """`notes` is an example of whatever else is kept for one step."""
        obs = tree_map(lambda x: np.zeros(x.shape, x.stored_dtype), spaces.observation)
        shown = Observation(obs, np.zeros(spaces.options, bool) if spaces.masked else None)
        taken = Transition(tree_map(_blank_sample, spaces.action), np.float32(0), np.False_, notes)
        _require_memory(schedule.replay_size, Ring.bytes_per_slot(shown, taken))
        ring = Ring.blank(
            shown, taken, schedule.replay_size // schedule.num_envs, schedule.num_envs
        )
        return cls(ring, normaliser, ReturnScale.initial(schedule.num_envs))

    def add(
        self, spaces: Spaces, rollout: Rollout, notes: Tree, gamma: float | None
    ) -> tuple["Experience", Written]:
        """`gamma` discounts the returns whose spread scales rewards; `None` leaves rewards raw."""
        ring, written = self.ring.add(rollout, notes)
        steps = merge_steps((rollout.obs, rollout.valid))
        normaliser = update_normaliser(self.normaliser, spaces.observation, *steps)
        returns = self.returns if gamma is None else self.returns.update(rollout, gamma)
        return Experience(ring, normaliser, returns), written

    def scaled(self, window: Window) -> Window:
        """`window`, on today's scales."""
        size = jnp.float32(self.returns.size)
        reward = window.reward / size
        return window._replace(reward=reward, normaliser=self.normaliser, reward_size=size)


def updates_due(
    owed: Array, per_step: float, warmup_steps: int, rollout: Rollout, clock: Clock
) -> tuple[Array, Array]:
    """The whole updates that a rollout earns, and the fraction of one to carry to the next."""
    taken = rollout.valid.sum()
    owed += per_step * jnp.clip(clock.steps + taken - warmup_steps, 0, taken)
    count = jnp.floor(owed + 1e-3)  # Ten tenths may add up to just under 1.
    return count.astype(jnp.int32), owed - count


def repeat(
    update: Callable[[Tree, Key], tuple[Tree, Metrics]], state: Tree, count: Array, key: Key
) -> tuple[Tree, Metrics]:
    """`count` updates as one loop, and the means of their metrics."""
    update = jax.jit(update)  # So that finding the metrics' names does not trace it a second time.
    names = list(jax.eval_shape(update, state, key)[1])

    def step(number: Array, carry: tuple[Tree, Array]) -> tuple[Tree, Array]:
        state, metrics = update(carry[0], another_key(key, number))
        return state, carry[1] + jnp.array([metrics[name] for name in names], jnp.float32)

    state, totals = jax.lax.fori_loop(0, count, step, (state, jnp.zeros(len(names))))
    means = jnp.where(count > 0, totals / jnp.maximum(count, 1), UNMEASURED)
    return state, {**dict(zip(names, means, strict=True)), "updates": count}


def _blank_sample(leaf: Box | Choice) -> np.ndarray:
    if isinstance(leaf, Box):
        return np.zeros(leaf.size, np.float32)
    return np.zeros(leaf.counts.size if leaf.shape else (), np.int32)


def _require_memory(slots: int, bytes_per_slot: int) -> None:
    if slots * bytes_per_slot > (free := psutil.virtual_memory().available):
        raise TolmanError(
            f"A replay_size of {slots:,} needs {slots * bytes_per_slot / 1e9:,.1f} GB, and "
            f"{free / 1e9:,.1f} GB of memory is free. Set it to {free // 2 // bytes_per_slot:,} "
            "or less."
        )
