"""Proximal policy optimisation (Schulman et al. 2017)."""

import functools

import jax.numpy as jnp

from tolman.agents.on_policy.actor_critic import ActorCritic, Batch, Weights
from tolman.agents.on_policy.base import OnPolicy
from tolman.agents.on_policy.first_order import FirstOrder
from tolman.core.protocols import Key, Metrics
from tolman.core.records import START, Clock
from tolman.core.schedules import Rate, Schedule, now
from tolman.core.settings import Count, Few, NonNegative, Positive
from tolman.ops import clipped_surrogate
from tolman.optim.descent import Descent, adam
from tolman.runtime.arrays import Array
from tolman.runtime.distributions import Distribution
from tolman.runtime.trees import Tree


class PPO(OnPolicy):
    """Several epochs of clipped policy gradients on each rollout. The first one to try."""

    epochs: Few = 10
    """Passes over each rollout."""
    minibatch_size: Count = 256
    """The most steps in one gradient step."""
    learning_rate: Rate = Schedule(1e-3)
    """Adam's step size."""
    clip_range: Rate = 0.2
    """How far from 1 a likelihood ratio may move before it stops counting."""
    entropy_weight: Rate = 0.0
    """The reward for keeping the policy random."""
    value_weight: NonNegative = 0.5
    """The weight of the critic's squared error."""
    max_grad_norm: Positive | None = 0.5
    """Longer gradients are scaled down to this length."""
    target_kl: Positive | None = None
    """End an iteration's updates of the actor once it has moved 1.5 times this far."""

    def init_optimisers(self, model: ActorCritic) -> Weights:
        return self._optimiser(START).init(model)

    def improve(
        self, model: ActorCritic, optimiser: Tree, batch: Batch, key: Key, clock: Clock
    ) -> tuple[ActorCritic, Tree, Metrics]:
        loss, limit = functools.partial(self._loss, clock=clock), self.target_kl
        stop = None if limit is None else lambda metrics: metrics["kl"] > 1.5 * limit
        return self._optimiser(clock).improve(loss, model, optimiser, batch, key, stop)

    def improve_critic(
        self, model: ActorCritic, optimiser: Tree, steps: Batch, key: Key, clock: Clock
    ) -> tuple[Tree, Tree]:
        return self._optimiser(clock).improve_critic(model, optimiser, steps, key)

    def _loss(self, actions: Distribution, batch: Batch, clock: Clock) -> tuple[Array, Metrics]:
        steps, clip_range = batch.steps, now(self.clip_range, clock)
        log_ratios = actions.log_prob(steps.sample) - steps.log_prob
        ratios, entropy = jnp.exp(log_ratios), actions.entropy()
        surrogate = clipped_surrogate(ratios, steps.advantages, clip_range)
        bonus = now(self.entropy_weight, clock) * entropy if self.entropy_weight else 0.0
        return -batch.mean(surrogate + bonus), batch.means(
            policy_loss=-surrogate,
            entropy=entropy,
            kl=ratios - 1 - log_ratios,
            clip_fraction=jnp.abs(ratios - 1) > clip_range,
        )

    def _optimiser(self, clock: Clock) -> FirstOrder:
        rows = max(1, self.minibatch_size // self.steps_per_row)
        descent = Descent(adam(self.max_grad_norm), self.epochs, rows)
        return FirstOrder(descent, now(self.learning_rate, clock), self.value_weight)
