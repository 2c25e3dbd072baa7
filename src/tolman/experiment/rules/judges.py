"""Judges for the candidates of a search: one in this process, and one on each other core."""

import time
import traceback
import warnings
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from gymnasium.envs.registration import EnvSpec

from tolman.envs import registry
from tolman.envs.copies import Findings
from tolman.envs.recipe import Recipe
from tolman.envs.source import EnvSource
from tolman.experiment.rules.constants import Candidate
from tolman.judging.judge import SimulatorJudge
from tolman.judging.options import EvaluationOptions
from tolman.judging.result import Evaluation
from tolman.judging.runner import NeverEnds, Pooling, Runner
from tolman.remote.host import ProcessEnded
from tolman.remote.process import Process, serialise
from tolman.remote.threads import thread_variables
from tolman.runtime.errors import SpaceError, TolmanError, TolmanWarning
from tolman.runtime.rules import Rule
from tolman.runtime.trees import Tree

RuleMaker = Callable[[Candidate], Callable[..., Tree]]

_SECONDS_ALONE = 0.5
"""A search that is shorter would end before its workers were ready."""
_POLL_SECONDS, _CLOSING_SECONDS = 0.001, 1.0


class Match(NamedTuple):
    """Some episodes for one candidate to play."""

    candidate: Candidate
    first: int
    episodes: int


Result = Evaluation | str
"""The episodes of a match, or the error that ended it."""


class CandidateJudge:
    def __init__(self, make: RuleMaker, source: EnvSource, options: EvaluationOptions) -> None:
        findings = source.findings
        self.is_stateless = source.is_known_independent or not (
            findings is None or findings.carries_state
        )
        """Whether an episode is the same whatever its copy of the environment played before."""
        runner = Runner(source, options, options.tracked, Pooling(is_reused=self.is_stateless))
        self._make, self._judge = make, SimulatorJudge(runner)

    def play(self, match: Match) -> Evaluation:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", TolmanWarning)  # The verdict gives them, once.
            rule = Rule(self._make(match.candidate))
            return self._judge.play(rule, match.episodes, first=match.first)

    def attempt(self, match: Match) -> Result:
        """As `play`, but it raises only an error that other constants could not cure."""
        try:
            return self.play(match)
        except (SpaceError, NeverEnds) as error:
            problem = str(error)
        except TolmanError:
            raise
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            problem = f"{error!r}, in line {place.lineno} of {place.filename}."
        self.close()  # The environment may be in any state.
        return problem

    def close(self) -> None:
        self._judge.close()


class Judges:
    """They share out the matches, and a result does not depend on which of them played it.

    This process plays too. It does not wait for a worker that is starting, and it takes over from
    one that cannot load the rule or the environment.
    """

    def __init__(
        self, make: RuleMaker, source: EnvSource, options: EvaluationOptions, processes: int
    ) -> None:
        self.own = CandidateJudge(make, source, options)
        self._workers: list[_RemoteJudge] = []
        self._unstarted, self._start_at = 0, time.monotonic() + _SECONDS_ALONE
        if processes > 1 and source.supports_workers:
            sent = source.registrations, source.recipe, source.findings
            with suppress(TolmanError):
                self._factory = serialise(partial(_judge_in_worker, make, options, *sent))
                self._unstarted = processes - 1

    def play(self, matches: Sequence[Match], deadline: float) -> list[Result]:
        """The results of the first matches: one at least, and all that begin by the `deadline`."""
        waiting, results = deque(enumerate(matches)), dict[int, Result]()
        while waiting or any(x.matches for x in self._workers):
            self._start_workers()
            for worker in list(self._workers):
                self._collect(worker, results)
                # A second match keeps it busy while this process plays, unless few are left.
                most = 2 if len(waiting) > 2 * len(self._workers) else 1
                while worker.is_ready and len(worker.matches) < most and waiting:
                    worker.send(*waiting.popleft())
            if waiting:
                number, match = waiting.popleft()
                results[number] = self.own.attempt(match)
            else:
                time.sleep(_POLL_SECONDS)
            if time.monotonic() > deadline:
                waiting.clear()
        return [results[number] for number in range(len(results))]

    def close(self) -> None:
        idle = [x for x in self._workers if x.is_ready and not x.matches]
        for worker in idle:
            worker.process.send("close")
        for worker in self._workers:
            worker.process.end(_CLOSING_SECONDS if worker in idle else 0)
        self._workers.clear()
        self.own.close()

    def _start_workers(self) -> None:
        while self._unstarted and time.monotonic() > self._start_at:
            self._workers.append(_RemoteJudge(self._factory))
            self._unstarted -= 1

    def _collect(self, worker: "_RemoteJudge", results: dict[int, Result]) -> None:
        try:
            if worker.collect(results):
                return
        except ProcessEnded as how:
            if worker.matches:
                results[worker.matches.popleft()[0]] = f"Its process {how}."
                self._unstarted += 1
        worker.process.end()
        self._workers.remove(worker)
        for number, match in worker.matches:
            results[number] = self.own.attempt(match)


class _RemoteJudge:
    def __init__(self, factory: bytes) -> None:
        self.process = Process(thread_variables(1))
        self.process.send("open", factory)
        self.is_ready = False
        self.matches: deque[tuple[int, Match]] = deque()
        """Those that it has been sent and has not answered, with their numbers."""

    def send(self, number: int, match: Match) -> None:
        self.matches.append((number, match))
        self.process.send("attempt", match)

    def collect(self, results: dict[int, Result]) -> bool:
        """Add the replies that have come to `results`, and say whether all went well."""
        with suppress(TimeoutError):
            while self.matches or not self.is_ready:
                succeeded, reply = self.process.receive(0)
                if not succeeded:
                    return False
                if self.is_ready:
                    results[self.matches.popleft()[0]] = reply
                self.is_ready = True
        return True


def _judge_in_worker(
    make: RuleMaker,
    options: EvaluationOptions,
    registrations: list[EnvSpec],
    recipe: Recipe,
    findings: Findings | None,
) -> CandidateJudge:
    registry.register(registrations)
    return CandidateJudge(make, replace(EnvSource.probe(recipe), findings=findings), options)
