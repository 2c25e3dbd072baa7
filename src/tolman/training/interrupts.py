"""How a run ends early: by a signal, which waits for the iteration to finish, or by an error."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from tolman.runtime.errors import TolmanError

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Put off the first Ctrl-C or SIGTERM until the end of the block. A second one acts at once.

    The signal is added to the list that this gives, so that the block can stop its work.
    """
    received: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in _SIGNALS if is_main}
    handlers = {number: x for number, x in handlers.items() if x not in (None, signal.SIG_IGN)}

    def restore_handlers() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def defer(number: int, _: FrameType | None) -> None:
        received.append(number)
        restore_handlers()

    for number in handlers:
        signal.signal(number, defer)
    try:
        yield received
    finally:
        restore_handlers()
    if received:
        signal.raise_signal(received[0])


def with_advice(error: Exception, advice: str) -> Exception:
    """`error`, with `advice` after its message or its traceback."""
    if isinstance(error, TolmanError):
        return TolmanError(f"{error} {advice}")
    error.add_note(advice)
    return error


def last_line(error: Exception) -> str:
    """The end of an error's message, where a traceback from another process names the error."""
    return str(error).rstrip().rpartition("\n")[2] or type(error).__name__
