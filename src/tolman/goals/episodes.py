"""An environment's goal through an episode: how it is drawn, moved, shown and rewarded.

`GoalWrapper` runs this under NumPy, and the point maze under JAX.
"""

from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import model_validator

from tolman.core.protocols import GoalMotion
from tolman.core.settings import NonNegative, Settings
from tolman.goals import base
from tolman.goals.base import SamplerSetting
from tolman.goals.request import ArraySpace, GoalRequest, GoalSpace
from tolman.runtime.arrays import Array, namespace
from tolman.runtime.distributions import Randomness
from tolman.runtime.errors import TolmanError
from tolman.runtime.trees import Tree

VISITED_STATES = 128
"""How many of its past states an environment keeps for samplers to draw from."""


class GoalRule(Settings):
    """Where goals come from, and what being near one earns."""

    goals: SamplerSetting
    """The `tolman.goals` sampler of each episode's goal."""
    eval_goals: SamplerSetting | None = None
    """That of evaluation episodes; by default the same."""
    reward: Literal["distance", "threshold"] = "distance"
    """Minus the distance to the goal; or -1, and 0 within `threshold`."""
    threshold: NonNegative | None = None
    """The distance that counts as success."""
    terminate: bool = False
    """Whether success ends the episode."""

    @model_validator(mode="after")
    def _check_threshold(self) -> Self:
        if self.threshold is None and (self.reward == "threshold" or self.terminate):
            raise TolmanError(
                "Give threshold: the distance from a goal that counts as reaching it."
            )
        return self


class Reservoir(NamedTuple):
    """A uniform sample of all the states so far (Vitter 1985)."""

    states: Array
    seen: Array

    def add(self, state: Array, rng: Randomness) -> "Reservoir":
        xp, size = namespace(state, self.states), len(self.states)
        slot = xp.where(self.seen < size, self.seen, rng.random(size=()) * (self.seen + 1) // 1)
        states = xp.where((np.arange(size) == slot)[:, None], state, self.states)
        return Reservoir(xp.astype(states, self.states.dtype), self.seen + 1)

    def pick(self, rng: Randomness) -> Array:
        xp = namespace(self.states)
        slot = rng.random(size=(1,)) * xp.minimum(self.seen, len(self.states))
        return self.states[xp.astype(slot, np.int32)]


class GoalHistory(NamedTuple):
    """What is kept beside a goal. Whatever its sampler does not need is `None`."""

    choices: dict[str, Tree]
    """One entry, under the name of the setting whose sampler drew the goal."""
    episode: Array | None
    visited: Reservoir | None

    @property
    def evaluating(self) -> bool:
        return "eval_goals" in self.choices


class EpisodeGoals:
    """A rule, for goals that are compared with the coordinates `achieved` of a flat state."""

    def __init__(
        self, rule: GoalRule, space: ArraySpace, achieved: np.ndarray, state_size: int
    ) -> None:
        self.rule, self._space, self._achieved = rule, GoalSpace.of(space), achieved
        self._samplers = {"goals": rule.goals, "eval_goals": rule.eval_goals or rule.goals}
        self._moves = {name: base.goals_move(x) for name, x in self._samplers.items()}
        self.reads_visited = base.reads_visited(rule.goals)
        self.reads_history = any(map(base.reads_history, self._samplers.values()))
        self._unused_rng = np.random.default_rng(0)
        origin = np.zeros(state_size)
        self.shown_as_offset = base.is_offset(rule.goals, self._request(origin, origin))[0]
        """The training sampler decides this, so that evaluation shows goals in the same way."""
        self.motion = GoalMotion(self.shown_as_offset) if self._moves["goals"] else None
        for evaluating in (False, True):
            self.advance(*self.start(self._unused_rng, origin, 0, None, evaluating), origin, origin)

    def start(
        self,
        rng: Randomness,
        state: Array,
        episode: Array,
        visited: Reservoir | None,
        evaluating: bool,
    ) -> tuple[Array, GoalHistory]:
        """The goal of a new episode. Evaluation keeps no states, so its goals follow from seeds."""
        name, visited = ("eval_goals", None) if evaluating else ("goals", visited)
        earlier = None if visited is None else visited.pick(rng)
        request = GoalRequest(
            rng, self._space, 1, state[None], state[None], episode, earlier, self._achieved
        )
        goal, choices = base.start(sampler := self._samplers[name], request)
        xp = request.xp
        if visited is None and self.reads_visited and not evaluating:
            visited = Reservoir(xp.zeros((VISITED_STATES, len(state)), state.dtype), np.int32(0))
        count = episode if base.reads_history(sampler) else None
        history = GoalHistory({name: choices if self._moves[name] else None}, count, visited)
        return xp.astype(goal[0], np.float64 if xp is np else np.float32), history

    def advance(self, goal: Array, history: GoalHistory, state: Array, next_state: Array) -> Array:
        """The goal after one step."""
        ((name, choices),) = history.choices.items()
        if not self._moves[name]:
            return goal
        sampler, request = self._samplers[name], self._request(state, next_state)
        return base.advance(sampler, request, goal[None], choices)[0].astype(goal.dtype)

    def desired(self, goal: Array, history: GoalHistory, state: Array) -> Array:
        """The goal as the observation shows it."""
        ((name, choices),) = history.choices.items()
        sampler = self._samplers[name]
        if self.shown_as_offset.any() or any(x.relative for x in base.members(sampler)):
            is_offset = base.is_offset(sampler, self._request(state, state), choices)[0]
            goal = goal + (1 * is_offset - self.shown_as_offset) * state[self._achieved]
        return goal.astype(self._space.dtype)

    def compute_reward(self, achieved: Array, desired: Array) -> Array:
        if self.rule.reward == "distance":
            return -self._distance(achieved, desired)
        return self.is_reached(achieved, desired) - 1.0

    def compute_terminated(self, achieved: Array, desired: Array) -> Array:
        return self.is_reached(achieved, desired) & self.rule.terminate

    def is_reached(self, achieved: Array, desired: Array) -> Array:
        return self._distance(achieved, desired) <= (self.rule.threshold or 0.0)

    def _distance(self, achieved: Array, desired: Array) -> Array:
        """An offset is already the way that is left to go."""
        achieved = achieved * ~self.shown_as_offset if self.shown_as_offset.any() else achieved
        return namespace(achieved, desired).sqrt(((1.0 * achieved - desired) ** 2).sum(axis=-1))

    def _request(self, state: Array, next_state: Array) -> GoalRequest:
        pair = state[None], next_state[None]
        return GoalRequest(self._unused_rng, self._space, 1, *pair, achieved=self._achieved)
