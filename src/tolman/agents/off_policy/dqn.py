"""Deep Q-learning (Mnih et al. 2015): double (van Hasselt et al.) and dueling (Wang et al.)."""

from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import model_validator

from tolman.agents.anchoring import NO_ANCHOR, Anchor, value_penalty
from tolman.agents.off_policy.settings import MIN_SPREAD, Exploration, NStep, OffPolicy
from tolman.agents.traits import Traits
from tolman.core.protocols import Key, Metrics
from tolman.core.records import END, START, Clock, Window
from tolman.core.schedules import Rate, Schedule
from tolman.core.settings import Count, Positive
from tolman.nets.forward_pass import action_value, forward
from tolman.nets.products import device_product
from tolman.ops.losses import regression_loss
from tolman.runtime.arrays import Array
from tolman.runtime.errors import TolmanError
from tolman.runtime.model.heads import HeadKind, greedy
from tolman.runtime.policy import Policy, network_of
from tolman.runtime.spaces import Spaces
from tolman.runtime.trees import Tree, where


class DQNWeights(NamedTuple):
    policy: Tree
    state_value: Tree
    """If dueling, one more output of the last layer. It changes no choice, so no policy has it."""


class DQNState(NamedTuple):
    policy: Policy
    state_value: Tree
    target: DQNWeights
    periods: Array
    """How many target periods had passed when the target was last copied."""
    optimiser: Tree
    extras: Tree = None
    """Free for a subclass's own state."""
    anchor: Anchor = NO_ANCHOR


class DQN(OffPolicy):
    """Learns the value of each discrete action from replayed steps. For slow simulators."""

    traits: ClassVar[Traits] = Traits(from_rule={"epsilon": Schedule(0.4, 0.05, 0.8)})

    n_step: NStep = 3
    learning_rate: Rate = Schedule(1e-3)
    """The optimiser's step size. If it stays high, the last policy is often much worse than the
    best.
    """
    max_grad_norm: Positive | None = 10.0
    huber_delta: Positive | None = 1.0
    epsilon: Exploration = Schedule(1.0, 0.05, 0.2)
    """The probability of a random action. A list gives one for each environment."""
    temperature: Exploration | None = None
    """If set, explore by the softmax of values divided by this, instead of by `epsilon`."""
    target_period: Count = 128
    """The number of environment steps between updates of the target network."""
    double: bool = True
    """Double DQN: the trained network chooses the next action, and the target network values it."""
    dueling: bool = True
    """Dueling DQN: learn a state's value separately from its actions' advantages."""

    def init(self, key: Key, spaces: Spaces) -> DQNState:
        head: HeadKind = "epsilon_greedy" if self.temperature is None else "boltzmann"
        policy = self.make_policy(key, spaces, head=head, layer_norm=self.layer_norm)
        zeros = jax.tree.map(lambda x: np.zeros_like(x[..., :1]), _output_layer(policy))
        state_value = zeros if self.dueling else None
        weights = DQNWeights(policy.params["weights"], state_value)
        return DQNState(policy, state_value, weights, np.float32(0), self._optimiser.init(weights))

    def policy(self, state: DQNState, clock: Clock) -> Policy:
        if self.temperature is None:
            return self.exploring(state.policy, self.epsilon, clock, warm=1.0)
        return self.exploring(state.policy, self.temperature, clock, 1.0, MIN_SPREAD)

    def estimates(self, state: DQNState) -> Tree:
        return state.state_value

    def update(
        self, state: DQNState, window: Window, key: Key, clock: Clock
    ) -> tuple[DQNState, Array, Metrics]:
        spaces, periods = state.policy.network.spaces, clock.steps // self.target_period
        weights = DQNWeights(state.policy.params["weights"], state.state_value)
        target = where(periods > state.periods, weights, state.target)
        _, later = _q_values(state.policy, target, window)

        def loss(weights: DQNWeights) -> tuple[Array, tuple[Array, Metrics]]:
            """The distance of Q(s, a) from r + γ Q̄(s′, argmax Q(s′, ·))."""
            now, own_later = _q_values(state.policy, weights, window)
            chooser = own_later if self.double else later
            best = greedy(spaces, chooser[:, : spaces.options], window.next_mask)
            values = action_value(spaces, now, window.sample)
            errors = window.reward + window.discount * action_value(spaces, later, best) - values
            total = window.loss(regression_loss(errors, self.huber_delta))
            metrics = {"value_loss": total, "value": window.in_units(values)}
            if state.anchor.clone is not None:
                noise = jax.lax.stop_gradient(window.mean(abs(errors)))
                total += window.loss(value_penalty(state.anchor, window, now, noise))
            return total, (errors, metrics)

        grads, (errors, metrics) = jax.grad(loss, has_aux=True)(weights)
        rate = clock.value(self.learning_rate)
        weights, optimiser = self._optimiser.step(weights, grads, state.optimiser, rate)
        policy = state.policy.with_params(weights=weights.policy)
        metrics["exploration"] = jnp.mean(self.policy(state, clock).params["exploration"])
        state = state._replace(policy=policy, state_value=weights.state_value, optimiser=optimiser)
        return state._replace(target=target, periods=periods), errors, metrics

    @model_validator(mode="after")
    def _check_epsilon(self) -> Self:
        each = self.epsilon if isinstance(self.epsilon, tuple) else [self.epsilon]
        if (most := max(clock.value(x) for x in each for clock in (START, END))) > 1:
            raise TolmanError(f"epsilon reaches {most:g}; keep it from 0 to 1.")
        return self


def _q_values(policy: Policy, weights: DQNWeights, window: Window) -> tuple[Array, Array]:
    """The options' values in a window's steps and in their successors, for `action_value`."""
    now = forward(policy := policy.with_params(weights=weights.policy), window)
    if weights.state_value is None:
        return now.outputs, now.next.outputs
    pairs = _output_layer(policy), weights.state_value
    layer = jax.tree.map(lambda *pair: jnp.concatenate(pair, axis=-1), *pairs)
    return tuple(
        x.with_row_scores(device_product(x.hidden, layer["weight"], layer["bias"]))
        for x in (now, now.next)
    )


def _output_layer(policy: Policy) -> Tree:
    network = network_of(policy)
    return network.body.output_layer(network.body_weights(policy.params["weights"]))
