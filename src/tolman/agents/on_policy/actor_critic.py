"""A policy and its baseline as one model, and the batch that on-policy algorithms train it on."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from tolman.core.protocols import Baseline, Metrics
from tolman.core.records import BaselineState
from tolman.nets.products import device_product
from tolman.nets.sequences import cell_state, unroll
from tolman.ops.losses import masked_mean
from tolman.runtime.arrays import Array
from tolman.runtime.distributions import Distribution
from tolman.runtime.layers import Product
from tolman.runtime.policy import Policy
from tolman.runtime.trees import Tree, merge_steps, split_steps


class Batch(NamedTuple):
    """A rollout as `[S, L]` sequences, ready to learn from. Without memory, `L` is 1."""

    obs: Tree
    """With frames already stacked."""
    mask: Array | None
    memory: Tree
    """The recurrent cell's `[S, ...]` state before each sequence."""
    ends: Array
    sample: Tree
    log_prob: Array
    advantages: Array
    targets: Array
    valid: Array

    @property
    def steps(self) -> "Batch":
        """The same as `[S × L]` steps, in the order of the model's outputs."""
        return merge_steps(self._replace(memory=None))

    def mean(self, per_step: Array) -> Array:
        """The mean of `[S × L, ...]` values over the valid steps."""
        return masked_mean(per_step, self.valid.ravel())

    def means(self, **per_step: Array) -> dict[str, Array]:
        """The `mean` of each, in one reduction."""
        columns = jnp.stack([jnp.float32(values) for values in per_step.values()], axis=1)
        return dict(zip(per_step, self.mean(columns), strict=True))

    def for_critic(self, features: Array) -> "Batch":
        """`[S × L]` steps, with the trunk's features in place of observations."""
        blank = Batch(*[None] * len(self))
        return blank._replace(obs=features, targets=self.targets.ravel(), valid=self.valid.ravel())

    def value_loss(self, values: Array) -> Array:
        return self.mean(jnp.square(values - self.targets.ravel()))

    def policy_gradient(
        self, actions: Distribution, entropy_weight: Array
    ) -> tuple[Array, Metrics]:
        """The loss whose gradient is the plain policy gradient, and its parts."""
        steps = self.steps
        weighted = actions.log_prob(steps.sample) * steps.advantages
        metrics = self.means(policy_loss=-weighted, entropy=actions.entropy())
        return metrics["policy_loss"] - entropy_weight * metrics["entropy"], metrics


class Weights(NamedTuple):
    actor: Tree
    """The trunk's weights are among these."""
    critic: Tree


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ActorCritic:
    policy: Policy
    critic: BaselineState
    baseline: Baseline = field(metadata={"static": True})

    @property
    def weights(self) -> Weights:
        return Weights(self.policy.params["weights"], self.critic.weights)

    @property
    def shares_weights(self) -> bool:
        """Whether the trunk, which both actor and critic read, has anything to learn."""
        return any(self.weights.actor.get(part) for part in ("images", "torso", "cell"))

    @property
    def critic_has_weights(self) -> bool:
        return bool(jax.tree.leaves(self.critic.weights))

    def with_weights(self, weights: Weights) -> Self:
        return self.with_actor(weights.actor).with_critic(weights.critic)

    def with_actor(self, weights: Tree) -> Self:
        return self.with_params(weights=weights)

    def with_critic(self, weights: Tree) -> Self:
        return replace(self, critic=self.critic._replace(weights=weights))

    def with_params(self, **params: Tree) -> Self:
        return replace(self, policy=self.policy.with_params(**params))

    def features(self, batch: Batch, product: Product = device_product) -> Array:
        network, params = self.policy.network, self.policy.params
        return unroll(network, params, batch.obs, batch.memory, batch.ends, product)

    def distribution(self, batch: Batch, product: Product = device_product) -> Distribution:
        return self._head(self.features(batch, product), batch, product)

    def values(self, features: Array, product: Product = device_product) -> Array:
        return self.baseline.value(self.critic, features, product)

    def returns(self, features: Array, product: Product) -> Distribution:
        """The critic's predictive distribution, which not every baseline has."""
        return self.baseline.distribution(self.critic, features, product)  # type: ignore[attr-defined]

    def kl(self, other: Self, batch: Batch) -> Array:
        return batch.mean(self.distribution(batch).kl(other.distribution(batch)))

    def blank_batch(self) -> Batch:
        """One step of zeros: enough to trace the model's shapes."""
        network, one = self.policy.network, np.ones((1, 1), bool)
        obs = split_steps(network.blank_observation(), (1, 1))
        return Batch(
            obs, None, cell_state(network.initial_memory(1)), one, None, None, None, None, one
        )

    def predict(self, batch: Batch) -> tuple[Distribution, Array]:
        """The actions' distribution and the values, from one pass through the trunk."""
        features = self.features(batch)
        return self._head(features, batch, device_product), self.values(features)

    def _head(self, features: Array, batch: Batch, product: Product) -> Distribution:
        mask = merge_steps(batch.mask)
        return self.policy.network.distribution(self.policy.params, features, mask, product)
