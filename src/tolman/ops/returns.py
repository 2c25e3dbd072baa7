"""Returns and advantages over steps in time, which are `[T, N]` unless stated."""

import jax
import jax.numpy as jnp

from tolman.runtime.arrays import Array


def discounted_sum(values: Array, decays: Array) -> Array:
    """`y[t] = values[t] + decays[t] * y[t + 1]`, with nothing after the last step."""

    def step(later: Array, present: tuple[Array, Array]) -> tuple[Array, Array]:
        total = present[0] + present[1] * later
        return total, total

    return jax.lax.scan(step, jnp.zeros_like(values[0]), (values, decays), reverse=True)[1]


def gae(
    rewards: Array,
    values: Array,
    next_values: Array,
    terminated: Array,
    truncated: Array,
    *,
    gamma: float,
    gae_lambda: float,
) -> Array:
    """Generalised advantage estimates (Schulman et al. 2016).

    `next_values` are those of the true successors. A time limit cuts the trace and still
    bootstraps; termination does neither.
    """
    targets = rewards + gamma * jnp.where(terminated, 0.0, next_values)
    decays = jnp.where(terminated | truncated, 0.0, gamma * gae_lambda)
    return discounted_sum(targets - values, decays)


def against_group(advantages: Array, valid: Array, size: int) -> Array:
    """`[T, N]` advantages, each less the mean of its group's others at that step (Mao et al. 2019).

    A group is `size` neighbouring environments. A step with no valid companion becomes 0.
    """
    weights = jnp.asarray(valid, advantages.dtype).reshape(len(valid), -1, size)
    grouped = advantages.reshape(weights.shape) * weights
    others = weights.sum(-1, keepdims=True) - weights
    means = (grouped.sum(-1, keepdims=True) - grouped) / jnp.maximum(others, 1)
    return jnp.where(others > 0, grouped - means, 0).reshape(advantages.shape)


def n_step_returns(
    rewards: Array, terminated: Array, happened: Array, *, gamma: float
) -> tuple[Array, Array]:
    """The discounted sum of `[..., n]` rewards, and the discount on the value that follows them.

    `happened` is false past the end of what is known, as after a time limit: the sum stops there
    and still bootstraps. Nothing counts after termination.
    """
    total, discount = jnp.zeros(rewards.shape[:-1]), jnp.ones(rewards.shape[:-1])
    for step in range(rewards.shape[-1]):
        total += jnp.where(happened[..., step], discount * rewards[..., step], 0.0)
        discount *= jnp.where(happened[..., step], gamma * ~terminated[..., step], 1.0)
    return total, discount


def running_returns(
    carried: Array, rewards: Array, ends: Array, gamma: float
) -> tuple[Array, Array]:
    """Each episode's rewards so far, the older ones discounted; first, the `[N]` to carry on."""

    def step(before: Array, present: tuple[Array, Array]) -> tuple[Array, Array]:
        total = gamma * before + present[0]
        return jnp.where(present[1], 0.0, total), total

    return jax.lax.scan(step, carried, (rewards, ends))
