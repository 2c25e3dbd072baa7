"""Jobs in processes on this machine."""

import queue
from functools import partial
from typing import Any

from tolman.experiment.executors.jobs import Job, Monitor, Report
from tolman.remote.host import ProcessEnded
from tolman.remote.process import Process, serialise
from tolman.remote.threads import cores, thread_variables
from tolman.runtime.errors import TolmanError

_SECONDS_BETWEEN_REPORTS = 0.25


class ProcessBackend:
    """`size` processes, which share the cores evenly and are reused from one job to the next."""

    def __init__(self, size: int) -> None:
        self._variables = thread_variables(max(1, cores() // size))
        self._variables["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # They may share a GPU.
        self._all: list[Process] = []
        self._idle: queue.SimpleQueue[Process] = queue.SimpleQueue()
        self._is_closed = False
        for _ in range(size):
            self._idle.put(self._start())

    def train(self, job: Job, monitor: Monitor) -> None:
        factory, process, goes_on = serialise(partial(_RunningJob, job)), self._idle.get(), True
        try:
            _call(process, "open", factory)
            while (report := _call(process, "next_report", goes_on)) is not None:
                goes_on = goes_on and monitor(report)
        except ProcessEnded as how:
            process = process if self._is_closed else self._start()
            raise TolmanError(f"Its process {how}: it crashed, or ran out of memory.") from None
        finally:
            self._idle.put(process)

    def close(self) -> None:
        self._is_closed = True
        for process in self._all:
            process.end()

    def _start(self) -> Process:
        self._all.append(process := Process(self._variables))
        return process


class _RunningJob:
    """A job, inside the process that trains it."""

    def __init__(self, job: Job) -> None:
        self._stop: list[bool] = []
        self._reports = job.reports(self._stop, _SECONDS_BETWEEN_REPORTS)

    def next_report(self, goes_on: bool) -> Report | None:
        if not goes_on:
            self._stop.append(True)
        return next(self._reports, None)


def _call(process: Process, method: str, *arguments: object) -> Any:
    process.send(method, *arguments)
    succeeded, result = process.receive()
    if not succeeded:
        raise result
    return result
