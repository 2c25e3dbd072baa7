"""A policy and its baseline as one model. The two share the policy's encoder."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from tolman.agents.anchoring import NO_ANCHOR, Anchor, actor_penalty
from tolman.core.protocols import Baseline
from tolman.core.records import BaselineState
from tolman.nets.batches import Batch
from tolman.nets.forward_pass import forward
from tolman.nets.products import device_product
from tolman.nets.rescaling import conversion, converted, converted_actor
from tolman.ops.losses import masked_mean
from tolman.runtime.arrays import Array
from tolman.runtime.distributions import Distribution
from tolman.runtime.layers import Product
from tolman.runtime.policy import Policy, network_of
from tolman.runtime.trees import Tree


class Weights(NamedTuple):
    actor: Tree
    """The encoder's weights are among these."""
    critic: Tree
    auxiliary: Tree
    """Those of a subclass's own loss."""


class CriticBatch(NamedTuple):
    """The steps of a `Batch` as the critic learns from them alone, with the features held fixed."""

    features: Array
    targets: Array
    valid: Array

    @classmethod
    def of(cls, batch: Batch, features: Array) -> Self:
        return cls(features, batch.targets.ravel(), batch.valid.ravel())


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ActorCritic:
    policy: Policy
    critic: BaselineState
    baseline: Baseline = field(metadata={"static": True})
    auxiliary: Tree = None
    anchor: Anchor = NO_ANCHOR

    @property
    def weights(self) -> Weights:
        return Weights(self.policy.params["weights"], self.critic.weights, self.auxiliary)

    @property
    def shares_weights(self) -> bool:
        """Whether the encoder, which both actor and critic read, has anything to learn."""
        return network_of(self.policy).encoder.has_weights(self.weights.actor)

    @property
    def critic_has_weights(self) -> bool:
        return bool(jax.tree.leaves(self.critic.weights))

    def with_weights(self, weights: Weights) -> Self:
        """A `critic` of `None` leaves the critic as it is."""
        model = self if weights.critic is None else self.with_critic(weights.critic)
        return replace(model.with_actor(weights.actor), auxiliary=weights.auxiliary)

    def with_actor(self, weights: Tree) -> Self:
        return self.with_params(weights=weights)

    def with_critic(self, weights: Tree) -> Self:
        return replace(self, critic=self.critic._replace(weights=weights))

    def with_params(self, **params: Tree) -> Self:
        return replace(self, policy=self.policy.with_params(**params))

    def rescaled(self, normaliser: Tree) -> Self:
        """With other observation statistics, and the same outputs. The baseline is a network."""
        by, (first, *rest) = conversion(self.policy, normaliser), self.weights.critic
        model = self.with_critic([converted(first, by), *rest])
        return model.with_params(
            normaliser=normaliser, weights=converted_actor(self.weights.actor, by)
        )

    def with_values_times(self, factor: Array) -> Self:
        """The baseline is a network."""
        *rest, last = self.weights.critic
        return self.with_critic([*rest, jax.tree.map(lambda x: factor * x, last)])

    def distribution(self, batch: Batch, product: Product = device_product) -> Distribution:
        return forward(self.policy, batch, product=product).distribution

    def anchor_loss(self, batch: Batch) -> Array:
        """For the actor's loss. Advantages are standardised, so their noise is 1."""
        if self.anchor.clone is None:
            return 0.0
        outputs = forward(self.policy, batch).outputs
        return batch.mean(actor_penalty(self.anchor, batch, outputs, 1.0))

    def kl(self, other: Self, batch: Batch) -> Array:
        return batch.mean(self.distribution(batch).kl(other.distribution(batch)))

    def values(self, features: Array) -> Array:
        return self.baseline.value(self.critic, features, device_product)

    def value_loss(self, steps: CriticBatch) -> Array:
        return masked_mean(jnp.square(self.values(steps.features) - steps.targets), steps.valid)
