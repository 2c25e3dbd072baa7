"""A `Remote` on this machine.

It is a fresh interpreter that never imports the user's main script. So a script needs no
`__main__` guard, and a notebook's classes travel by value.
"""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import cloudpickle

from tolman.remote.host import ProcessEnded, Reply, blocking_stop_signals
from tolman.remote.lifeline import ends_for_a_worker
from tolman.remote.own_code import changed_constants, load_with
from tolman.remote.threads import SHARED_GPU
from tolman.runtime.errors import TolmanError

_EXITING_SECONDS = 5
_LAST_REPLY_SECONDS = 1


def serialise(thing: object) -> bytes:
    """Pickle `thing` for another process, with any code and constants that it would not import."""
    try:
        return pickle.dumps(_Parcel(cloudpickle.dumps(thing)))
    except (TypeError, pickle.PicklingError) as error:
        raise TolmanError(
            f"The environment or the callback cannot be sent to workers: {error}. Open files and "
            "connections inside its constructor, or train one seed with workers=0."
        ) from None


class _Parcel:
    """It is unpickled as its content."""

    def __init__(self, content: bytes) -> None:
        self._content = content

    def __reduce__(self) -> tuple[object, ...]:
        return load_with, (changed_constants(), self._content)


class Process:
    """Calls go down its standard input, and replies come up its standard output.

    It leads a process group of its own. So Ctrl-C in a terminal does not reach it, and the
    simulators that it starts can be ended along with it.
    """

    def __init__(self, variables: Mapping[str, str] | None = None) -> None:
        lifeline = ends_for_a_worker()
        with blocking_stop_signals():
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "tolman.remote.host", *map(str, lifeline)],
                pass_fds=lifeline,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL if sys.__stderr__ is None else None,
                env={**os.environ, **SHARED_GPU, **(variables or {})},
                start_new_session=True,
            )
        self._replies: queue.SimpleQueue[Reply | None] = queue.SimpleQueue()
        self._reader = threading.Thread(target=self._read_replies, daemon=True)
        self._group_is_killed = threading.Event()
        self._reader.start()
        threading.Thread(target=self._reap, daemon=True).start()
        self._write(sys.path)

    def send(self, method: str, *arguments: Any) -> None:
        self._write((method, arguments))

    def receive(self, seconds: float | None = None) -> Reply:
        try:
            reply = self._replies.get(timeout=seconds)
        except queue.Empty:
            raise TimeoutError from None
        if reply is None:
            self._replies.put(None)
            self.end(_EXITING_SECONDS)
            raise ProcessEnded(f"ended with the exit code {self._process.returncode}")
        return reply

    def end(self, seconds: float = 0) -> None:
        if not self._group_is_killed.wait(seconds):
            self._kill_with_descendants()
            self._group_is_killed.wait()
        with suppress(OSError):
            self._process.stdin.close()  # type: ignore[union-attr]

    def _kill_with_descendants(self) -> None:
        """This also finds those that have left the group, and Windows has no groups."""
        import psutil

        descendants = []
        with suppress(psutil.Error):
            descendants = psutil.Process(self._process.pid).children(recursive=True)
        for process in (self._process, *descendants):
            with suppress(psutil.Error):
                process.kill()

    def _reap(self) -> None:
        """Wait for the process itself, because a simulator that it forked may hold its pipes."""
        self._process.wait()
        if sys.platform != "win32":
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._group_is_killed.set()
        self._reader.join(_LAST_REPLY_SECONDS)
        self._replies.put(None)

    def _write(self, message: Any) -> None:
        assert self._process.stdin is not None
        with suppress(OSError, ValueError):  # `receive` reports a process that has ended.
            self._process.stdin.write(pickle.dumps(message))
            self._process.stdin.flush()

    def _read_replies(self) -> None:
        assert self._process.stdout is not None
        with suppress(EOFError, OSError, pickle.UnpicklingError), self._process.stdout:
            while True:
                self._replies.put(pickle.load(self._process.stdout))
        self._replies.put(None)
