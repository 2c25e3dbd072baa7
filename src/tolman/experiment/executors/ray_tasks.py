"""Jobs as Ray tasks. There is no shared disk: a run's files travel out, and its changes back."""

import pickle
import tempfile
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tolman.experiment.executors.jobs import Job, Monitor, Report
from tolman.remote.cluster import Cluster
from tolman.remote.host import picklable_error
from tolman.remote.process import serialise
from tolman.remote.threads import thread_variables
from tolman.runtime.errors import TolmanError, warn
from tolman.runtime.io.files import replacing
from tolman.training.storage.folder import Folder

RETRIES = 3
_SECONDS_BETWEEN_REPORTS = 1.0

Changes = dict[str, bytes | None]
"""Each file's new content, or `None` if it is gone, in an order that is safe to stop within."""


class RayBackend:
    """Each job is one task. A task that is lost is retried from its last checkpoint."""

    def __init__(self, cluster: Cluster) -> None:
        self._ray, self._running = cluster.ray, set[Any]()
        self._task = self._ray.remote(
            num_cpus=1, max_retries=0, scheduling_strategy="SPREAD",
            runtime_env={"env_vars": thread_variables(1)},
        )(_task)  # fmt: skip

    def train(self, job: Job, monitor: Monitor) -> None:
        errors = self._ray.exceptions
        lost = errors.WorkerCrashedError, errors.NodeDiedError, errors.ObjectLostError
        with Folder(job.path).locked():
            for retry in range(RETRIES + 1):
                if retry:
                    again = f"Going on from its last checkpoint: retry {retry} of {RETRIES}."
                    warn(f"The task for {job.path} was lost. {again}")
                with suppress(*lost):
                    return self._attempt(job, monitor)
        raise TolmanError(f"Its task was lost {RETRIES + 1} times, with its process or machine.")

    def close(self) -> None:
        for stream in list(self._running):
            self._ray.cancel(stream)

    def _attempt(self, job: Job, monitor: Monitor) -> None:
        stream = self._task.remote(serialise(job), _Mirror(job.path).changes())
        self._running.add(stream)
        message: Any = True
        try:
            for reference in stream:
                message, changes = self._ray.get(reference)
                _Mirror(job.path).apply(changes)
                if isinstance(message, Exception):
                    raise message
                if message is None or not monitor(message):
                    return
        finally:
            self._running.remove(stream)
            if message is not None:
                self._ray.cancel(stream)


def _task(
    pickled_job: bytes, files: Changes
) -> Iterator[tuple[Report | Exception | None, Changes]]:
    with tempfile.TemporaryDirectory(prefix="tolman-") as scratch:
        mirror = _Mirror(Path(scratch))
        try:
            job = pickle.loads(pickled_job)
            mirror = _Mirror(Path(scratch, job.path.name))
            mirror.apply(files)
            job = replace(job, path=mirror.root)
            with closing(job.reports((), _SECONDS_BETWEEN_REPORTS)) as reports:
                for report in reports:
                    yield report, mirror.changes()
        except Exception as error:
            yield picklable_error(error), mirror.changes()
        else:
            yield None, mirror.changes()


class _Mirror:
    """A folder, and what its other copy is known to hold."""

    def __init__(self, root: Path) -> None:
        self.root, self._known = root, dict[str, tuple[int, ...]]()

    def changes(self) -> Changes:
        """A checkpoint comes after the rows and the policy that it vouches for."""
        before, now = self._known, self._stamps()
        new = sorted((x for x in now if now[x] != before.get(x)), key=lambda x: ("/" in x, x))
        self._known = now
        return {x: (self.root / x).read_bytes() for x in new} | dict.fromkeys(before.keys() - now)

    def apply(self, changes: Changes) -> None:
        for name, content in changes.items():
            if content is None:
                (self.root / name).unlink(missing_ok=True)
            else:
                with replacing(self.root / name) as file:
                    file.write(content)
        self._known = self._stamps()

    def _stamps(self) -> dict[str, tuple[int, ...]]:
        files = {x: x.stat() for x in self.root.rglob("[!.]*") if x.is_file()}
        return {
            path.relative_to(self.root).as_posix(): (x.st_mtime_ns, x.st_size, x.st_ino)
            for path, x in files.items()
        }
