"""PPO with an auxiliary loss: its features must also predict how the observation will change.

Try it with: tolman train examples.auxiliary_loss:PredictivePPO CartPole-v1 --set memory=gru
"""

from typing import Any

import jax
import jax.numpy as jnp

import tolman
from tolman import nets
from tolman.runtime import Policy, mlp


class PredictivePPO(tolman.PPO):
    prediction_weight: tolman.Rate = 0.1
    """The weight of the prediction's squared error in the actor's loss."""

    def init_auxiliary(self, key: jax.Array, policy: Policy) -> Any:
        """A small network, which is trained with the actor and is not part of the policy."""
        sizes = nets.sizes(policy)
        return nets.make_mlp(key, [sizes.hidden + sizes.actions, 64, sizes.inputs])

    def batch_extras(self, policy: Policy, rollout: tolman.Rollout) -> jax.Array:
        """What is to be predicted at each step."""
        steps = rollout.steps
        change = nets.inputs(policy, steps.outcome.next_obs) - nets.inputs(policy, steps.obs)
        return rollout.unflatten(change)

    def loss(
        self, forward: nets.Forward, batch: tolman.Batch, auxiliary: Any, clock: tolman.Clock
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        loss, metrics = super().loss(forward, batch, auxiliary, clock)
        steps = batch.steps
        # `hidden` is the policy's last hidden layer, so the error trains all that comes before it.
        predicted = mlp(jnp.hstack([forward.hidden, forward.flatten(steps.sample)]), auxiliary)
        error = batch.mean(jnp.square(predicted - steps.extras).mean(axis=1))
        loss += clock.value(self.prediction_weight) * error
        return loss, metrics | {"prediction_error": error}
