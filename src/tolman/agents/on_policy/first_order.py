"""Gradient descent on an actor's loss and on its critic's squared error."""

from collections.abc import Callable
from typing import NamedTuple

from tolman.agents.on_policy.actor_critic import ActorCritic, Batch, Weights
from tolman.core.protocols import Key, Metrics
from tolman.optim.descent import Descent
from tolman.runtime.arrays import Array
from tolman.runtime.distributions import Distribution
from tolman.runtime.trees import Tree

ActorLoss = Callable[[Distribution, Batch], tuple[Array, Metrics]]


class FirstOrder(NamedTuple):
    """One descent on both losses where they share a trunk's weights, and otherwise one on each."""

    descent: Descent
    rate: Array = 0.0
    value_weight: float = 1.0

    def init(self, model: ActorCritic) -> Weights:
        if model.shares_weights:
            return Weights(self.descent.init(model.weights), None)
        return Weights(self.descent.init(model.weights.actor), self.init_critic(model))

    def init_critic(self, model: ActorCritic) -> Tree:
        return self.descent.init(model.weights.critic) if model.critic_has_weights else None

    def improve(
        self, loss: ActorLoss, model: ActorCritic, state: Tree, batch: Batch, key: Key,
        stop: Callable[[Metrics], Array] | None = None,
    ) -> tuple[ActorCritic, Tree, Metrics]:  # fmt: skip
        def both(weights: Weights, rows: Batch) -> tuple[Array, Metrics]:
            actions, values = model.with_weights(weights).predict(rows)
            actor_loss, metrics = loss(actions, rows)
            return actor_loss + self.value_weight * rows.value_loss(values), metrics

        def alone(weights: Weights, rows: Batch) -> tuple[Array, Metrics]:
            return loss(model.with_actor(weights.actor).distribution(rows), rows)

        shared, weights = model.shares_weights, model.weights
        moved, state, metrics = self.descent.minimise(
            both if shared else alone, weights if shared else Weights(weights.actor, None),
            state, batch, key, self.rate, stop,
        )  # fmt: skip
        model = model.with_weights(moved) if shared else model.with_actor(moved.actor)
        return model, state, metrics | {"learning_rate": self.rate}

    def improve_critic(
        self, model: ActorCritic, state: Tree, steps: Batch, key: Key
    ) -> tuple[Tree, Tree]:
        def loss(weights: Tree, rows: Batch) -> tuple[Array, Metrics]:
            values = model.with_critic(weights).values(rows.obs)
            return self.value_weight * rows.value_loss(values), {}

        return self.descent.minimise(loss, model.weights.critic, state, steps, key, self.rate)[:2]
