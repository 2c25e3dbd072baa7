"""Any agent, as it learns from rewards after it has cloned a rule.

A new critic is wrong, and an actor that follows it at once forgets the rule. So:

1. At first the clone is still what the run deploys, while the critic learns what it is worth.
2. The agent's losses are anchored to the clone, by a weight that falls as steps add evidence.
3. The run deploys a running average of the weights, which leaves out the noise of single updates.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import optax

from tolman.agents.complete import CompleteAgent, Stage
from tolman.core.protocols import Key, Metrics
from tolman.core.records import START, Anchor, Clock, Rollout
from tolman.runtime.arrays import Array
from tolman.runtime.errors import TolmanError
from tolman.runtime.model.network import Network
from tolman.runtime.policy import Policy
from tolman.runtime.spaces import Spaces
from tolman.runtime.trees import Tree

PREPARATION = 1.5
"""The critic is prepared until the run has this many times the steps that cloning ended at."""
_FIRST_WEIGHT, _FADING = 0.3, 2.0
_AVERAGED = 1 / 6
"""The average reaches back by this share of the steps that cloning ended at."""
_QUICKEST_AVERAGE = 0.25


class State(NamedTuple):
    anchored: Tree
    """The agent's own state."""
    clone: Policy
    average: Tree
    """Of the policy's weights."""
    start: Array
    """The run's steps when cloning ended."""


def handing_over(agent: CompleteAgent) -> CompleteAgent:
    """`agent`, with a `State` around its own."""
    *earlier, last = (partial(_anchored, stage) for stage in agent.stages)

    def init(key: Key, spaces: Spaces) -> State:
        return first_state(agent, agent.init(key, spaces), 0)

    def averaging(state: State, data: Tree, key: Key, clock: Clock) -> tuple[State, Tree, Metrics]:
        state, data, metrics = last(state, data, key, clock)
        return (
            _averaged(agent, state, clock),
            data,
            metrics | {"anchor": _anchor(state, clock).weight},
        )

    def learn(state: State, rollout: Rollout, key: Key, clock: Clock) -> tuple[State, Metrics]:
        anchor = _anchor(state, clock)
        own, metrics = agent.learn(state.anchored, rollout, key, clock._replace(anchor=anchor))
        state = _averaged(agent, state._replace(anchored=own), clock)
        return state, metrics | {"anchor": anchor.weight}

    def deployed(state: State, clock: Clock) -> Policy:
        latest = agent.deployed(state.anchored, clock)
        if clock.steps <= PREPARATION * float(state.start):
            return latest.with_params(
                **{x: state.clone.params[x] for x in ("weights", "normaliser")}
            )
        return latest.with_params(weights=state.average)

    return replace(
        agent, init=init, learn=learn, stages=(*earlier, averaging), deployed=deployed,
        policy=lambda state, clock: agent.policy(state.anchored, clock),
        deferred_stage=agent.deferred_stage and partial(_anchored, agent.deferred_stage),
        early_stage=agent.early_stage and partial(_anchored, agent.early_stage),
        estimates=lambda state: agent.estimates(state.anchored),
    )  # fmt: skip


def first_state(agent: CompleteAgent, own: Tree, steps: int) -> State:
    """The state around an agent's `own`, whose policy is the clone."""
    clone = require_one_network(agent.deployed(own, START))
    return State(own, clone, clone.params["weights"], np.float32(steps))


def require_one_network(policy: Policy) -> Policy:
    if not isinstance(policy.network, Network):
        raise TolmanError(
            "A rule gives actions, but HIRO's high level would need subgoals to imitate. Start "
            "sac or td3 from the rule, or leave start_from out."
        )
    return policy


def _anchor(state: State, clock: Clock) -> Anchor:
    lateness = jnp.maximum(clock.steps, 1) / jnp.maximum(PREPARATION * state.start, 1)
    return Anchor(state.clone, _FIRST_WEIGHT * lateness**-_FADING, lateness < 1)


def _anchored(
    stage: Stage, state: State, data: Tree, key: Key, clock: Clock
) -> tuple[State, Tree, Metrics]:
    clock = clock._replace(anchor=_anchor(state, clock))
    own, data, metrics = stage(state.anchored, data, key, clock)
    return state._replace(anchored=own), data, metrics


def _averaged(agent: CompleteAgent, state: State, clock: Clock) -> State:
    weights = agent.policy(state.anchored, clock).params["weights"]
    share = agent.num_envs * agent.rollout_steps / jnp.maximum(_AVERAGED * state.start, 1)
    rate = jnp.minimum(share, _QUICKEST_AVERAGE)
    return state._replace(average=optax.incremental_update(weights, state.average, rate))
