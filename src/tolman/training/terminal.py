"""Writing for people on standard error. A reader that has gone away never ends a run."""

import errno
import os
import sys
from contextlib import suppress
from typing import Any, TextIO

from tolman.runtime.text import printable


class SafeStream:
    """A text stream that drops whatever it cannot write."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except (OSError, ValueError) as error:
            if getattr(error, "errno", None) in (errno.EPIPE, errno.EIO):
                self._redirect_to_null()
        return len(text)

    def flush(self) -> None:
        self.write("")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _redirect_to_null(self) -> None:
        """The pipe or the terminal is gone for good. This spares other writers the same error."""
        with suppress(OSError, ValueError), open(os.devnull, "wb") as null:  # noqa: PTH123
            os.dup2(null.fileno(), self._stream.fileno())


def is_terminal() -> bool:
    return sys.stderr is not None and not sys.stderr.closed and sys.stderr.isatty()


def say(message: str) -> None:
    """Print a line on standard error, if there is one."""
    if sys.stderr is not None:
        SafeStream(sys.stderr).write(f"{printable(message)}\n")
