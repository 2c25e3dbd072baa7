"""What PPO and A2C share: gradient descent on the actor's loss and the critic's squared error."""

from abc import abstractmethod
from dataclasses import replace

import numpy as np

from tolman.agents.on_policy.actor_critic import ActorCritic, CriticBatch, Weights
from tolman.agents.on_policy.base import OnPolicy, OptimiserStates
from tolman.core.protocols import Key, Metrics
from tolman.core.records import Clock
from tolman.core.schedules import Rate, Schedule
from tolman.core.settings import NonNegative, Positive
from tolman.nets.batches import Batch
from tolman.nets.forward_pass import Forward, forward
from tolman.ops.draws import as_key, key_bits
from tolman.optim.optimiser import Optimiser, RuleSetting, Stop
from tolman.runtime.arrays import Array
from tolman.runtime.policy import Policy
from tolman.runtime.spaces import Spaces
from tolman.runtime.trees import Tree


class FirstOrder(OnPolicy):
    """Where the encoder has weights, one descent lowers both losses. Otherwise each has its own."""

    learning_rate: Rate = Schedule(1e-3)
    """The optimiser's step size."""
    optimiser: RuleSetting = "adam"
    """`adam`, `rmsprop`, `soap`, or a function from a step size to an Optax optimiser, such as
    `optax:adamw`. `soap` learns more from each step than `adam`, and takes longer.
    """
    value_weight: NonNegative = 0.5
    """The weight of the critic's squared error."""
    max_grad_norm: Positive | None = 0.5
    """Gradients with a larger norm are scaled down to this norm."""

    @abstractmethod
    def loss(
        self, forward: Forward, batch: Batch, auxiliary: Tree, clock: Clock
    ) -> tuple[Array, Metrics]:
        """The actor's loss on a minibatch, and its metrics. Override this to change or add to it.

        `auxiliary` holds the weights that `init_auxiliary` made. They are trained with the actor.
        """

    def init_auxiliary(self, key: Key, policy: Policy) -> Tree:
        """The initial weights of anything that a subclass adds to `loss`."""
        return None

    def init_model(self, rng: np.random.Generator, spaces: Spaces) -> ActorCritic:
        model = super().init_model(rng, spaces)
        return replace(model, auxiliary=self.init_auxiliary(as_key(key_bits(rng)), model.policy))

    def init_optimisers(self, model: ActorCritic) -> OptimiserStates:
        is_apart = model.critic_has_weights and not model.shares_weights
        critic = self._optimiser.init(model.weights.critic) if is_apart else None
        return OptimiserStates(self._optimiser.init(_trained_with_actor(model)), critic)

    def improve(
        self, model: ActorCritic, optimiser: Tree, batch: Batch, key: Key, clock: Clock
    ) -> tuple[ActorCritic, Tree, Metrics]:
        def total_loss(weights: Weights, rows: Batch) -> tuple[Array, Metrics]:
            moved = model.with_weights(weights)
            steps = forward(moved.policy, rows)
            loss, metrics = self.loss(steps, rows, weights.auxiliary, clock)
            if model.shares_weights:
                loss += self.value_weight * moved.value_loss(CriticBatch.of(rows, steps.features))
            return loss + moved.anchor_loss(rows), metrics

        rate = clock.value(self.learning_rate)
        weights, optimiser, metrics = self._optimiser.minimise(
            total_loss, _trained_with_actor(model), optimiser, batch, key, rate, self._early_stop
        )
        return model.with_weights(weights), optimiser, metrics | {"learning_rate": rate}

    def improve_critic(
        self, model: ActorCritic, optimiser: Tree, steps: CriticBatch, key: Key, clock: Clock
    ) -> tuple[Tree, Tree]:
        def loss(weights: Tree, rows: CriticBatch) -> tuple[Array, Metrics]:
            return self.value_weight * model.with_critic(weights).value_loss(rows), {}

        rate = clock.value(self.learning_rate)
        return self._optimiser.minimise(loss, model.weights.critic, optimiser, steps, key, rate)[:2]

    @property
    def _optimiser(self) -> Optimiser:
        return Optimiser(self.optimiser, self.max_grad_norm, epsilon=1e-5)

    @property
    def _early_stop(self) -> Stop | None:
        """Whether a minibatch's metrics end the actor's descent."""
        return None


def _trained_with_actor(model: ActorCritic) -> Weights:
    return model.weights if model.shares_weights else model.weights._replace(critic=None)
