"""An actor with critics of its continuous actions: all of TD3 and SAC but their objectives.

The critics' error trains the trunk. The actor reads the trunk's features and does not move it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax

from tolman.agents.off_policy.base import LearnerSettings, require_actions
from tolman.core.protocols import Key, Metrics
from tolman.core.records import Clock, Window
from tolman.core.schedules import Rate, now
from tolman.core.settings import Few, Fraction
from tolman.nets.initialisers import init_mlp, init_uniform
from tolman.nets.policies import feature_size
from tolman.nets.products import device_product
from tolman.nets.sequences import window_features
from tolman.ops.draws import as_key, generator, key_bits
from tolman.runtime.arrays import Array
from tolman.runtime.layers import layer_norm, mlp
from tolman.runtime.model.heads import Head, action_size
from tolman.runtime.policy import Policy
from tolman.runtime.spaces import Box, Spaces
from tolman.runtime.trees import Tree, leaves


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Model:
    policy: Policy
    critics: list[Tree]
    layer_norm: bool = field(metadata={"static": True})

    @property
    def actor_weights(self) -> Tree:
        return self.policy.params["weights"]["layers"]

    @property
    def critic_weights(self) -> Tree:
        """The trunk's, and each critic's own."""
        weights = self.policy.params["weights"]
        return {name: x for name, x in weights.items() if name != "layers"}, self.critics

    def with_actor(self, layers: Tree) -> Self:
        return self._with_weights({"layers": layers})

    def with_critics(self, weights: Tree) -> Self:
        return replace(self._with_weights(weights[0]), critics=weights[1])

    def features(self, window: Window) -> tuple[Array, Array]:
        return window_features(self.policy.network, self.policy.params["weights"], window)

    def outputs(self, features: Array) -> Array:
        return self.policy.network.outputs(self.policy.params["weights"], features, device_product)

    def flat(self, sample: Tree) -> Array:
        """A nested sample as `[M, A]`, in the order of the actor's outputs."""
        return jnp.concatenate(leaves(sample, like=self.policy.network.spaces.action), axis=1)

    def values(self, features: Array, actions: Array, critics: int | None = None) -> Array:
        """`[M, critics]` values of actions in [-1, 1]; by default every critic's."""
        if self.layer_norm and self.policy.network.convolutions:
            # Nothing else holds an image's features down, and as they grow they drown the action.
            features = layer_norm(features) * features.shape[1] ** -0.5
        inputs, activation = jnp.hstack([features, actions]), self.policy.network.activation
        return jnp.hstack(
            [
                mlp(inputs, x, activation, device_product, self.layer_norm)
                for x in self.critics[:critics]
            ]
        )

    def _with_weights(self, changed: Tree) -> Self:
        weights = {**self.policy.params["weights"], **changed}
        return replace(self, policy=self.policy.with_params(weights=weights))


class State(NamedTuple):
    model: Model
    target: Model
    actor_optimiser: Tree
    critic_optimiser: Tree
    updates: Array


class Fit(NamedTuple):
    state: State
    features: Array
    errors: Array
    metrics: Metrics


class ActorAndCritics(LearnerSettings):
    actor_learning_rate: Rate | None = None
    """The actor's own step size; by default `learning_rate`."""
    critics: Few = 2
    """How many critics there are. A target takes the lowest of their values."""
    tau: Fraction = 0.01
    """How far the target networks move towards the trained ones at each of their updates."""

    def first_state(self, key: Key, spaces: Spaces, head: Head) -> State:
        require_actions(type(self).__name__, spaces, Box)
        rng = generator(key)
        policy = self.first_policy(as_key(key_bits(rng)), spaces, head, layer_norm=False)
        sizes = [feature_size(policy) + action_size(spaces), *self.hidden, 1]
        critics = [init_mlp(rng, sizes, 0.1, init_uniform) for _ in range(self.critics)]
        model = Model(policy, critics, self.layer_norm)
        optimisers = map(self.descent.init, (model.actor_weights, model.critic_weights))
        return State(model, model, *optimisers, np.int32(0))  # type: ignore[call-arg]

    def fit_critics(
        self, state: State, window: Window, actions: Array, next_value: Callable[[Array], Array],
        clock: Clock,
    ) -> Fit:  # fmt: skip
        """`next_value` gives the successors' values, from the trained trunk's features of them."""

        def loss(weights: Tree) -> tuple[Array, tuple[Array, Array, Metrics]]:
            model = state.model.with_critics(weights)
            features, later = model.features(window)
            targets = window.reward + window.discount * next_value(jax.lax.stop_gradient(later))
            values = model.values(features, actions)
            errors = targets[:, None] - values
            total = window.loss(self.error_loss(errors)).sum()
            metrics = {"value_loss": total, "value": window.in_units(values[:, 0])}
            return total, (features, jnp.abs(errors).mean(axis=1), metrics)

        weights, rate = state.model.critic_weights, now(self.learning_rate, clock)
        grads, found = jax.grad(loss, has_aux=True)(weights)
        weights, optimiser = self.descent.step(weights, grads, state.critic_optimiser, rate)
        model, updates = state.model.with_critics(weights), state.updates + 1
        return Fit(state._replace(model=model, critic_optimiser=optimiser, updates=updates), *found)

    def improve_actor(
        self, state: State, loss: Callable[[Model], tuple[Array, Metrics]], clock: Clock
    ) -> tuple[State, Metrics]:
        """One step on `loss`, after which the targets follow."""
        layers, own_rate = state.model.actor_weights, self.actor_learning_rate
        grads, metrics = jax.grad(lambda x: loss(state.model.with_actor(x)), has_aux=True)(layers)
        rate = now(self.learning_rate if own_rate is None else own_rate, clock)
        layers, optimiser = self.descent.step(layers, grads, state.actor_optimiser, rate)
        model = state.model.with_actor(layers)
        target = optax.incremental_update(model, state.target, self.tau)
        return state._replace(model=model, target=target, actor_optimiser=optimiser), metrics
