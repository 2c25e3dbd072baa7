"""A point robot in a U-shaped maze, in pure JAX. Heading straight for the goal meets a wall."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Dict

from tolman.core.protocols import ACHIEVED, DESIRED, Key
from tolman.core.records import Outcome
from tolman.envs.adapters.goal_wrapper import GoalRule
from tolman.envs.tasks.layouts import U_MAZE
from tolman.goals import Constant, Uniform
from tolman.ops.draws import KeyStream
from tolman.runtime.arrays import Array
from tolman.runtime.trees import Tree

_POSITIONS = Box(-2, 10, (2,))
_MAX_ACTION = np.array([0.2, 0.25], np.float32)
_RULE = {"goals": Uniform(), "eval_goals": Constant(value=(0, 8)), "threshold": 2.5}


class State(NamedTuple):
    place: Array
    heading: Array
    goal: Array
    time: Array


class PointMaze:
    """An action moves up to 0.2 and turns up to 0.25. `rule` is as for `GoalWrapper`."""

    observation_space = Dict(
        {"observation": Box(-1, 1, (2,)), ACHIEVED: _POSITIONS, DESIRED: _POSITIONS}
    )
    action_space = Box(-_MAX_ACTION, _MAX_ACTION)
    walls = U_MAZE._replace(size=4.0).walls

    def __init__(self, max_episode_steps: int = 500, **rule: Any) -> None:
        self.max_episode_steps, self._rule = max_episode_steps, GoalRule(**_RULE | rule)
        self._rule.check(_POSITIONS, 2)

    def reset(self, key: Key, evaluating: bool = False) -> tuple[State, Tree, None]:
        rng = KeyStream(key)
        start, count = 0.2 * rng.random(size=(3,)) - 0.1, rng.integers(2**30, size=())
        goal = self._rule.sample_goal(rng, _POSITIONS, start[:2], count, evaluating)
        state = State(start[:2], start[2], goal, jnp.int32(0))
        return state, _observe(state), None

    def reset_for_evaluation(self, key: Key) -> tuple[State, Tree, None]:
        return self.reset(key, evaluating=True)

    def step(self, state: State, action: Array, key: Key) -> tuple[State, Outcome]:
        move, turn = jnp.clip(action, self.action_space.low, self.action_space.high)
        heading = state.heading + turn
        place = state.place + move * jnp.array([jnp.cos(heading), jnp.sin(heading)])
        is_blocked = ((self.walls[:, :2] <= place) & (place <= self.walls[:, 2:])).all(axis=1).any()
        state = State(
            jnp.where(is_blocked, state.place, place), heading, state.goal, state.time + 1
        )
        rule, pair = self._rule, (state.place, state.goal)
        ends = rule.compute_terminated(*pair), state.time >= self.max_episode_steps
        tracked = {"success": rule.is_reached(*pair)}
        return state, Outcome(_observe(state), None, rule.compute_reward(*pair), *ends, tracked)

    def compute_reward(self, achieved: Array, desired: Array, info: Any = None) -> Array:
        return self._rule.compute_reward(achieved, desired)

    def compute_terminated(self, achieved: Array, desired: Array, info: Any = None) -> Array:
        return self._rule.compute_terminated(achieved, desired)


def _observe(state: State) -> Tree:
    facing = jnp.array([jnp.cos(state.heading), jnp.sin(state.heading)])
    return {"observation": facing, ACHIEVED: state.place, DESIRED: state.goal}
