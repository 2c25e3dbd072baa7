"""Critics of actions. They read the policy's features, so they suit any observation and memory."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from tolman.core.protocols import Key
from tolman.nets.forward_pass import Forward
from tolman.nets.initialisers import init_mlp, init_uniform
from tolman.nets.policies import sizes
from tolman.nets.products import device_product
from tolman.ops.draws import generator
from tolman.ops.losses import regression_loss
from tolman.runtime.arrays import Array
from tolman.runtime.layers import layer_norm, mlp
from tolman.runtime.policy import Policy
from tolman.runtime.trees import Tree


@dataclass(frozen=True, kw_only=True)
class Critic:
    """Several networks, each of which predicts the return of an action as one number.

    Predictions are `[M, count, size]` arrays. A subclass can change what they mean.
    """

    hidden: tuple[int, ...] = (128, 128)
    activation: str = "relu"
    layer_norm: bool = True
    count: int = 2
    """How many networks there are."""
    huber_delta: float | None = None
    """Errors beyond this count in proportion rather than squared."""

    @property
    def size(self) -> int:
        """How many numbers each network predicts."""
        return 1

    def init(self, key: Key, policy: Policy) -> list[Tree]:
        """The first weights, as a list with an entry for each network."""
        rng, given = generator(key), sizes(policy)
        widths = [given.features + given.actions, *self.hidden, self.size]
        return [init_mlp(rng, widths, 0.1, init_uniform) for _ in range(self.count)]

    def apply(self, weights: list[Tree], forward: Forward, actions: Array) -> Array:
        """The predictions for `[M, actions]` actions, which `forward.flatten` makes of samples."""
        features = forward.features
        if self.layer_norm and forward.policy.network.has_images:
            # Nothing else holds an image's features down, and as they grow they drown the action.
            features = layer_norm(features) * features.shape[1] ** -0.5
        inputs = jnp.hstack([features, actions])
        predictions = [
            mlp(inputs, x, self.activation, layer_norm=self.layer_norm, product=device_product)
            for x in weights
        ]
        return jnp.hstack(predictions).reshape(len(inputs), len(weights), self.size)

    def means(self, predictions: Array) -> Array:
        """Each network's `[M, count]` expected returns."""
        return predictions[..., 0]

    def value(self, predictions: Array) -> Array:
        """The `[M]` values that an actor maximises: the lowest of the networks' means."""
        return self.means(predictions).min(axis=1)

    def next_returns(self, predictions: Array) -> Array:
        """The `[M, K]` equally likely returns that a Bellman target bootstraps from.

        They are the predictions of the network with the lowest mean (Fujimoto et al. 2018).
        """
        return predictions.min(axis=1)

    def loss(self, predictions: Array, targets: Array) -> Array:
        """Each network's `[M, count]` losses, for `[M, K]` equally likely targets."""
        errors = targets.mean(axis=1, keepdims=True) - self.means(predictions)
        return regression_loss(errors, self.huber_delta)


@dataclass(frozen=True, kw_only=True)
class QuantileCritic(Critic):
    """A distributional critic: each network predicts quantiles of the return (Dabney et al. 2018).

    It learns by the quantile Huber loss, whose threshold is `huber_delta`, or else 1.
    """

    quantiles: int = 25

    @property
    def size(self) -> int:
        return self.quantiles

    def means(self, predictions: Array) -> Array:
        return predictions.mean(axis=2)

    def next_returns(self, predictions: Array) -> Array:
        lowest = self.means(predictions).argmin(axis=1)
        return predictions[np.arange(len(predictions)), lowest]

    def loss(self, predictions: Array, targets: Array) -> Array:
        errors, delta = targets[:, None, None, :] - predictions[..., None], self.huber_delta or 1.0
        levels = (np.arange(self.quantiles, dtype=np.float32)[:, None] + 0.5) / self.quantiles
        losses = jnp.where(errors < 0, 1 - levels, levels) * regression_loss(errors, delta) / delta
        return losses.mean(axis=(2, 3))
