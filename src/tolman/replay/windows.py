"""Reading the ring. Frame stacks, n-step returns and sequences are all worked out when sampled."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tolman.core.records import Sequences, Window
from tolman.ops.draws import KeyStream
from tolman.ops.returns import n_step_returns
from tolman.replay.ring import Ring
from tolman.runtime.arrays import Array
from tolman.runtime.trees import Tree, merge_steps

_CANDIDATES = 4
_COLLECTED_SHARE = 0.5
_ENOUGH = 2000
"""From this many collected steps, they get their whole share. A few would be learned by heart."""


class WindowShape(NamedTuple):
    """What a window reaches, around each step that is drawn."""

    gamma: float
    n_step: int = 1
    frame_stack: int = 1
    length: int | None = None
    """The steps in a sequence, for a policy with a recurrent cell."""
    burn_in: int = 0
    reach: Array | None = None
    """How many of the `n_step` rewards are summed now, if not all. It may be traced."""
    horizon: int | None = None
    time_aware: bool = False
    """Whether an episode that ends after `horizon` steps terminates, whatever was stored."""


@dataclass(frozen=True)
class Reader:
    """A ring, and an environment for each of `S` rows. Every `positions` is `[S, ...]`."""

    ring: Ring
    envs: Array

    def read(self, store: Tree, positions: Array) -> Tree:
        """Leaves of `[rows, N, ...]` at `positions`."""
        envs = self.by_row(self.envs, positions)
        return jax.tree.map(
            lambda x: x.at[jax.lax.rem(jnp.maximum(positions, 0), len(x)), envs].get(mode="clip"),
            store,
        )

    def by_row(self, values: Array, positions: Array) -> Array:
        return values.reshape(-1, *[1] * (positions.ndim - 1))

    def bounds(self, positions: Array) -> tuple[Array, Array]:
        """The positions of the first and the last observation of each slot's episode."""
        ring = self.ring
        return self.read(
            (ring.episode_starts, ring.episode_ends), self.read(ring.episode_ids, positions)
        )

    def oldest(self, positions: Array) -> Array:
        return self.by_row(self.ring.oldest[self.envs], positions)

    def is_step(self, positions: Array, history: int = 0) -> Array:
        """Whether a step is there, and the last `history` before it in its episode are too."""
        first, last = self.bounds(positions)
        is_held = jnp.maximum(first, positions - history) >= self.oldest(positions)
        return is_held & (first <= positions) & (positions < last)

    def observations(self, positions: Array) -> Tree:
        return self.read(self.ring.observations.obs, positions)

    def outcomes(self, positions: Array) -> tuple[Array, Array]:
        """Each step's reward, and whether it terminated."""
        return self.read(
            (self.ring.transitions.reward, self.ring.transitions.terminated), positions
        )

    def stacked(self, positions: Array, frames: int) -> Tree:
        if frames == 1:
            return self.observations(positions)
        first = self.bounds(positions)[0][..., None]
        return self.observations(
            jnp.maximum(positions[..., None] + np.arange(1 - frames, 1), first)
        )


def sample_uniformly(
    ring: Ring, rng: KeyStream, count: int, history: int = 0
) -> tuple[Array, Array]:
    """The environments and positions of `count` steps. Each is the first step among a few slots;
    where none was a step, it is read as padding."""
    size = (count * _CANDIDATES,)
    envs = rng.integers(len(ring.cursor), size=size)
    span = jnp.max(ring.cursor - ring.oldest)
    positions = ring.oldest[envs] + rng.integers(jnp.maximum(span, 1), size=size)
    is_step = Reader(ring, envs).is_step(positions, history).reshape(count, _CANDIDATES)
    chosen = np.arange(count) * _CANDIDATES + is_step.argmax(axis=1)
    return envs[chosen], positions[chosen]


