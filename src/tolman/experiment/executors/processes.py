"""Jobs in processes on this machine."""

import queue
from functools import partial

from tolman.experiment.executors.jobs import Job, Monitor, RunningJob, call
from tolman.remote.host import ProcessEnded
from tolman.remote.process import Process, serialise
from tolman.remote.threads import cores, own_cores, thread_variables
from tolman.runtime.errors import TolmanError

_SECONDS_BETWEEN_REPORTS = 0.25


class ProcessBackend:
    """`size` processes, which share the cores evenly and are reused from one job to the next."""

    def __init__(self, size: int) -> None:
        self._variables = thread_variables(max(1, cores() // size))
        self.cores_for_each = max(1, own_cores() // size)
        self._all: list[Process] = []
        self._idle: queue.SimpleQueue[Process] = queue.SimpleQueue()
        self._is_closed = False
        for _ in range(size):
            self._idle.put(self._start())

    def train(self, job: Job, monitor: Monitor) -> None:
        factory = serialise(partial(RunningJob, job, _SECONDS_BETWEEN_REPORTS))
        process, goes_on = self._idle.get(), True
        try:
            call(process, "open", factory)
            while report := call(process, "next_report", goes_on, self.cores_for_each):
                goes_on = goes_on and monitor(report)
        except ProcessEnded as how:
            process = process if self._is_closed else self._start()
            raise TolmanError(f"Its process {how}: it crashed, or ran out of memory.") from None
        finally:
            self._idle.put(process)

    def close(self) -> None:
        """End the jobs that are still running."""
        self._is_closed = True
        for process in self._all:
            process.end()

    def _start(self) -> Process:
        self._all.append(process := Process(self._variables))
        return process
