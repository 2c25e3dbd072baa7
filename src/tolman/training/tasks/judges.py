"""The copies of an environment that a run is judged on, and the judges of a single player."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import NamedTuple

from tolman.core.random_streams import Stream
from tolman.envs.source import EnvSource
from tolman.envs.spaces import require_same_spaces
from tolman.judging.judge import Judge, SimulatorJudge
from tolman.judging.players import find_rivals
from tolman.judging.runner import SIDE_BY_SIDE, Pooling, Runner
from tolman.runtime.errors import warn
from tolman.training.settings.options import RunOptions
from tolman.training.tasks.copies import tried
from tolman.training.tasks.task import Judging


class JudgedCopies(NamedTuple):
    source: EnvSource
    pooling: Pooling
    trial_steps: int
    only_at_end: bool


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
        workers = options.given_workers if source.supports_workers else 0
        if source.layer_types == training.layer_types:
            source = replace(source, findings=training.findings)
        elif workers:
            source = tried(source, options)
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
