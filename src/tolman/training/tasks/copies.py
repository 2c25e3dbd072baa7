"""The copies of an environment that a run trains and judges on, kept from disturbing each other."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import NamedTuple

from tolman.agents.complete import complete
from tolman.agents.traits import traits_of
from tolman.core.protocols import Agent, Learner
from tolman.core.random_streams import Stream
from tolman.core.settings import changed
from tolman.envs.independence import try_copies
from tolman.envs.source import EnvSource
from tolman.envs.spaces import require_same_spaces
from tolman.judging.judge import Judge, SimulatorJudge
from tolman.judging.players import find_rivals
from tolman.judging.runner import SIDE_BY_SIDE, Pooling, Runner
from tolman.runtime.errors import TolmanError, warn
from tolman.runtime.rules import accepts
from tolman.runtime.wrappers import NORMALISER
from tolman.training.settings.options import RunOptions
from tolman.training.settings.presets import resized
from tolman.training.tasks.task import Judging

_SHORTEST_PLAY, _LONGEST_PLAY = 4, 32
_STEPS_FOR_EACH = 200  # So that the trial's three plays cost at most 1.5% of all but tiny runs.


class JudgedCopies(NamedTuple):
    source: EnvSource
    pooling: Pooling
    trial_steps: int
    only_at_end: bool


def fit_copies(
    source: EnvSource, options: RunOptions, agent: Agent | Learner, is_new: bool
) -> tuple[EnvSource, RunOptions, Agent | Learner]:
    """The source with its findings, and the `workers` and `num_envs` that those allow."""
    num_envs, is_resizable = complete(agent).num_envs, traits_of(agent).is_resizable
    if (size := source.fixed_num_envs) is not None and size != num_envs:
        if not is_resizable:
            raise TolmanError(f"{source.name} is {size} environments. Set num_envs to that.")
        agent, num_envs = changed(agent, num_envs=size), size
    if source.cluster is not None and not options.workers:
        options = options.replace(workers=min(num_envs, source.cluster.cpus))
    is_first, is_evaluated = source.findings is None, options.is_evaluated
    if is_first and (num_envs > 1 or is_evaluated):
        source = _tried(source, options)
    texts = list(state_warnings(source, is_evaluated))
    if source.findings and source.findings.shares_simulator:
        if source.kind == "vector":
            outcome = "Make them in an AsyncVectorEnv, or give their factory."
        elif options.workers or (num_envs > 1 and not (is_new and is_resizable)):
            options = options.replace(workers=num_envs)
            outcome = (
                f"So each of its {num_envs} copies gets a process of its own. If they share a "
                "simulator outside the process too, set num_envs=1 and workers=0."
            )
        else:
            agent = agent if num_envs == 1 else resized(agent, 1)
            outcome = (
                "So this run uses one copy, and evaluates only at its end. To run several, each "
                "in a process of its own, set workers."
            )
        texts.append(f"{sharing_warning(source)} {outcome}")
    if is_first:
        for text in texts:
            warn(text)
    return source, options, agent


@contextmanager
def simulator_judging(training: EnvSource, options: RunOptions) -> Iterator[Judging]:
    """The judges of a task with one player."""
    rivals = find_rivals(options.against)
    for policy in filter(None, (rival.policy for rival in rivals.values())):
        require_same_spaces(policy.network.spaces, training.spaces, "against's policy")
    with judged_copies(training, options) as (source, pooling, steps, only_at_end):
        require_same_spaces(training.spaces, source.spaces, "the validation environment")

        def open_judge(stream: Stream, keeps_copies: bool) -> Judge:
            how = options.evaluation(stream)
            return SimulatorJudge(Runner(source, how, how.tracked, pooling.kept(keeps_copies)))

        yield Judging(open_judge, rivals, steps, only_at_end)


@contextmanager
def judged_copies(training: EnvSource, options: RunOptions) -> Iterator[JudgedCopies]:
    """The validation environment. Episodes are shared out only where that cannot change them."""
    with ExitStack() as stack:
        source, steps = training, training.findings.steps if training.findings else 0
        steps += training.probe_steps
        if options.has_own_eval_env:
            source = stack.enter_context(closing(options.eval_source(cluster=training.cluster)))
            source = stack.enter_context(closing(source.read_like(training.spaces)))
            source = source.with_offsets_of(training.offsets)
        workers = options.workers if source.supports_workers else 0
        if source.layer_types == training.layer_types:
            source = replace(source, findings=training.findings)
        elif workers:
            source = _tried(source, options)
            steps += source.findings.steps if source.findings else 0
        is_one_instance = training.is_only_instance and not options.has_own_eval_env
        if is_one_instance:
            warn(f"{training.name} is evaluated only at the end. Give a factory, or an eval_env.")
        is_one_simulator = bool(training.findings and training.findings.shares_simulator)
        only_at_end = is_one_instance or (is_one_simulator and not options.workers)
        is_stateless = source.findings is not None and not source.findings.carries_state
        size = SIDE_BY_SIDE if source.is_known_independent else workers if is_stateless else 1
        is_alone = only_at_end or source.is_only_instance
        pooling = Pooling(
            size=max(1, min(size, options.eval_episodes)),
            workers=workers,
            timeout=options.worker_timeout,
            is_reused=(is_stateless or source.is_known_independent) and not is_alone,
        )
        yield JudgedCopies(source, pooling, steps, only_at_end)


def _tried(source: EnvSource, options: RunOptions) -> EnvSource:
    length = min(max(options.steps // _STEPS_FOR_EACH, _SHORTEST_PLAY), _LONGEST_PLAY)
    timeout = options.worker_timeout if options.workers else None
    return replace(source, findings=try_copies(source, length, timeout))


def sharing_warning(source: EnvSource) -> str:
    return (
        f"Copies of {source.name} share one simulator: in a short trial, stepping one copy changed "
        "what another did."
    )


def state_warnings(source: EnvSource, is_evaluated: bool = True) -> Iterator[str]:
    """What outlives a reset, and cannot be carried to wherever the policy acts next."""
    if NORMALISER in source.transforming_wrappers:
        yield (
            f"{source.name} has a {NORMALISER} that the policy cannot apply, because a later "
            "wrapper changes the observation or it is inside an AsyncVectorEnv. So the policy "
            "cannot be deployed as it is. Remove it: Tolman normalises observations itself."
        )
    is_declared = accepts(source.attribute("get_state"), 0) and not is_evaluated
    if source.findings and source.findings.carries_state and not is_declared:
        yield (
            f"{source.name} or a wrapper keeps state across resets: once it has been played, the "
            "same seed gives a different episode. Every evaluation starts from a new copy, and a "
            "policy file holds none of that state. If it normalises observations, remove that, "
            "because the policy normalises them itself. If it picks a day or a level, draw that "
            "from self.np_random."
        )
