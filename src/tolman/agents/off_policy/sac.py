"""Soft actor-critic, with a learned temperature (Haarnoja et al. 2018).

The discrete parts of an action are summed over exactly, and have a temperature of their own
(Delalleau et al. 2019).
"""

from dataclasses import replace
from functools import partial
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tolman.agents.off_policy.actor_critic import ActorCriticState, Networks, OffPolicyActorCritic
from tolman.agents.traits import Traits
from tolman.core.metrics import AT_CAP
from tolman.core.protocols import Key, Metrics
from tolman.core.records import Clock, Window
from tolman.core.schedules import Rate, Schedule
from tolman.core.settings import Positive
from tolman.kernels.optimiser import polyak
from tolman.nets.forward_pass import Forward, forward
from tolman.ops.draws import KeyStream
from tolman.optim.optimiser import Optimiser
from tolman.runtime.arrays import Array
from tolman.runtime.distributions import Categorical, Distribution, Joint
from tolman.runtime.model.heads import SquashedHead
from tolman.runtime.policy import Policy, network_of
from tolman.runtime.spaces import Box, Spaces
from tolman.runtime.spaces.scales import USUAL_REACH, without_scales
from tolman.runtime.trees import Tree, leaves

_NEAR_CAP = 0.75
"""The entropy bonus holds an action back from the very end of its range."""


class SACState(NamedTuple):
    networks: ActorCriticState
    log_temperature: Array
    """One number or, if the action has discrete parts, the continuous and the discrete one."""
    optimiser: Tree
    """The temperature's."""
    extras: Tree = None
    """Free for a subclass's own state."""

    @property
    def policy(self) -> Policy:
        return self.networks.policy


class SAC(OffPolicyActorCritic):
    """Soft actor-critic, which maximises both reward and entropy. For any actions, and slow
    simulators.
    """

    traits: ClassVar[Traits] = Traits(
        # A rule avoids dangers, so the lower critic is the safer guess about what it has not tried.
        # The policy changes slowly, so long returns stay accurate.
        from_rule={"extra_entropy": 0.0, "clipped_double_q": True, "last_n_step": None},
    )

    temperature: Positive = 0.02
    """The initial weight of the entropy bonus, relative to the scaled reward."""
    target_entropy: float | None = -1.0
    """The temperature is tuned to reach this entropy for each action dimension. With none, the
    temperature stays fixed.
    """
    action_range: Positive | None = None
    """An action that has no bounds is kept within this distance of 0. By default, a trial finds a
    distance for each of its numbers.
    """
    extra_entropy: Rate = 0.0
    """This is added to `target_entropy`. Give a schedule, to explore more widely at first."""
    discrete_entropy: Rate = Schedule(0.5, 0.05)
    """The target entropy of discrete actions, as a share of the entropy of a uniform choice among
    the allowed actions.
    """

    def init(self, key: Key, spaces: Spaces) -> SACState:
        start = np.full(2 if spaces.options else (), np.log(self.temperature, dtype=np.float32))
        if self.action_range is not None:
            spaces = replace(spaces, action=without_scales(spaces.action))
        head = SquashedHead(spaces, self.action_range or USUAL_REACH)
        return SACState(self.init_networks(key, spaces, head), start, Optimiser().init(start))

    def estimates(self, state: SACState) -> Tree:
        return state.networks.model.critics, state.log_temperature

    def update(
        self, state: SACState, window: Window, key: Key, clock: Clock
    ) -> tuple[SACState, Array, Metrics]:
        networks, rng, temperature = state.networks, KeyStream(key), jnp.exp(state.log_temperature)
        soft_returns = partial(self._soft_returns, networks.target, window, temperature, rng)
        networks, report = self.step_critics(networks, soft_returns, window, clock)
        state = state._replace(networks=networks)

        def improve(state: SACState) -> tuple[SACState, Metrics]:
            actor_loss = partial(self._actor_loss, state.networks.model, window, temperature, rng)
            networks, metrics = self.step_actor(state.networks, actor_loss, window, report, clock)
            state = self._update_temperature(state._replace(networks=networks), metrics, clock)
            return state, metrics

        state, metrics = self.when_actor_is_due(improve, state, networks.updates)
        target = polyak(state.networks.model, networks.target, self.tau)
        state = state._replace(networks=state.networks._replace(target=target))
        metrics |= report.metrics | {"temperature": temperature.ravel()[0]}
        return state, report.errors, metrics

    def _soft_returns(
        self, target: Networks, window: Window, temperature: Array, rng: KeyStream, now: Forward
    ) -> Array:
        """Q̄(s′, a′) − α log π(a′ | s′), for fresh actions."""
        critic, fresh = self.make_critic(), _sample_actions(now.next.detach(), rng)
        later = critic.apply(target.critics, forward(target.policy, window).next, fresh.actions)
        return critic.next_returns(later) + fresh.bonus(temperature)[:, None]

    def _actor_loss(
        self, model: Networks, window: Window, temperature: Array, rng: KeyStream, now: Forward
    ) -> tuple[Array, Metrics]:
        """α log π(a | s) − Q(s, a), for fresh actions."""
        critic, fresh = self.make_critic(), _sample_actions(now, rng)
        values = critic.value(critic.apply(model.critics, now, fresh.actions))
        metrics = _entropies(fresh, now, window)
        if self.action_range is None:
            metrics |= _share_at_cap(now, window)
        return window.loss(-fresh.bonus(temperature) - values), metrics

    def _update_temperature(self, state: SACState, metrics: Metrics, clock: Clock) -> SACState:
        """A temperature falls while the entropy is above its target, and rises while below."""
        if self.target_entropy is None:
            return state
        spaces = state.policy.network.spaces
        target = self.target_entropy + clock.value(self.extra_entropy)
        excess = metrics["entropy"] / max(spaces.action_size - spaces.options, 1) - target
        if spaces.options:
            discrete = metrics["discrete_entropy"] - clock.value(self.discrete_entropy)
            excess = jnp.stack([excess * (spaces.action_size > spaces.options), discrete])
        log_temperature, optimiser = Optimiser(max_grad_norm=self.max_grad_norm).step(
            state.log_temperature, excess, state.optimiser, clock.value(self.learning_rate)
        )
        return state._replace(log_temperature=log_temperature, optimiser=optimiser)


