"""The shapes that agents, learners, baselines and environments must have."""

import math
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias, runtime_checkable

from tolman.core.records import BaselineState, Clock, Outcome, Rollout, Window
from tolman.runtime.arrays import Array
from tolman.runtime.layers import Product
from tolman.runtime.policy import Policy
from tolman.runtime.spaces import Spaces
from tolman.runtime.trees import Tree

Key: TypeAlias = Any
"""A JAX random key."""

Metrics: TypeAlias = dict[str, Array]

UNMEASURED = -math.inf
"""A metric that has no value in this iteration, and is left out."""

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
"""The keys of a goal environment's observation."""

Stage: TypeAlias = Callable[[Any, Any, Key, Clock], tuple[Any, Any, Metrics]]
"""From (state, data, key, clock) to (state, data, metrics). The first one's data is the rollout.

A built-in agent's `learn_in_stages` together are its `learn`. The last changes no policy and
reports nothing. The host loop compiles them one at a time, in less memory, and runs the last beside
the next collection.
"""


@runtime_checkable
class Agent(Protocol):
    """Frozen settings, with pure functions over one state pytree. It never steps an environment.

    It may also have `deployed(state)`: the policy to evaluate and export, where that explores
    otherwise than the one that collects. And `estimates(state)`: the part of its state that values
    actions or states, which `start_from` takes from a run along with the policy.
    """

    @property
    def num_envs(self) -> int: ...

    @property
    def rollout_steps(self) -> int: ...

    def init(self, key: Key, spaces: Spaces) -> Tree:
        """The first state. This is not traced, so it may use NumPy."""

    def policy(self, state: Any, clock: Clock) -> Policy:
        """The policy that collects the next rollout."""

    def learn(self, state: Any, rollout: Rollout, key: Key, clock: Clock) -> tuple[Any, Metrics]:
        """The state after learning from `rollout`, and scalars to report."""


@runtime_checkable
class Learner(Protocol):
    """An off-policy algorithm: frozen settings, and one update from replayed steps.

    Tolman adds the replay, the normalisers, the warm-up and the update ratio, and reads their
    settings (`replay_size`, `batch_size`, `gamma` and so on) from any attributes of those names.
    """

    def init(self, key: Key, spaces: Spaces) -> Tree:
        """The first state. This is not traced, so it may use NumPy."""

    def policy(self, state: Any, clock: Clock) -> Policy:
        """The policy that collects the next rollout."""

    def update(
        self, state: Any, window: Window, key: Key, clock: Clock
    ) -> tuple[Any, Array, Metrics]:
        """The state after one gradient step, each step's `[M]` error, and scalars to report."""


class GoalTask(Protocol):
    def reward_and_termination(self, achieved: Array, desired: Array) -> tuple[Array, Array]:
        """The reward for `[M, ...]` stored goals, and whether they end an episode. It traces."""


@runtime_checkable
class Baseline(Protocol):
    """The value that an on-policy agent subtracts from returns.

    It reads `[B, F]` features from the policy's trunk. It may also have a method
    `distribution(state, features, product)`, giving the `Distribution` of `[B, 1]` returns that it
    predicts. ACKTR needs one in order to train any `weights`.
    """

    def init(self, key: Key, size: int) -> BaselineState:
        """The first state, for `size` features."""

    def value(self, state: BaselineState, features: Array, product: Product) -> Array:
        """`[B]` values. Pass `product` on to `tolman.runtime.dense`, so that K-FAC sees inside."""

    def fit(
        self, state: BaselineState, features: Array, targets: Array, valid: Array
    ) -> BaselineState:
        """Whatever is fitted in closed form, once an iteration, from the rows that are `valid`."""


class JaxEnv(Protocol):
    """One environment as pure functions. Its spaces are Gymnasium's; its mask may be `None`.

    It may also have `reset_for_evaluation(key)`, which then begins evaluation episodes.
    """

    observation_space: Any
    action_space: Any

    def reset(self, key: Key) -> tuple[Any, Tree, Array | None]:
        """The state, observation and mask at the start of an episode."""

    def step(self, state: Any, action: Tree, key: Key) -> tuple[Any, Outcome]:
        """The next state and what happened. It never resets."""
