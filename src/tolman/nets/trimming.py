"""Skipping the padding of sets, in compiled code whose shapes cannot change.

A set is stored with room for its limit, which is often several times its usual size. So its layers
are compiled for a few sizes at the start, and each batch takes the smallest that holds its rows.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from tolman.runtime.arrays import Array
from tolman.runtime.model.attention import RowFunction, Rows
from tolman.runtime.trees import Tree

_DIVISORS = (4, 2, 1)
_LEAST_ROWS = 16  # Below this, the saving does not repay the compiling.


def trimmed(function: RowFunction, sets: list[Rows]) -> tuple[Tree, list[Array]]:
    """The `Trim` for JAX."""
    limits = [rows.present.shape[-2] for rows in sets]
    sizes = sorted({tuple(min(x, max(_LEAST_ROWS, -(-x // d))) for x in limits) for d in _DIVISORS})
    if len(sizes) == 1:
        return function(sets)

    def within(counts: tuple[int, ...], sets: list[Rows]) -> tuple[Tree, list[Array]]:
        cut = [Rows(*(x[..., :n, :] for x in rows)) for rows, n in zip(sets, counts, strict=True)]
        result, values = function(cut)
        return result, list(map(_padded, values, limits))

    needed = jnp.stack([_used_places(rows.present[..., 0]) for rows in sets])
    too_small = (np.array(sizes) < needed).any(axis=1).sum()
    # Without a checkpoint, the gradient writes zeros for all that the other branches would save.
    return jax.lax.switch(too_small, [jax.checkpoint(partial(within, x)) for x in sizes], sets)


def _used_places(present: Array) -> Array:
    return jnp.max(present * np.arange(1, present.shape[-1] + 1))


def _padded(values: Array, rows: int) -> Array:
    return jnp.pad(values, [(0, 0)] * (values.ndim - 2) + [(0, rows - values.shape[-2]), (0, 0)])
