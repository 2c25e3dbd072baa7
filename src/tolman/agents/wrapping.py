"""An agent that learns from each rollout only after something else has changed its rewards."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tolman.agents.complete import CompleteAgent, Stage
from tolman.agents.lagrangian import Lagrangian
from tolman.core.limits import Limit
from tolman.core.protocols import Key, Metrics
from tolman.core.records import START, Clock, Rollout
from tolman.ops.precision import in_32_bits
from tolman.runtime.policy import Policy
from tolman.runtime.spaces import Spaces
from tolman.runtime.trees import Tree

Reshape = Callable[[Tree, Policy, Rollout, Key, Clock], tuple[Tree, Rollout, Metrics]]
"""From its own state, the policy that collected and a rollout, to the rollout to learn from."""

_PROBE_SHARE = 0.25


class State(NamedTuple):
    wrapped: Tree
    """The agent's own state."""
    shaping: Tree


def reshaping(
    agent: CompleteAgent, init: Callable[[Key, Policy], Tree], reshape: Reshape
) -> CompleteAgent:
    """`agent`, with a `State` around its own."""

    def first_state(key: Key, spaces: Spaces) -> State:
        return State(own := agent.init(key, spaces), init(key, agent.policy(own, START)))

    def first(state: State, steps: Rollout, key: Key, clock: Clock) -> tuple[State, Tree, Metrics]:
        policy = agent.policy(state.wrapped, clock)
        shaping, steps, metrics = reshape(state.shaping, policy, steps, key, clock)
        return state._replace(shaping=shaping), steps, metrics

    def learn(state: State, rollout: Rollout, key: Key, clock: Clock) -> tuple[State, Metrics]:
        state, rollout, report = first(state, rollout, key, clock)
        own, metrics = agent.learn(state.wrapped, rollout, key, clock)
        return state._replace(wrapped=own), report | metrics

    return replace(
        agent, init=in_32_bits(first_state), learn=in_32_bits(learn),
        stages=(in_32_bits(first), *(partial(_wrapped, stage) for stage in agent.stages)),
        deferred_stage=agent.deferred_stage and partial(_wrapped, agent.deferred_stage),
        policy=lambda state, clock: agent.policy(state.wrapped, clock),
        deployed=lambda state, clock: agent.deployed(state.wrapped, clock),
        estimates=lambda state: agent.estimates(state.wrapped),
    )  # fmt: skip


def keeping_limits(agent: CompleteAgent, limits: Mapping[str, Limit]) -> CompleteAgent:
    """For an agent that has no replay. One that has prices its costs as it reads them."""
    lagrangian = Lagrangian(limits, agent.gamma, _PROBE_SHARE)
    init = partial(lagrangian.init, num_envs=agent.num_envs)

    def policy(state: State, clock: Clock) -> Policy:
        return lagrangian.policy(state.shaping, agent.policy(state.wrapped, clock), clock)

    return replace(reshaping(agent, init, lagrangian.price_rollout), policy=policy)


def _wrapped(
    stage: Stage, state: State, data: Tree, key: Key, clock: Clock
) -> tuple[State, Tree, Metrics]:
    own, data, metrics = stage(state.wrapped, data, key, clock)
    return state._replace(wrapped=own), data, metrics
