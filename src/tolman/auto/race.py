"""Several candidates train side by side, and the best of them becomes the run.

Each is a run of its own, on the race's clock, in a process of its own. The favourite has one lane
from start to end. The others take turns in the remaining lanes, in the *heats*, and the most
promising of them then keep those lanes. At the end all their policies play the same episodes.
"""

import math
import threading
import time
from collections.abc import Mapping, Sequence, Sized
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from tolman.core.metrics import TRAINING
from tolman.core.random_streams import Stream
from tolman.core.tracking import meanings
from tolman.experiment.executors.executor import Executor, open_executor
from tolman.experiment.executors.jobs import Job, Report
from tolman.judging.intervals import LEAST_EPISODES
from tolman.judging.judge import Judge
from tolman.judging.players import find_player
from tolman.judging.result import Evaluation, joined
from tolman.judging.runner import NeverEnds
from tolman.judging.score import Figures, Score
from tolman.remote.threads import cores
from tolman.runtime.errors import warn
from tolman.training.interrupts import deferred_signals, last_line, resume_advice, with_advice
from tolman.training.progress import Show, progress_display
from tolman.training.spec import RunSpec
from tolman.training.storage.folder import Folder, prepare_to_draw
from tolman.training.storage.race_record import Entry, RaceRecord
from tolman.training.stored import StoredRun
from tolman.training.terminal import say
from tolman.training.validation import choosing_figures

_HEATS_SHARE = 0.5
_STARTING_SECONDS, _SHORTEST_HEAT = 3.0, 9.0
"""What a candidate takes to start, roughly, and the least that a heat may take with that."""
_JUDGING_SHARE, _MOST_EPISODES = 0.025, 1000
"""For each of the two times that the candidates are compared."""
_LATE_SHARE = 0.08
"""Of the time, for the play-off and the verdict of a dropped candidate that wins after all."""


def new_record(labels: Sequence[str], seconds: float) -> RaceRecord:
    """It has as many of the candidates as the time allows."""
    lanes = min(len(labels), max(2, cores()))
    heats = max(1, int(_HEATS_SHARE * seconds / _SHORTEST_HEAT))
    entries = [Entry(candidate=label) for label in labels[: 1 + heats * (lanes - 1)]]
    return RaceRecord(entries=entries, lanes=lanes)


