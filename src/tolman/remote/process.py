"""A `Remote` on this machine.

It is a fresh interpreter that never imports the user's main script. So a script needs no
`__main__` guard, and a notebook's classes travel by value.
"""

import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import cloudpickle

from tolman.remote.host import ProcessEnded, Reply
from tolman.runtime.errors import TolmanError

_EXITING_SECONDS = 5


def serialise(thing: object) -> bytes:
    """Pickle `thing` for another process, with any code that it could not import there."""
    try:
        return cloudpickle.dumps(thing)
    except (TypeError, pickle.PicklingError) as error:
        raise TolmanError(
            f"The environment or the callback cannot be sent to workers: {error}. Open files and "
            "connections inside its constructor, or train one seed with workers=0."
        ) from None


class Process:
    """Calls go down its standard input, and replies come up its standard output."""

    def __init__(self, variables: Mapping[str, str] | None = None) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "tolman.remote.host"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={**os.environ, **(variables or {})},
        )  # fmt: skip
        self._replies: queue.SimpleQueue[Reply | None] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()
        self._write(sys.path)

    def send(self, method: str, *arguments: Any) -> None:
        self._write((method, arguments))

    def receive(self, seconds: float | None = None) -> Reply:
        try:
            reply = self._replies.get(timeout=seconds)
        except queue.Empty:
            raise TimeoutError from None
        if reply is None:
            self.end(_EXITING_SECONDS)
            raise ProcessEnded(f"ended with the exit code {self._process.returncode}")
        return reply

    def end(self, seconds: float = 0) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        self._process.kill()
        self._process.wait()
        with suppress(OSError):
            self._process.stdin.close()  # type: ignore[union-attr]

    def _write(self, message: Any) -> None:
        assert self._process.stdin is not None
        with suppress(OSError, ValueError):  # `receive` reports a process that has ended.
            self._process.stdin.write(pickle.dumps(message))
            self._process.stdin.flush()

    def _listen(self) -> None:
        assert self._process.stdout is not None
        with suppress(EOFError, OSError, pickle.UnpicklingError), self._process.stdout:
            while True:
                self._replies.put(pickle.load(self._process.stdout))
        self._replies.put(None)
