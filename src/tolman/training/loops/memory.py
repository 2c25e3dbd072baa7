"""The memory of the process that trains."""

import ctypes
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


def release_freed_memory() -> None:
    """Hand back the hundred megabytes that a compilation leaves free, which glibc would keep."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


@contextmanager
def frozen_heap() -> Iterator[None]:
    """Stop the garbage collector from scanning the many long-lived objects that JAX has made."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
