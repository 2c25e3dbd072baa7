"""SAC with truncated quantile critics: TQC (Kuznetsov et al. 2020).

Only the critic changes. Try it with: tolman train examples.quantile_sac:TQC Pendulum-v1
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

import tolman
from tolman import nets


@dataclass(frozen=True, kw_only=True)
class TruncatedCritic(nets.QuantileCritic):
    """It pools all the networks' quantiles, and drops the highest against overestimation."""

    dropped: int = 2

    def next_returns(self, predictions: jax.Array) -> jax.Array:
        pooled = jnp.sort(predictions.reshape(len(predictions), -1), axis=1)
        return pooled[:, : self.count * (self.quantiles - self.dropped)]

    def value(self, predictions: jax.Array) -> jax.Array:
        return predictions.mean(axis=(1, 2))


class TQC(tolman.SAC):
    quantiles: int = 25
    """How many quantiles of the return each network predicts."""
    dropped: int = 2
    """How many of the highest quantiles a target leaves out, for each network."""

    def make_critic(self) -> nets.Critic:
        return TruncatedCritic(
            hidden=self.hidden,
            activation=self.activation,
            layer_norm=self.layer_norm,
            count=self.critics,
            quantiles=self.quantiles,
            dropped=self.dropped,
        )