def favour_collected(
    ring: Ring, rng: KeyStream, envs: Array, starts: Array, recorded: Array
) -> Array:
    """`starts`, with a share of them drawn again from the steps after the `[N]` `recorded`.

    So a long log does not drown the run's own steps (after Ball et al. 2023).
    """
    first = jnp.maximum(recorded, ring.oldest)
    span, count = ring.cursor - first, len(starts)
    others = first[envs] + rng.integers(jnp.maximum(span[envs], 1), size=(count,))
    share = _COLLECTED_SHARE * jnp.minimum(span.sum() / _ENOUGH, 1)
    is_drawn = (np.arange(count) < share * count) & Reader(ring, envs).is_step(others)
    return jnp.where(is_drawn, others, starts)


def read_window(reader: Reader, starts: Array, shape: WindowShape, weights: Array = 1.0) -> Window:
    """The `shape.length` slots from each of `[S]` starts, whose importance is `weights`.

    A sequence runs on through the end of an episode, whose last observation is then padding.
    """
    positions, valid, ahead, happened = _steps_from(reader, starts, shape)
    rewards, terminated = reader.outcomes(ahead)
    if shape.horizon is not None:
        first, last = (x[..., None] for x in reader.bounds(positions))
        is_due = (last - first == shape.horizon) & (ahead == last - 1)
        terminated = jnp.where(is_due, shape.time_aware, terminated)
    reward, discount = n_step_returns(rewards, terminated, happened, gamma=shape.gamma)
    successors = positions + happened.sum(axis=-1)
    steps = Window(
        obs=reader.stacked(positions, shape.frame_stack),
        sample=reader.read(reader.ring.transitions.sample, positions),
        reward=reward,
        discount=discount,
        next_obs=reader.stacked(successors, shape.frame_stack),
        next_mask=_masks(reader, successors, valid),
        weight=valid * jnp.reshape(weights, (-1, 1)) / jnp.maximum(valid.sum(), 1),
        reward_size=None,
        mask=_masks(reader, positions, valid),
    )
    sequences = _sequences(reader, starts, successors, shape) if shape.length else None
    return merge_steps(steps)._replace(reward_size=1.0, sequences=sequences)


def read_costs(reader: Reader, starts: Array, shape: WindowShape) -> Array:
    """The `[M, K]` costs of the same window, summed as its rewards are."""
    *_, ahead, happened = _steps_from(reader, starts, shape)
    costs = reader.read(reader.ring.transitions.extras["costs"], ahead)
    discounts = happened * shape.gamma ** np.arange(shape.n_step, dtype=np.float32)
    return merge_steps((costs * discounts[..., None]).sum(axis=-2))


def _steps_from(reader: Reader, starts: Array, shape: WindowShape) -> tuple[Array, ...]:
    """The `[S, L]` positions and which are steps; the `[S, L, n]` ahead and which of those are."""
    positions = starts[:, None] + np.arange(shape.length or 1)
    last, valid = reader.bounds(positions)[1], reader.is_step(positions, shape.frame_stack - 1)
    ahead = positions[..., None] + np.arange(shape.n_step)
    last = last if shape.reach is None else jnp.minimum(last, positions + shape.reach)
    return positions, valid, ahead, valid[..., None] & (ahead < last[..., None])


def _masks(reader: Reader, positions: Array, valid: Array) -> Array | None:
    """Padding allows everything. A slot that was never written allows nothing, which gives NaN."""
    masks = reader.read(reader.ring.observations.mask, positions)
    return None if masks is None else masks | ~valid[..., None]


def _sequences(reader: Reader, starts: Array, successors: Array, shape: WindowShape) -> Sequences:
    def stretch(positions: Array) -> tuple[Tree, Array]:
        return reader.stacked(positions, shape.frame_stack), ~reader.is_step(positions)

    before = starts[:, None] + np.arange(-shape.burn_in, 0)
    after = starts[:, None] + np.arange(successors.shape[1] + shape.n_step)
    memory = reader.read(reader.ring.transitions.extras["memory"], starts - shape.burn_in)
    burn_in, ends = stretch(before) if shape.burn_in else (None, None)
    return Sequences(memory, burn_in, ends, *stretch(after), successors - starts[:, None])
