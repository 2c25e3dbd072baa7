"""Objectives, and statistics over the steps that are valid."""

import jax.numpy as jnp
import optax

from tolman.runtime.arrays import Array


def masked_mean(values: Array, valid: Array) -> Array:
    """The mean over the leading axes of the entries where `valid` is true; 0 if there are none."""
    kept = jnp.where(jnp.expand_dims(valid, range(valid.ndim, values.ndim)), values, 0.0)
    # As a matrix product this is a library call, where a sum is several kernels to compile.
    return jnp.tensordot(valid / jnp.maximum(valid.sum(), 1), kept, valid.ndim, precision="highest")


def mean_and_variance(values: Array, valid: Array) -> tuple[Array, Array]:
    """The mean and the variance over the same entries as `masked_mean`."""
    mean = masked_mean(values, valid)
    return mean, masked_mean(jnp.square(values - mean), valid)


def clipped_surrogate(ratios: Array, advantages: Array, clip_range: Array) -> Array:
    """PPO's objective for each step, to be maximised (Schulman et al. 2017)."""
    clipped = jnp.clip(ratios, 1 - clip_range, 1 + clip_range)
    return jnp.minimum(ratios * advantages, clipped * advantages)


def regression_loss(errors: Array, huber_delta: float | None = None) -> Array:
    """Half of each squared error. Beyond `huber_delta`, the loss grows in proportion instead."""
    if huber_delta is None:
        return optax.l2_loss(errors)
    return optax.huber_loss(errors, delta=huber_delta)