class Race:
    """`spec` is the favourite's. `given` has each candidate's Python objects."""

    def __init__(
        self,
        folder: Folder,
        record: RaceRecord,
        spec: RunSpec,
        given: Sequence[Mapping[str, Any]],
        began: float,
    ) -> None:
        assert spec.options.time is not None
        self.record, self._folder, self._spec, self._given = record, folder, spec, given
        self._options, self._total, self._began = spec.options, spec.options.time, began
        self._errors: dict[int, Exception] = {}
        self._rows: dict[int, Mapping[str, Any]] = {}
        self._lock = threading.RLock()
        self._signals: Sized = ()
        self._show: Show = lambda _: None

    def run(self, progress: bool) -> None:
        """Go on from wherever the record says, until the race is over or a signal stops it."""
        prepare_to_draw()
        with deferred_signals() as self._signals:
            if self.record.winner is None:
                with (
                    self._spec.task.judging(self._options.replace(against=None)) as judging,
                    closing(judging.open(Stream.RACE, False)) as judge,
                    progress_display(0, self._options.steps, self._total, progress) as self._show,
                    open_executor(self.record.lanes, None, self.record.lanes) as executor,
                ):
                    self._run_candidates(executor, judge)
            if self.record.winner is None:
                say(f"Stopped. Resume with: {self._folder.resume_command}")
                return
            self._crown(self.record.winner, progress)

    def _run_candidates(self, executor: Executor, judge: Judge) -> None:
        favourite, lanes = executor.submit(self._train, executor, 0), self.record.lanes - 1
        if len(self._challengers) > lanes:
            executor.map(lambda at: self._heat(executor, at), self._challengers)
            if not self._signals:
                self._drop_all_but(lanes, judge)
        kept = [at for at in self._challengers if at not in self._errors]
        executor.map(lambda at: self._train(executor, at), kept)
        favourite.result()
        if self._signals:
            return
        entries = self.record.entries
        field = [at for at, x in enumerate(entries) if x.has_run and not x.error]
        if not (order := self._best_first(self._play(field, judge), field)):
            first = next(iter(self._errors.values()))
            command, could_drop = self._folder.resume_command, self._spec.could_drop_episodes
            raise with_advice(first, resume_advice(first, command, could_drop))
        if entries[order[0]].dropped_at is not None:
            self._began = time.perf_counter() - (1 - _LATE_SHARE) * self._total
            self._train(executor, order[0])
        if not self._signals:
            self._write(winner=order[0])

    @property
    def _challengers(self) -> list[int]:
        """Those that have not been dropped."""
        return [at for at, x in enumerate(self.record.entries) if at and x.dropped_at is None]

    def _heat(self, executor: Executor, at: int) -> None:
        """It gets its part of what is left for the heats. If that is nothing, it never starts."""
        waiting = len([x for x in self._challengers if x >= at])
        left, lanes = _HEATS_SHARE * self._total - self._seconds, self.record.lanes - 1
        has_rival = any(x.has_run and not x.error for x in self.record.entries[1:])
        if not self.record.entries[at].has_run and (left > _STARTING_SECONDS or not has_rival):
            seconds = max(left / math.ceil(waiting / lanes), _SHORTEST_HEAT) - _STARTING_SECONDS
            self._train(executor, at, seconds)

    def _train(self, executor: Executor, at: int, seconds: float = math.inf) -> None:
        """To the end or, in a heat, for so many `seconds` after its first iteration."""
        entry, folder = self.record.entries[at], self._folder.for_candidate(at)
        started, end, texts = time.perf_counter(), math.inf, dict.fromkeys(entry.warnings)

        def monitor(report: Report) -> bool:
            nonlocal end
            if report.row["iteration"]:
                end = min(end, time.perf_counter() + seconds)
            with self._lock:
                self._rows[at] = report.row
                steps = sum(x["steps"] for x in self._rows.values())
                shown = self._rows[min(self._rows)]
                self._show({**shown, "steps": steps, "seconds": self._seconds})
            return not self._signals and time.perf_counter() < end

        if self._signals:
            return
        self._write_entries([at], error=None)
        job = Job.of(StoredRun.at(folder.path, self._given[at]), self._spec.registrations)
        job = replace(job, concludes=seconds == math.inf, began=self._began)
        try:
            executor.train(job, monitor, texts.setdefault)
        except Exception as error:
            self._fail(at, error)
        self._write_entries(
            [at],
            steps=folder.metrics.last_row().get("steps", 0),
            seconds=round(entry.seconds + time.perf_counter() - started, 1),
            has_run=entry.has_run or not (self._signals or at in self._errors),
            warnings=[*texts],
        )

    def _drop_all_but(self, count: int, judge: Judge) -> None:
        """A learner that starts slowly is credited with as much again as it has lately gained."""
        entries, promised = self.record.entries, {}
        challengers = [
            at for at in self._challengers if entries[at].has_run and not entries[at].error
        ]
        name, sign = self._options.score.key, self._options.score.sign
        for at, figures in self._play(challengers, judge).items():
            rows = self._folder.for_candidate(at).metrics.rows()
            curve = [x[key] for x in rows if (key := TRAINING.name(name)) in x]
            gain = max(0, sign * (curve[-1] - curve[2 * len(curve) // 3])) if curve else 0
            promised[at] = {**figures, name: figures[name] + sign * gain}
        with self._lock:
            kept, now = self._best_first(promised, challengers)[:count], round(self._seconds, 1)
            dropped = [at for at in self._challengers if at not in kept]
            if kept:  # If they have all failed, a resume tries them again.
                self._write_entries(dropped, dropped_at=now)

    def _play(self, candidates: list[int], judge: Judge) -> dict[int, Figures]:
        """Their policies' figures on the same episodes.

        A policy whose episode never ends has figures only if it has out-earned all the others.
        """
        players = {at: find_player(self._folder.for_candidate(at).path) for at in candidates}
        parts: dict[int, list[Evaluation]] = {at: [] for at in players}
        options, earned = self._options, dict[int, float]()
        most = options.eval_episodes if options.scenarios else _MOST_EPISODES
        began, played, count = time.perf_counter(), 0, most if options.scenarios else 1
        while count > 0 and parts:
            for at in [*parts]:
                try:
                    parts[at].append(judge.play(players[at], count, first=played))
                except Exception as error:
                    del parts[at]
                    if isinstance(error, NeverEnds):
                        earned[at] = error.earned
                    else:
                        self._fail(at, error)
            played += count
            affordable = played * _JUDGING_SHARE * self._total / (time.perf_counter() - began)
            count = int(min(most, max(affordable, LEAST_EPISODES), 8 * played)) - played
        found = {at: choosing_figures(joined(x), options) for at, x in parts.items()}
        for at, figures in found.items():
            if np.isfinite(scores := options.score.of(figures)).any():
                self._write_entries([at], score=float(np.nanmean(scores)))
        best = max([0.0, *(float(np.nanmean(x["return"])) for x in found.values())])
        endless = {at: {"return": np.array([x])} for at, x in earned.items() if x > best}
        return {**endless} if endless and options.score == Score() else found

    def _best_first(self, figures: Mapping[int, Figures], candidates: list[int]) -> list[int]:
        """An earlier candidate wins a tie. Those that have failed are left out."""
        played = sorted(figures, reverse=True)
        order = self._options.score.order([figures[at] for at in played]) if played else []
        others = [at for at in candidates if at not in figures and at not in self._errors]
        return [played[x] for x in order] + others

    def _fail(self, at: int, error: Exception) -> None:
        self._errors[at] = error
        self._write_entries([at], error=last_line(error))

    def _crown(self, winner: int, progress: bool) -> None:
        folder, entries = self._folder, self.record.entries
        folder.adopt(folder.for_candidate(winner))
        for at in range(len(entries)):  # They would fill a disk, and no loser is taken further.
            folder.for_candidate(at).delete_checkpoints()
        folder.save_curve(meanings(self._options.track))
        self._write(is_over=True)
        for failed in (x for x in entries if x.error):
            warn(f"The candidate {failed.candidate!r} failed, and is out: {failed.error}")
        for text in entries[winner].warnings:
            warn(text)
        if progress:
            say(leaderboard_in_words(self.record, self._options.score.key))
            if (conclusion := folder.load_conclusion()) and conclusion.sentence:
                say(conclusion.sentence)

    @property
    def _seconds(self) -> float:
        return time.perf_counter() - self._began

    def _write_entries(self, places: list[int], **changes: object) -> None:
        with self._lock:
            entries = enumerate(self.record.entries)
            self._write(entries=[x.replace(**changes) if at in places else x for at, x in entries])

    def _write(self, **changes: object) -> None:
        with self._lock:
            self.record = self.record.replace(**changes, seconds=round(self._seconds, 1))
            self._folder.save_race(self.record)


def leaderboard_in_words(record: RaceRecord, figure: str) -> str:
    lines = [f"The candidates, with their mean {figure} on the same episodes:"]
    for place, entry in enumerate(record.leaderboard):
        score = "no score" if entry.score is None else f"{entry.score:.5g}"
        fate = "ran to the end"
        if not place or entry.error:
            fate = "failed" if place else "won"
        elif not entry.has_run:
            fate = "had no time to start"
        elif entry.dropped_at is not None:
            fate = f"was dropped after {entry.dropped_at:.0f} s"
        effort = f" ({entry.steps:,} steps in {entry.seconds:.0f} s)"
        lines.append(f"  {score:>11}  {entry.candidate} {fate}{effort if entry.steps else ''}.")
    return "\n".join(lines)
