"""Soft actor-critic, with a learned temperature (Haarnoja et al. 2018)."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import optax

from tolman.agents.off_policy import actor_critic
from tolman.agents.off_policy.actor_critic import ActorCritic, CriticReport, Networks
from tolman.core.protocols import Key, Metrics
from tolman.core.records import Clock, Window
from tolman.core.settings import Positive
from tolman.nets.forward_pass import Forward, forward
from tolman.ops.draws import KeyStream
from tolman.optim.optimiser import Optimiser
from tolman.runtime.arrays import Array
from tolman.runtime.policy import Policy
from tolman.runtime.spaces import Spaces
from tolman.runtime.trees import Tree


class State(NamedTuple):
    networks: actor_critic.State
    log_temperature: Array
    optimiser: Tree
    """The temperature's."""
    extras: Tree = None
    """Free for a subclass's own state."""

    @property
    def policy(self) -> Policy:
        return self.networks.policy


class SAC(ActorCritic):
    """An actor that stays as random as it can afford. For continuous actions and slow steps."""

    temperature: Positive = 0.02
    """The first weight of entropy against reward, as that is scaled."""
    target_entropy: float | None = -1.0
    """The entropy for each action number that the temperature steers to. With none, it is fixed."""

    def init(self, key: Key, spaces: Spaces) -> State:
        start = np.log(self.temperature, dtype=np.float32)
        return State(self.init_networks(key, spaces, "squashed"), start, Optimiser().init(start))

    def policy(self, state: State, clock: Clock) -> Policy:
        return state.policy

    def estimates(self, state: State) -> Tree:
        return state.networks.model.critics, state.log_temperature

    def update(
        self, state: State, window: Window, key: Key, clock: Clock
    ) -> tuple[State, Array, Metrics]:
        networks, rng, temperature = state.networks, KeyStream(key), jnp.exp(state.log_temperature)
        critic_loss = partial(self._critic_loss, networks.target, window, temperature, rng)
        networks, report = self.step_critics(networks, critic_loss, clock)
        actor_loss = partial(self._actor_loss, report.features, window, temperature, rng)
        networks, metrics = self.step_actor(networks, actor_loss, clock)
        target = optax.incremental_update(networks.model, networks.target, self.tau)  # Polyak.
        state = state._replace(networks=networks._replace(target=target))
        state = self._update_temperature(state, metrics["entropy"], clock)
        return state, report.errors, metrics | report.metrics | {"temperature": temperature}

    def _critic_loss(
        self, target: Networks, window: Window, temperature: Array, rng: KeyStream, model: Networks
    ) -> tuple[Array, CriticReport]:
        """The distance of each Q(s, a) from r + γ (Q̄(s′, a′) − α log π(a′ | s′))."""
        critic, now = self.make_critic(), forward(model.policy, window)
        next_actions, log_probs = _sample_actions(now.next.detach(), rng)
        later = critic.apply(target.critics, forward(target.policy, window).next, next_actions)
        soft_returns = critic.next_returns(later) - temperature * log_probs[:, None]
        targets = window.reward[:, None] + window.discount[:, None] * soft_returns
        predictions = critic.apply(model.critics, now, now.flatten(window.sample))
        loss = window.loss(critic.loss(predictions, targets)).sum()
        return loss, self.report(window, now.features, predictions, targets, loss)

    def _actor_loss(
        self, features: Array, window: Window, temperature: Array, rng: KeyStream, model: Networks
    ) -> tuple[Array, Metrics]:
        """α log π(a | s) − Q(s, a), for fresh actions."""
        critic, now = self.make_critic(), Forward(model.policy, features, window.mask)
        actions, log_probs = _sample_actions(now, rng)
        values = critic.value(critic.apply(model.critics, now, actions))
        return window.loss(temperature * log_probs - values), {"entropy": -window.mean(log_probs)}

    def _update_temperature(self, state: State, entropy: Array, clock: Clock) -> State:
        """The temperature falls while the entropy is above its target, and rises while below."""
        if self.target_entropy is None:
            return state
        excess = entropy / state.policy.network.spaces.action_size - self.target_entropy
        log_temperature, optimiser = Optimiser(max_grad_norm=self.max_grad_norm).step(
            state.log_temperature, excess, state.optimiser, clock.value(self.learning_rate)
        )
        return state._replace(log_temperature=log_temperature, optimiser=optimiser)


def _sample_actions(steps: Forward, rng: KeyStream) -> tuple[Array, Array]:
    """Fresh actions as a critic takes them, and their log-densities."""
    distribution = steps.distribution
    sample = distribution.sample(rng)
    return steps.flatten(sample), distribution.log_prob(sample)
