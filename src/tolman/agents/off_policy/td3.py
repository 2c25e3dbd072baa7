"""Twin delayed deterministic policy gradients (Fujimoto et al. 2018)."""

from functools import partial

import jax.numpy as jnp

from tolman.agents.off_policy.actor_critic import ActorCriticState, Networks, OffPolicyActorCritic
from tolman.agents.off_policy.settings import MIN_SPREAD, Exploration
from tolman.core.protocols import Key, Metrics
from tolman.core.records import Clock, Window
from tolman.core.settings import Count, NonNegative
from tolman.kernels.optimiser import polyak
from tolman.nets.forward_pass import Forward, forward
from tolman.ops.draws import KeyStream
from tolman.runtime.arrays import Array
from tolman.runtime.policy import Policy
from tolman.runtime.spaces import Spaces
from tolman.runtime.trees import Tree

_WARM_NOISE = 0.6  # About the spread of a uniform action.


class TD3(OffPolicyActorCritic):
    """A deterministic actor that maximises its critics' values, for bounded continuous actions.

    With `critics=1, actor_period=1, target_noise=0` it is DDPG (Lillicrap et al. 2016).
    """

    noise: Exploration = 0.2
    """The standard deviation of exploration noise, with actions scaled to ±1. A list gives one for
    each environment.
    """
    target_noise: NonNegative = 0.2
    """The standard deviation of the noise on target actions. The noise is clipped at 2.5 times
    this.
    """
    actor_period: Count = 2
    """How many critic updates there are for each update of the actor and the target networks."""
    saturation_weight: NonNegative = 1e-4
    """The weight of a penalty on the actor's squared outputs, which stops its tanh from
    saturating.
    """

    def init(self, key: Key, spaces: Spaces) -> ActorCriticState:
        return self.init_networks(key, spaces, "noisy")

    def policy(self, state: ActorCriticState, clock: Clock) -> Policy:
        return self.exploring(state.policy, self.noise, clock, _WARM_NOISE, MIN_SPREAD)

    def estimates(self, state: ActorCriticState) -> Tree:
        return state.model.critics

    def update(
        self, state: ActorCriticState, window: Window, key: Key, clock: Clock
    ) -> tuple[ActorCriticState, Array, Metrics]:
        returns = self._smoothed_returns(state.target, window, KeyStream(key))
        state, report = self.step_critics(state, lambda _: returns, window, clock)

        def improve(state: ActorCriticState) -> tuple[ActorCriticState, Metrics]:
            actor_loss = partial(self._actor_loss, state.model, window)
            state, metrics = self.step_actor(state, actor_loss, window, report, clock)
            return state._replace(target=polyak(state.model, state.target, self.tau)), metrics

        state, _ = self.when_actor_is_due(improve, state, state.updates)
        return state, report.errors, report.metrics

    def _smoothed_returns(self, target: Networks, window: Window, rng: KeyStream) -> Array:
        """Q̄(s′, π̄(s′) + clipped noise)."""
        critic, later = self.make_critic(), forward(target.policy, window).next
        best = jnp.tanh(later.outputs)
        noise = jnp.clip(rng.standard_normal(size=best.shape), -2.5, 2.5)
        smoothed = jnp.clip(best + self.target_noise * noise, -1, 1)
        return critic.next_returns(critic.apply(target.critics, later, smoothed))

    def _actor_loss(self, model: Networks, window: Window, now: Forward) -> tuple[Array, Metrics]:
        """−Q₁(s, π(s)), and the penalty on saturation."""
        critic, outputs = self.make_critic(), now.outputs
        values = critic.means(critic.apply(model.critics[:1], now, jnp.tanh(outputs)))[:, 0]
        return window.loss(self.saturation_weight * jnp.mean(outputs**2, axis=1) - values), {}