class _Fresh(NamedTuple):
    """Actions that the actor has just drawn."""

    actions: Array
    """As a critic takes them, with the options' probabilities in place of one-hot rows."""
    log_density: Array
    """That of the continuous parts."""
    discrete_entropy: Array | None

    def bonus(self, temperature: Array) -> Array:
        """−α log π(a | s), with its expectation for the discrete parts."""
        if self.discrete_entropy is None:
            return -temperature * self.log_density
        return temperature[1] * self.discrete_entropy - temperature[0] * self.log_density


def _sample_actions(steps: Forward, rng: KeyStream) -> _Fresh:
    spaces, distribution = steps.policy.network.spaces, steps.distribution
    sample = distribution.sample(rng)
    if not spaces.options:
        return _Fresh(steps.flatten(sample), distribution.log_prob(sample), None)
    pairs = zip(_parts(distribution), leaves(sample, like=spaces.action), strict=True)
    density = sum(part.log_prob(x) for part, x in pairs if not isinstance(part, Categorical))
    probs, entropy = _options(spaces, distribution)
    numbers = steps.flatten(sample)[:, : -spaces.options]
    return _Fresh(jnp.hstack([numbers, probs]), density + jnp.zeros_like(entropy), entropy)


def _share_at_cap(steps: Forward, window: Window) -> Metrics:
    """That of the number which most often is near a cap that its space lacks."""
    space, shares = steps.policy.network.spaces.action, []
    for leaf, part in zip(leaves(space), _parts(steps.distribution), strict=True):
        if isinstance(leaf, Box) and not leaf.bounded.all():
            centre, scale, low, high = leaf.scaling
            best, reach = jnp.tanh(part.mode()), USUAL_REACH * scale.astype(float)
            is_high = (best > _NEAR_CAP) & (centre + reach < high)
            is_low = (best < -_NEAR_CAP) & (centre - reach > low)
            shares.append(jax.vmap(window.mean, 1)(1.0 * (is_high | is_low)).max())
    return {AT_CAP: jnp.stack(shares).max()} if shares else {}


def _entropies(fresh: _Fresh, steps: Forward, window: Window) -> Metrics:
    metrics = {"entropy": -window.mean(fresh.log_density)}
    if fresh.discrete_entropy is None:
        return metrics
    network = network_of(steps.policy)
    uniform = network.head.apply({}, jnp.zeros_like(steps.outputs), steps.mask)
    most = window.mean(_options(network.spaces, uniform)[1])
    return metrics | {"discrete_entropy": window.mean(fresh.discrete_entropy) / (most + 1e-6)}


def _options(spaces: Spaces, distribution: Distribution) -> tuple[Array, Array]:
    """The `[M, options]` probabilities of the discrete options, and their `[M]` total entropy."""
    parts = [part for part in _parts(distribution) if isinstance(part, Categorical)]
    rows = len(parts[0].logits)
    probs = [
        part.probs.reshape(rows, -1)[:, leaf.offered.ravel()]
        for part, leaf in zip(parts, spaces.choices, strict=True)
    ]
    return jnp.hstack(probs), sum(part.entropy().reshape(rows, -1).sum(axis=1) for part in parts)


def _parts(distribution: Distribution) -> list[Distribution]:
    return leaves(distribution.parts) if isinstance(distribution, Joint) else [distribution]
