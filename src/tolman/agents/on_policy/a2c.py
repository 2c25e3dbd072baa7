"""Advantage actor-critic (Mnih et al. 2016), in its synchronous form."""

from tolman.agents.on_policy.actor_critic import ActorCritic, Batch, Weights
from tolman.agents.on_policy.base import OnPolicy
from tolman.agents.on_policy.first_order import FirstOrder
from tolman.core.protocols import Key, Metrics
from tolman.core.records import START, Clock
from tolman.core.schedules import Rate, Schedule, now
from tolman.core.settings import Count, NonNegative, Positive
from tolman.optim.descent import Descent, rmsprop
from tolman.runtime.arrays import Array
from tolman.runtime.distributions import Distribution
from tolman.runtime.trees import Tree


class A2C(OnPolicy):
    """One plain policy-gradient step on each short rollout. The cheapest, for fast simulators."""

    rollout_steps: Count = 16
    """The steps that each environment takes in one iteration."""
    learning_rate: Rate = Schedule(1e-3)
    """RMSProp's step size."""
    entropy_weight: Rate = 0.0
    """The reward for keeping the policy random."""
    value_weight: NonNegative = 0.5
    """The weight of the critic's squared error."""
    max_grad_norm: Positive | None = 0.5
    """Longer gradients are scaled down to this length."""

    def init_optimisers(self, model: ActorCritic) -> Weights:
        return self._optimiser(START).init(model)

    def improve(
        self, model: ActorCritic, optimiser: Tree, batch: Batch, key: Key, clock: Clock
    ) -> tuple[ActorCritic, Tree, Metrics]:
        def loss(actions: Distribution, batch: Batch) -> tuple[Array, Metrics]:
            return batch.policy_gradient(actions, now(self.entropy_weight, clock))

        moved, optimiser, metrics = self._optimiser(clock).improve(
            loss, model, optimiser, batch, key
        )
        return moved, optimiser, metrics | {"kl": model.kl(moved, batch)}

    def improve_critic(
        self, model: ActorCritic, optimiser: Tree, steps: Batch, key: Key, clock: Clock
    ) -> tuple[Tree, Tree]:
        return self._optimiser(clock).improve_critic(model, optimiser, steps, key)

    def _optimiser(self, clock: Clock) -> FirstOrder:
        descent = Descent(rmsprop(self.max_grad_norm))
        return FirstOrder(descent, now(self.learning_rate, clock), self.value_weight)
