"""Soft actor-critic, with a learned temperature (Haarnoja et al. 2018)."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from tolman.agents.off_policy import actor_critic as critics
from tolman.agents.off_policy.actor_critic import ActorAndCritics, Model
from tolman.core.protocols import Key, Metrics
from tolman.core.records import Clock, Window
from tolman.core.schedules import now
from tolman.core.settings import Positive
from tolman.nets.products import device_product
from tolman.ops.draws import KeyStream
from tolman.runtime.arrays import Array
from tolman.runtime.policy import Policy
from tolman.runtime.spaces import Spaces
from tolman.runtime.trees import Tree


class State(NamedTuple):
    networks: critics.State
    log_temperature: Array
    optimiser: Tree


class SAC(ActorAndCritics):
    """An actor that stays as random as it can afford. For continuous actions and slow steps."""

    temperature: Positive = 0.02
    """The first weight of entropy against reward, as that is scaled."""
    target_entropy: float | None = -1.0
    """The entropy for each action number that the temperature steers to. With none, it is fixed."""

    def init(self, key: Key, spaces: Spaces) -> State:
        start = np.log(self.temperature, dtype=np.float32)
        return State(self.first_state(key, spaces, "squashed"), start, self.descent.init(start))

    def policy(self, state: State, clock: Clock) -> Policy:
        return state.networks.model.policy

    def estimates(self, state: State) -> Tree:
        return state.networks.model.critics, state.log_temperature

    def update(
        self, state: State, window: Window, key: Key, clock: Clock
    ) -> tuple[State, Array, Metrics]:
        (model, target, *_), rng = state.networks, KeyStream(key)
        taken, temperature = jnp.tanh(model.flat(window.sample)), jnp.exp(state.log_temperature)

        def next_value(later: Array) -> Array:
            actions, log_probs = _act(model, later, rng)
            values = target.values(target.features(window)[1], actions)
            return values.min(axis=1) - temperature * log_probs

        fit = self.fit_critics(state.networks, window, taken, next_value, clock)

        def loss(model: Model) -> tuple[Array, Metrics]:
            actions, log_probs = _act(model, fit.features, rng)
            values = model.values(fit.features, actions).min(axis=1)
            entropy = -window.mean(log_probs)
            return window.loss(temperature * log_probs - values), {"entropy": entropy}

        networks, metrics = self.improve_actor(fit.state, loss, clock)
        state = self._steer(state, metrics["entropy"] / taken.shape[1], clock)
        metrics |= {**fit.metrics, "temperature": temperature}
        return state._replace(networks=networks), fit.errors, metrics

    def _steer(self, state: State, entropy: Array, clock: Clock) -> State:
        if self.target_entropy is None:
            return state
        excess, rate = entropy - self.target_entropy, now(self.learning_rate, clock)
        moved = self.descent.step(state.log_temperature, excess, state.optimiser, rate)
        return State(state.networks, *moved)


def _act(model: Model, features: Array, rng: KeyStream) -> tuple[Array, Array]:
    """Fresh actions in [-1, 1], and their log-densities."""
    policy = model.policy
    distribution = policy.network.distribution(policy.params, features, None, device_product)
    sample = distribution.sample(rng)
    return jnp.tanh(model.flat(sample)), distribution.log_prob(sample)
