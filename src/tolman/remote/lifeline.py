"""A pipe that a parent holds open and never writes to. Reading it ends when the parent has gone.

Every POSIX system ends a read at that moment, whereas macOS's `poll` can miss a hang-up, or report
one too early. Windows passes no such pipe.
"""

import functools
import os
import sys

_FIRST_FREE = 3
"""A parent may have closed its standard streams, whose numbers mean something else in a worker."""


def ends_for_a_worker() -> list[int]:
    """The file descriptors that a new worker must inherit."""
    return [] if sys.platform == "win32" else [_pipe()[0]]


def wait_for_parents_end(end: int) -> None:
    os.read(end, 1)


if sys.platform != "win32":
    import fcntl

    @functools.cache
    def _pipe() -> list[int]:
        made = os.pipe()
        ends = [fcntl.fcntl(end, fcntl.F_DUPFD_CLOEXEC, _FIRST_FREE) for end in made]
        for end in made:
            os.close(end)
        return ends

    def _let_go() -> None:
        """A fork of the parent would keep the pipe open after the parent's end."""
        if _pipe.cache_info().currsize:
            os.close(_pipe()[1])
            _pipe.cache_clear()

    os.register_at_fork(after_in_child=_let_go)
