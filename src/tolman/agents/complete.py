"""Any agent or learner in one complete form, so that no other code asks what an agent can do."""

import difflib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tolman.agents.lagrangian import Lagrangian
from tolman.agents.off_policy.replay_agent import ReplayAgent
from tolman.agents.off_policy.settings import ReplaySettings
from tolman.agents.on_policy.base import OnPolicy
from tolman.core.limits import Limit
from tolman.core.protocols import Agent, Key, Learner, Metrics
from tolman.core.records import END, Clock, Rollout
from tolman.core.schedules import Schedule
from tolman.core.settings import field_names
from tolman.core.synonyms import SYNONYMS
from tolman.nets.torsos import Torso
from tolman.ops.precision import in_32_bits
from tolman.runtime.errors import TolmanError, warn
from tolman.runtime.policy import Policy
from tolman.runtime.spaces import Spaces
from tolman.runtime.trees import Tree

Learn = Callable[[Tree, Rollout, Key, Clock], tuple[Tree, Metrics]]
Stage = Callable[[Tree, Tree, Key, Clock], tuple[Tree, Tree, Metrics]]
"""From (state, data, key, clock) to (state, data, metrics). The first one's data is the rollout."""

_PROBES_WITH_REPLAY = Schedule(0.2, 0.8)
"""A replay learns from these episodes too, so there can be many."""


@dataclass(frozen=True)
class CompleteAgent:
    num_envs: int
    rollout_steps: int
    init: Callable[[Key, Spaces], Tree]
    policy: Callable[[Tree, Clock], Policy]
    learn: Learn
    stages: tuple[Stage, ...]
    """`learn` in parts. The host loop compiles them one at a time, which takes less memory."""
    deferred_stage: Stage | None
    """A last part that changes no policy and has no metrics, so it can run beside collection."""
    deployed: Callable[[Tree, Clock], Policy]
    """The policy to evaluate and export."""
    estimates: Callable[[Tree], Tree]
    """The part of the state that `start_from` takes from a run, beside the policy."""
    needs_goals: bool
    torso: Torso | str | None
    remember: Callable[[Tree, Rollout], Tree] | None = None
    """Put a rollout in the replay, if there is one, and make no update."""
    replay: ReplayAgent | None = None
    """What keeps a learner's replay. Recorded episodes go in through it."""
    early_stage: Stage | None = None
    """A part that needs no rollout, so it can run while one is collected. It only reads the state,
    and gives a new one with `None` for whatever it has not changed."""
    gamma: float = 0.99


def complete(agent: Agent | Learner, limits: Mapping[str, Limit] | None = None) -> CompleteAgent:
    """The complete form of `agent`, which computes in 32 bits whatever JAX's own setting is.

    A learner's replay keeps the `limits`. Any other agent must be wrapped for them.
    """
    whole = _with_optional_parts(agent, limits or {})
    return replace(
        whole, init=in_32_bits(whole.init), policy=in_32_bits(whole.policy),
        learn=in_32_bits(whole.learn), stages=tuple(map(in_32_bits, whole.stages)),
        deferred_stage=whole.deferred_stage and in_32_bits(whole.deferred_stage),
        early_stage=whole.early_stage and in_32_bits(whole.early_stage),
        deployed=in_32_bits(whole.deployed), remember=whole.remember and in_32_bits(whole.remember),
    )  # fmt: skip


def _with_optional_parts(agent: Agent | Learner, limits: Mapping[str, Limit]) -> CompleteAgent:
    """This is the only place that looks for an agent's optional methods and attributes."""
    if isinstance(agent, type) or not isinstance(agent, (Agent, Learner)):
        raise TolmanError(
            f"{agent!r:.60} is not an agent. Give a name such as 'ppo', or an object such as "
            "tolman.PPO(). An agent of your own needs init and policy methods, and either update, "
            "or learn with num_envs and rollout_steps."
        )
    deployed, estimates = getattr(agent, "deployed", None), getattr(agent, "estimates", _nothing)
    needs_goals = getattr(agent, "hindsight", None) is not None
    torso = getattr(agent, "torso", None)
    if isinstance(agent, Learner):
        return _with_replay(agent, deployed, estimates, torso, limits)
    stages, deferred = _stages(agent)
    return CompleteAgent(
        agent.num_envs, agent.rollout_steps, agent.init, agent.policy, agent.learn, stages,
        deferred, (lambda state, _: deployed(state)) if deployed else agent.policy, estimates,
        needs_goals, torso, gamma=getattr(agent, "gamma", CompleteAgent.gamma),
    )  # fmt: skip


