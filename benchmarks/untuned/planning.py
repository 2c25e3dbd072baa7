"""Dynamic programming: for one level under a Markov regime, and for Gymnasium's tabular tasks."""

from collections.abc import Callable
from dataclasses import dataclass

import gymnasium
import numpy as np

from benchmarks.untuned.episodes import Optimum

Array = np.ndarray
Costs = dict[str, Array]


@dataclass(frozen=True)
class Model:
    """A level, such as a stock or a temperature, under a regime that no action changes."""

    horizon: int
    levels: Array
    """`[X]`, rising. Values between them are interpolated."""
    switches: Array
    """`[Z, Z]`: the chance of each next regime."""
    actions: Array
    """`[A, ...]`."""
    shocks: Array
    """`[S]`."""
    chances: Array
    """`[S]`, or `[Z, S]` if the shocks depend on the regime."""
    advance: Callable[..., tuple[Array, Costs]]
    """`(time, regime, level, action, shock)` to the next level and the costs. It broadcasts."""


class Plan:
    """Backward induction over a model's whole horizon, without discounting."""

    def __init__(self, model: Model) -> None:
        self._model = model
        regimes = len(model.switches)
        self._chances = np.broadcast_to(model.chances, (regimes, len(model.shocks)))
        self._values = np.zeros((model.horizon + 1, regimes, len(model.levels)))
        for time in reversed(range(model.horizon)):
            for regime in range(regimes):
                self._values[time, regime] = self._action_values(time, regime, model.levels).max(1)

    def value(self, regime: int, level: float) -> float:
        """The expected return of a whole episode."""
        return float(np.interp(level, self._model.levels, self._values[0, regime]))

    def action(self, time: float, regime: float, level: float) -> Array:
        values = self._action_values(round(time), round(regime), np.array([level], float))
        return self._model.actions[values.argmax()]

    def _action_values(self, time: int, regime: int, levels: Array) -> Array:
        model = self._model
        actions = model.actions.T[..., None]  # `[A, 1]`, or that for each part of an action.
        after, costs = model.advance(time, regime, levels[:, None, None], actions, model.shocks)
        later = model.switches[regime] @ self._values[time + 1]
        return (np.interp(after, model.levels, later) - sum(costs.values())) @ self._chances[regime]


def draw(rng: np.random.Generator, chances: Array) -> int:
    """An index with these chances, several times faster than `rng.choice`."""
    return min(int(chances.cumsum().searchsorted(rng.random())), len(chances) - 1)


def tabular_optimum(env: gymnasium.Env) -> Optimum:
    """The best first action of each state, kept throughout, because no clock is observed."""
    states, actions = env.observation_space.n, env.action_space.n
    rewards, moves = np.zeros((states, actions)), np.zeros((states, actions, states))
    for state, action in np.ndindex(states, actions):
        for chance, after, reward, ends in env.unwrapped.P[state][action]:
            rewards[state, action] += chance * reward
            moves[state, action, after] += chance * (not ends)
    horizon, best, kept = env.spec.max_episode_steps, np.zeros(states), np.zeros(states)
    for _ in range(horizon):
        action_values = rewards + moves @ best
        best = action_values.max(1)
    choices = action_values.argmax(1)
    for _ in range(horizon):
        kept = (rewards + moves @ kept)[np.arange(states), choices]
    expected = float(env.unwrapped.initial_state_distrib @ kept)
    return Optimum(lambda obs, mask: int(choices[obs]), expected)
