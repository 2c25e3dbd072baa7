"""Running means and variances that stay accurate in `float32`, however large the offset."""

from typing import TypeAlias

import jax.numpy as jnp
import numpy as np

from tolman.ops.losses import mean_and_variance
from tolman.runtime.arrays import Array
from tolman.runtime.trees import where

Moments: TypeAlias = dict[str, Array]
"""`count`, `mean`, `variance`, and `scale`: one over the deviation. A policy stores it so."""

_LARGEST = np.finfo(np.float32).max


def no_moments(shape: tuple[int, ...]) -> Moments:
    return {
        "count": np.zeros((), np.float32),
        "mean": np.zeros(shape, np.float32),
        "variance": np.zeros(shape, np.float32),
        "scale": np.ones(shape, np.float32),
    }


def update_moments(moments: Moments, rows: Array, valid: Array) -> Moments:
    """Merge in the `valid` ones of `[B, ...]` rows (Chan et al. 1979)."""
    # Sums of differences from a nearby value lose nothing to an offset, and are exactly zero for a
    # constant column.
    pivot = jnp.where(moments["count"] > 0, moments["mean"], rows[jnp.argmax(valid)])
    shift, spread = mean_and_variance(rows - pivot, valid)
    count = moments["count"] + valid.sum()
    share = valid.sum() / jnp.maximum(count, 1)
    mean = pivot + share * shift
    variance = (1 - share) * (moments["variance"] + share * shift**2) + share * spread
    # Variation below float32's own spacing is rounding, and must not be magnified.
    deviation = jnp.maximum(jnp.sqrt(variance), 1e-8 + 1e-7 * jnp.abs(mean))
    return {"count": count, "mean": mean, "variance": variance, "scale": 1 / deviation}


def no_range(shape: tuple[int, ...]) -> Moments:
    """`low` is above `high` until something is seen. A stored policy holds no infinity."""
    return {"low": np.full(shape, _LARGEST), "high": np.full(shape, -_LARGEST)}


def update_range(moments: Moments, rows: Array, valid: Array) -> Moments:
    """Widen `low` and `high` to hold the `valid` ones of `[B, ...]` rows."""
    low = jnp.minimum(moments["low"], where(valid, rows, _LARGEST).min(axis=0))
    high = jnp.maximum(moments["high"], where(valid, rows, -_LARGEST).max(axis=0))
    return {"low": low, "high": high}
