"""Where jobs are done: in processes on this machine, or as tasks on a cluster."""

import queue
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, Protocol

from tolman.experiment.executors.jobs import Job, Report, Watch
from tolman.experiment.executors.ray_tasks import Tasks
from tolman.remote.cluster import Cluster
from tolman.remote.host import Ended
from tolman.remote.process import Process, packed
from tolman.remote.threads import cores, thread_variables
from tolman.runtime.errors import TolmanError, warn

_SECONDS_BETWEEN_REPORTS = 0.25


class Place(Protocol):
    def train(self, job: Job, watch: Watch) -> None:
        """Return when the run is over, or has stopped for `watch`. Its fault is raised here."""

    def close(self) -> None:
        """End whatever is still going."""


class Executor:
    """A thread waits on each job, so that whoever gives them out can be written in order."""

    def __init__(self, place: Place, threads: ThreadPoolExecutor) -> None:
        self._place, self._threads = place, threads

    def each(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        """As many at once as there is room for jobs."""
        return list(self._threads.map(function, items))

    def train(self, job: Job, watch: Watch) -> None:
        def heed(report: Report) -> bool:
            for message in report.warnings:
                warn(message)
            return watch(report)

        self._place.train(job, heed)


@contextmanager
def executor_for(most: int, cluster: Cluster | None, size: int | None = None) -> Iterator[Executor]:
    """Room for `size` jobs at once: by default one for each core, up to `most`."""
    size = min(most, size or (cores() if cluster is None else cluster.cpus))
    place = _Processes(size) if cluster is None else Tasks(cluster)
    with ThreadPoolExecutor(size) as threads, closing(place):
        try:
            yield Executor(place, threads)
        finally:
            threads.shutdown(wait=False, cancel_futures=True)


class _Processes:
    """They last from one job to the next, and share the cores evenly."""

    def __init__(self, size: int) -> None:
        self._variables = thread_variables(max(1, cores() // size))
        self._variables["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # They may share a GPU.
        self._all: list[Process] = []
        self._idle: queue.SimpleQueue[Process] = queue.SimpleQueue()
        self._is_closed = False
        for _ in range(size):
            self._idle.put(self._start())

    def train(self, job: Job, watch: Watch) -> None:
        recipe, process, going = packed(partial(_Underway, job)), self._idle.get(), True
        try:
            _call(process, "open", recipe)
            while (report := _call(process, "next_report", going)) is not None:
                going = going and watch(report)
        except Ended as how:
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


class _Underway:
    """A job, in its process."""

    def __init__(self, job: Job) -> None:
        self._stop: list[bool] = []
        self._reports = job.reports(self._stop, _SECONDS_BETWEEN_REPORTS)

    def next_report(self, going: bool) -> Report | None:
        if not going:
            self._stop.append(True)
        return next(self._reports, None)


def _call(process: Process, method: str, *arguments: Any) -> Any:
    process.send(method, *arguments)
    succeeded, result = process.receive()
    if not succeeded:
        raise result
    return result
