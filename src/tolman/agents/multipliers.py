"""Lagrange multipliers that need no tuning, steered by a PI controller (Stooke et al. 2020).

Three things free the controller from the task's units. It moves a multiplier's logarithm. It
measures an error against how much episodes vary. And its clock is the share of the run that is
done, so it settles as the run ends.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from tolman.ops.losses import masked_mean
from tolman.runtime.arrays import Array

_LOWEST, _HIGHEST = np.log(0.02), np.log(200.0)
_FIRST_GAIN, _LAST_GAIN = 30.0, 3.0
"""How far an error of 1 would move a logarithm in a whole run."""
_PROPORTIONAL_GAIN = 0.3
_RAMP = 0.1
"""For this share of the run, the gain is still rising. A policy that new says little."""
_MEAN_MEMORY, _SPREAD_MEMORY = 0.015, 0.06
"""The shares of the run that the two averages reach back over."""
_LEAST_EPISODES = 3.0
_MARGIN = 0.12
"""The controller aims this share of the spread inside a bound, so that noise seldom breaks it."""
_LEAST_MARGIN = 0.02
"""And by at least this share of the bound."""


class Average(NamedTuple):
    """A mean over recent episodes."""

    value: Array
    episodes: Array

    def update(self, mean: Array, count: Array, age: Array) -> "Average":
        """With `count` more episodes. The earlier ones have aged by `age` times the memory."""
        kept = jnp.maximum(
            self.episodes * jnp.exp(-age), jnp.minimum(self.episodes, _LEAST_EPISODES)
        )
        share = count / jnp.maximum(kept + count, 1)
        return Average(self.value + share * (mean - self.value), kept + count)


class Multipliers(NamedTuple):
    """One for each of `B` bounds."""

    values: Array
    integral: Array
    excess: Average
    """How far the episodes' sums are past each bound."""
    spread: Average
    """Their mean absolute deviation."""
    fraction: Array
    """The share of the run that was done at the last update."""

    @classmethod
    def initial(cls, bounds: int) -> "Multipliers":
        zeros, zero = np.zeros(bounds, np.float32), np.float32(0)
        return cls(zeros + 1, zeros, Average(zeros, zero), Average(zeros, zero), zero)

    def update(
        self, excesses: Array, counted: Array, sizes: Array, fraction: Array
    ) -> "Multipliers":
        """After the `counted` ones of `[E, B]` episodes. `sizes` are the bounds' magnitudes."""
        elapsed, count = jnp.maximum(fraction - self.fraction, 0), counted.sum()
        excess = self.excess.update(masked_mean(excesses, counted), count, elapsed / _MEAN_MEMORY)
        deviation = masked_mean(abs(excesses - excess.value), counted)
        spread = self.spread.update(deviation, count, elapsed / _SPREAD_MEMORY)
        # A bound of 0 gives no scale, and leaves no room for a margin.
        usual = jnp.where(sizes > 0, jnp.clip(spread.value, 0.05 * sizes, sizes), spread.value)
        margin = jnp.maximum(_MARGIN * usual * (sizes > 0), _LEAST_MARGIN * sizes)
        error = jnp.clip((excess.value + margin) / (usual + 1e-30), -1, 2)
        error *= excess.episodes > 0
        gain = (_LAST_GAIN + _FIRST_GAIN * (1 - fraction) ** 2) * jnp.minimum(fraction / _RAMP, 1)
        integral = jnp.clip(self.integral + gain * elapsed * error, _LOWEST, _HIGHEST)
        values = jnp.exp(integral + _PROPORTIONAL_GAIN * error)
        return type(self)(values, integral, excess, spread, jnp.float32(fraction))
