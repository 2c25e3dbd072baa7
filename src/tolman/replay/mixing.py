"""Batches from a ring that holds recorded episodes, and then those that a run has collected."""

import jax.numpy as jnp
import numpy as np

from tolman.ops.draws import KeyStream
from tolman.replay.ring import Ring
from tolman.replay.windows import Reader
from tolman.runtime.arrays import Array

_COLLECTED_SHARE = 0.5
_ENOUGH = 2000
"""From this many collected steps, they get their whole share. A few would be learned by heart."""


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
