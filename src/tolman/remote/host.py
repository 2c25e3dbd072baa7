"""The server in a worker process. It holds one object, and calls its methods on request.

Run as a program, it reads requests from standard input and writes replies to standard output. Its
argument is its end of the parent's lifeline.
"""

import os
import pickle
import queue
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, Protocol

from tolman.remote.errors import picklable_error
from tolman.remote.lifeline import wait_for_parents_end

Reply = tuple[bool, Any]
"""Whether a call succeeded, and its result or exception."""

WORKER_TIMEOUT = 120.0
"""The default seconds that a worker may take over one step."""

STOP_SIGNALS = [
    getattr(signal, f"SIG{name}")
    for name in ("INT", "TERM", "HUP", "QUIT", "USR1", "USR2", "XCPU", "PIPE", "BREAK")
    if hasattr(signal, f"SIG{name}")
]
"""The signals with which a person, a terminal or a job scheduler ends a process."""


class ProcessEnded(Exception):
    """The process is gone. The argument says how."""


class Remote(Protocol):
    """The client of a `Host`. Each `send` is followed by one `receive`, or by `end`."""

    def send(self, method: str, *arguments: Any) -> None: ...

    def receive(self, seconds: float | None = None) -> Reply:
        """Raises `TimeoutError` or `ProcessEnded`."""

    def end(self, seconds: float = 0) -> None:
        """Give the last call this long to finish, and then kill the process."""


class Host:
    def call(self, method: str, arguments: tuple[Any, ...]) -> Reply:
        """`open` makes the object from a pickled factory. Any other name is a member of it."""
        try:
            if method == "open":
                self._object = pickle.loads(arguments[0])(*arguments[1:])
                return True, None
            found = getattr(self._object, method)
            return True, found(*arguments) if callable(found) else found
        except Exception as error:
            return False, picklable_error(error)
        finally:
            with suppress(OSError):  # Its reader may have gone.
                sys.stdout.flush()


@contextmanager
def blocking_stop_signals() -> Iterator[None]:
    """A new process inherits the block, so no signal can end it before it has set its handlers."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def serve() -> None:
    _ignore_stop_signals()
    if sys.platform != "win32":
        _fork_watchdog(lifeline=int(sys.argv[1]))
    inbox, outbox = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # Whatever an environment prints must stay out of the replies.
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(inbox, requests), daemon=True).start()
    sys.path[:], host, method = requests.get(), Host(), None
    while method != "close":
        method, arguments = requests.get()
        outbox.write(pickle.dumps(host.call(method, arguments)))
        outbox.flush()
    os._exit(0)  # An orderly exit would wait for the thread that is reading.


def _ignore_stop_signals() -> None:
    """A scheduler signals every process of a job, and the parent needs its workers to save.

    A handler that does nothing stands in for `SIG_IGN`, which simulators would inherit.
    """
    usual = {number: signal.signal(number, lambda *_: None) for number in STOP_SIGNALS}
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        os.register_at_fork(after_in_child=lambda: [signal.signal(*x) for x in usual.items()])


def _fork_watchdog(lifeline: int) -> None:
    """Start a small process that kills this group, simulators included, when the parent has gone.

    A thread would not do, because a hung simulator may hold the interpreter's lock.
    """
    group = os.getpid()
    with blocking_stop_signals():
        if os.fork():
            return
        try:
            os.closerange(0, 3)
            wait_for_parents_end(lifeline)
            os.killpg(group, signal.SIGKILL)
        finally:
            os._exit(0)


def _listen(inbox: IO[bytes], requests: "queue.SimpleQueue[Any]") -> None:
    """Pass requests on. The pipe closes when the parent dies, however busy the object is."""
    try:
        while True:
            requests.put(pickle.load(inbox))
    finally:
        os._exit(1)


if __name__ == "__main__":
    serve()
