"""Deep Q-learning (Mnih et al. 2015): double (van Hasselt et al.) and dueling (Wang et al.)."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import model_validator

from tolman.agents.off_policy.base import LEAST_SPREAD, Amounts, LearnerSettings, require_actions
from tolman.agents.off_policy.replay_settings import Reach
from tolman.core.protocols import Key, Metrics
from tolman.core.records import END, START, Clock, Window
from tolman.core.schedules import Rate, Schedule, now
from tolman.core.settings import Count, Positive
from tolman.nets.action_values import ActionValues, init_state_value
from tolman.runtime.arrays import Array
from tolman.runtime.errors import TolmanError
from tolman.runtime.model.heads import Head
from tolman.runtime.policy import Policy
from tolman.runtime.spaces import Choice, Spaces
from tolman.runtime.trees import Tree, where


class Weights(NamedTuple):
    policy: Tree
    state_value: Tree


class State(NamedTuple):
    policy: Policy
    state_value: Tree
    target: Weights
    periods: Array
    """How many target periods had passed when the target was last copied."""
    optimiser: Tree


class DQN(LearnerSettings):
    """Learns the value of each discrete action from replayed steps. For slow simulators."""

    n_step: Reach = 3
    """The rewards that are summed before a target bootstraps."""
    learning_rate: Rate = Schedule(1e-3)
    """Adam's step size. If it stays high, the last policy is often far from the best."""
    max_grad_norm: Positive | None = 10.0
    """Longer gradients are scaled down to this length."""
    huber_delta: Positive | None = 1.0
    """Errors beyond this count in proportion rather than squared."""
    epsilon: Amounts = Schedule(1.0, 0.05, 0.2)
    """The chance of a uniform action; a list gives one for each environment."""
    temperature: Amounts | None = None
    """Explore by the softmax of values over this, instead of by `epsilon`."""
    target_period: Count = 128
    """The environment steps between copies to the target network."""
    double: bool = True
    """Choose the next action by the network, and value it by the target network."""
    dueling: bool = True
    """Learn a state's value apart from its actions' advantages."""

    def init(self, key: Key, spaces: Spaces) -> State:
        require_actions("DQN", spaces, Choice)
        head: Head = "epsilon_greedy" if self.temperature is None else "boltzmann"
        policy = self.first_policy(key, spaces, head, self.layer_norm)
        state_value = init_state_value(policy) if self.dueling else None
        weights = Weights(policy.params["weights"], state_value)
        return State(policy, state_value, weights, np.float32(0), self.descent.init(weights))

    def policy(self, state: State, clock: Clock) -> Policy:
        if self.temperature is None:
            return self.exploring(state.policy, self.epsilon, clock, warm=1.0)
        return self.exploring(state.policy, self.temperature, clock, 1.0, LEAST_SPREAD)

    def estimates(self, state: State) -> Tree:
        return state.state_value

    def update(
        self, state: State, window: Window, key: Key, clock: Clock
    ) -> tuple[State, Array, Metrics]:
        network, periods = state.policy.network, clock.steps // self.target_period
        weights = Weights(state.policy.params["weights"], state.state_value)
        target = where(periods > state.periods, weights, state.target)
        _, later = ActionValues.of(network, target.policy, target.state_value, window)

        def loss(weights: Weights) -> tuple[Array, tuple[Array, Metrics]]:
            present, chooser = ActionValues.of(network, *weights, window)
            best = (chooser if self.double else later).greedy(window.next_mask)
            values = present.at(window.sample)
            errors = window.reward + window.discount * later.at(best) - values
            total = window.loss(self.error_loss(errors))
            return total, (errors, {"value_loss": total, "value": window.in_units(values)})

        grads, (errors, metrics) = jax.grad(loss, has_aux=True)(weights)
        rate = now(self.learning_rate, clock)
        weights, optimiser = self.descent.step(weights, grads, state.optimiser, rate)
        policy = state.policy.with_params(weights=weights.policy)
        metrics["exploration"] = jnp.mean(self.policy(state, clock).params["exploration"])
        return State(policy, weights.state_value, target, periods, optimiser), errors, metrics

    @model_validator(mode="after")
    def _check_exploration(self) -> Self:
        self.require_one_each("epsilon")
        self.require_one_each("temperature")
        each = self.epsilon if isinstance(self.epsilon, tuple) else [self.epsilon]
        if (most := max(now(x, clock) for x in each for clock in (START, END))) > 1:
            raise TolmanError(f"epsilon reaches {most:g}; keep it from 0 to 1.")
        return self
