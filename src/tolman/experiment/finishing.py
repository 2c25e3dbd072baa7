"""Seeing several runs to their ends, under one line of progress. One's fault spares the rest."""

import sys
import threading
import time
from collections.abc import Mapping, Sequence, Sized
from contextlib import ExitStack
from statistics import fmean

from tolman.envs.source import EnvSource
from tolman.experiment.executors.executor import executor_for
from tolman.experiment.executors.jobs import Job, Report
from tolman.remote.cluster import Cluster
from tolman.runtime.errors import TolmanError, warn
from tolman.training.callback import Callback
from tolman.training.display import SHOWN, Show, display
from tolman.training.launch import resumed
from tolman.training.loops.lanes import rounds_together
from tolman.training.run import Run
from tolman.training.setup.config import write_config
from tolman.training.setup.design import Design
from tolman.training.signals import deferred_signals
from tolman.training.storage.folder import Folder, Row
from tolman.training.supervision import advised


def is_one_program(source: EnvSource, cluster: Cluster | None) -> bool:
    return source.kind == "jax" and cluster is None


class _Board:
    """All the runs as one line of progress, and the faults that they have met."""

    def __init__(self, runs: Sequence[Run], rows: list[Row], show: Show, signals: Sized) -> None:
        self._runs, self._rows, self._show, self._lock = runs, rows, show, threading.Lock()
        self._began, self.signals, self.faults = time.monotonic(), signals, dict[str, Exception]()

    def note(self, place: int, news: Row | Exception) -> None:
        if isinstance(news, Exception):
            self.faults[name := self._runs[place].path.name] = news
            warn(f"{name} has failed, and the rest go on: {last_line(news)}")
            return
        with self._lock:
            self._rows[place] = news
            series = {name: [x[name] for x in self._rows if name in x] for name in SHOWN}
            means = {name: fmean(values) for name, values in series.items() if values}
            seconds = time.monotonic() - self._began
            self._show({"steps": _steps(self._rows), "seconds": seconds, **means})


def finish(
    group: Folder, runs: list[Run], design: Design, steps: float | None, callback: Callback | None,
    visible: bool, cluster: Cluster | None,
) -> None:  # fmt: skip
    """`steps` is a new total for each run, which also wakes those that were stopped on purpose."""
    if steps is None:
        left = {i: run for i, run in enumerate(runs) if not run._has_stopped()}
    else:
        _set_steps(runs, steps)
        left = dict(enumerate(runs))
    rows = [(run.metrics or [{}])[-1] for run in runs]
    done, total = _steps(rows), sum(run._plan(training=True).steps for run in runs)
    with deferred_signals() as signals:
        with display(done, total, visible) as show:
            board = _Board(runs, rows, show, signals)
            if is_one_program(design.source, cluster):
                _in_lanes(left, len(runs), design.source, callback, board)
            else:
                jobs = {i: Job.of(run, design.registrations, callback) for i, run in left.items()}
                _apart(jobs, len(runs), cluster, board)
        if signals:
            print(f"Stopped. Go on with: {group.resume_command}", file=sys.stderr)
    if board.faults:
        names = sorted(board.faults)
        failed = f"{len(names)} of {len(runs)} runs failed ({', '.join(names)})."
        advice = f"{failed} Afterwards, finish them with: {group.resume_command}"
        raise advised(board.faults[names[0]], advice)
    if not signals and done == sum(run.steps for run in runs):
        warn(f"Every run in {group.path} has finished. Give a larger total of steps to go on.")


def last_line(fault: Exception) -> str:
    """Where a traceback from another process says what was raised."""
    return str(fault).rstrip().rpartition("\n")[2] or type(fault).__name__


def _set_steps(runs: Sequence[Run], steps: float) -> None:
    """For all of them now, because a stop may come before a run has its turn."""
    plans = [run._plan(training=True).replace(steps=steps) for run in runs]
    for run, plan in zip(runs, plans, strict=True):
        write_config(run._folder.config, run.config | {"steps": plan.steps})


def _steps(rows: Sequence[Row]) -> int:
    return sum(row.get("steps", 0) for row in rows)


def _in_lanes(
    runs: Mapping[int, Run], width: int, source: EnvSource,
    callback: Callback | None, board: _Board,
) -> None:  # fmt: skip
    with ExitStack() as stack:
        trainers = {}
        for place, run in runs.items():
            try:
                opening = resumed(run, None, callback, source=source, lanes=width)
                if (trainer := stack.enter_context(opening)) is not None:
                    trainers[place] = trainer
            except TolmanError as fault:
                board.note(place, fault)
        for place, news in rounds_together(trainers, width, board.signals) if trainers else ():
            board.note(place, news)


def _apart(jobs: Mapping[int, Job], count: int, cluster: Cluster | None, board: _Board) -> None:
    """The crew's size follows `count`, so that a resumed run has the threads that it had."""

    def see_through(place: int) -> None:
        def watch(report: Report) -> bool:
            board.note(place, report.row)
            return not board.signals

        try:
            if not board.signals:
                executor.train(jobs[place], watch)
        except Exception as fault:
            if not board.signals:  # A second Ctrl-C ends the processes.
                board.note(place, fault)

    with executor_for(count, cluster) as executor:
        executor.each(see_through, jobs)