def _stages(agent: Agent) -> tuple[tuple[Stage, ...], Stage | None]:
    if isinstance(agent, OnPolicy) and type(agent).learn is OnPolicy.learn:
        return (agent.prepare, agent.train_actor), agent.train_critic
    return (partial(_as_stage, agent.learn),), None


def _with_replay(
    learner: Learner, own_deployed: Callable[[Tree], Policy] | None,
    own_estimates: Callable[[Tree], Tree], torso: Torso | str | None, limits: Mapping[str, Limit],
) -> CompleteAgent:  # fmt: skip
    names = [name for name in ReplaySettings.model_fields if hasattr(learner, name)]
    _warn_of_unheard(learner, names)
    settings = ReplaySettings(**{x: getattr(learner, x) for x in names})
    lagrangian = Lagrangian(limits, settings.gamma, _PROBES_WITH_REPLAY) if limits else None
    agent = ReplayAgent(learner, settings, lagrangian)

    def deployed(state: Tree, _: Clock) -> Policy:
        if own_deployed is not None:
            return agent.normalised(own_deployed(state.learner), state)
        return agent.normalised(_least_exploring(learner.policy(state.learner, END)), state)

    def estimates(state: Tree) -> Tree:
        return own_estimates(state.learner), state.replay.returns.moments

    def learn_ahead(state: Tree, _: None, key: Key, clock: Clock) -> tuple[Tree, None, Metrics]:
        state, metrics = agent.learn_ahead(state, key, clock)
        return state._replace(replay=None), None, metrics

    def catch_up(state: Tree, rollout: Rollout, _: Key, clock: Clock) -> tuple[Tree, None, Metrics]:
        state, metrics = agent.catch_up(state, rollout, clock)
        return state, None, metrics

    stage, early = (
        (catch_up, learn_ahead) if settings.overlap else (partial(_as_stage, agent.learn), None)
    )
    return CompleteAgent(
        settings.num_envs, settings.rollout_steps, agent.init, agent.policy, agent.learn, (stage,),
        None, deployed, estimates, settings.hindsight is not None, torso, agent.remember, agent,
        early, settings.gamma,
    )  # fmt: skip


def _warn_of_unheard(learner: Learner, heard: list[str]) -> None:
    """A learner's settings and methods are found by name, so a slip would go unnoticed."""
    kind, lacking = type(learner).__name__, set(ReplaySettings.model_fields) - set(heard)
    if isinstance(learner, Agent):
        warn(f"{kind} has both update and learn. Tolman calls only update: rename one of the two.")
    own = field_names(learner) or [x for x in dir(learner) if not x.startswith("_")]
    for name in (x for x in own if x not in heard):
        near = [*SYNONYMS.get(name, ()), *difflib.get_close_matches(name, lacking, cutoff=0.85)]
        if meant := next((x for x in near if x in lacking), None):
            warn(
                f"{kind} has the setting {name!r}, which the replay does not read. If you meant "
                f"{meant!r}, rename it. Until then, the replay uses the default value of that "
                "setting."
            )


def _least_exploring(policy: Policy) -> Policy:
    """Where each environment has its own amount of exploration, the lowest is deployed."""
    if "exploration" not in policy.params:
        return policy
    return policy.with_params(exploration=np.min(policy.params["exploration"]))


def _as_stage(
    learn: Learn, state: Tree, rollout: Rollout, key: Key, clock: Clock
) -> tuple[Tree, None, Metrics]:
    state, metrics = learn(state, rollout, key, clock)
    return state, None, metrics


def _nothing(state: Tree) -> None:
    return None
