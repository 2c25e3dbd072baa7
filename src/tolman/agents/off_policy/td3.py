"""Twin delayed deterministic policy gradients (Fujimoto et al. 2018)."""

from typing import Self

import jax
import jax.numpy as jnp
from pydantic import model_validator

from tolman.agents.off_policy.actor_critic import ActorAndCritics, Model, State
from tolman.agents.off_policy.base import LEAST_SPREAD, Amounts
from tolman.core.protocols import Key, Metrics
from tolman.core.records import Clock, Window
from tolman.core.settings import Count, NonNegative
from tolman.ops.draws import KeyStream
from tolman.runtime.arrays import Array
from tolman.runtime.policy import Policy
from tolman.runtime.spaces import Spaces
from tolman.runtime.trees import Tree

_WARM_NOISE = 0.6  # About the spread of a uniform action.


class TD3(ActorAndCritics):
    """A deterministic actor that climbs its critics, for bounded continuous actions.

    With `critics=1, actor_period=1, target_noise=0` it is DDPG (Lillicrap et al. 2016).
    """

    noise: Amounts = 0.2
    """The deviation of exploration, where bounds are ±1; a list gives one for each environment."""
    target_noise: NonNegative = 0.2
    """The deviation of the noise that smooths a target's action, clipped at 2.5 times this."""
    actor_period: Count = 2
    """The critics' updates for each one of the actor and the targets."""
    saturation_weight: NonNegative = 1e-4
    """The penalty on the actor's squared outputs, which keeps its tanh from sticking at a bound."""

    def init(self, key: Key, spaces: Spaces) -> State:
        return self.first_state(key, spaces, "noisy")

    def policy(self, state: State, clock: Clock) -> Policy:
        return self.exploring(state.model.policy, self.noise, clock, _WARM_NOISE, LEAST_SPREAD)

    def estimates(self, state: State) -> Tree:
        return state.model.critics

    def update(
        self, state: State, window: Window, key: Key, clock: Clock
    ) -> tuple[State, Array, Metrics]:
        target, taken = state.target, jnp.clip(state.model.flat(window.sample), -1, 1)
        later = target.features(window)[1]
        noise = jnp.clip(KeyStream(key).standard_normal(size=taken.shape), -2.5, 2.5)
        smoothed = jnp.clip(jnp.tanh(target.outputs(later)) + self.target_noise * noise, -1, 1)
        next_value = target.values(later, smoothed).min(axis=1)
        fit = self.fit_critics(state, window, taken, lambda _: next_value, clock)

        def loss(model: Model) -> tuple[Array, Metrics]:
            outputs = model.outputs(fit.features)
            values = model.values(fit.features, jnp.tanh(outputs), critics=1)[:, 0]
            return window.loss(self.saturation_weight * jnp.mean(outputs**2, axis=1) - values), {}

        def improve(state: State) -> State:
            return self.improve_actor(state, loss, clock)[0]

        is_due = fit.state.updates % self.actor_period == 0
        return jax.lax.cond(is_due, improve, lambda x: x, fit.state), fit.errors, fit.metrics

    @model_validator(mode="after")
    def _check_noise(self) -> Self:
        self.require_one_each("noise")
        return self
