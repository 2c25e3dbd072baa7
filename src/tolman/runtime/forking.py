"""Random streams that stay independent, and locks that stay free, when a web server forks."""

import os
import threading
import weakref

import numpy as np

from tolman.runtime.errors import TolmanError


class ForkSafeRandom:
    """Holds `rng`. In a forked child it is a fresh one, or all workers would explore in step."""

    def __init__(self, seed: int | None) -> None:
        try:
            self.rng = np.random.default_rng(seed)
        except (TypeError, ValueError):
            raise TolmanError(f"seed is {seed!r}. Give a whole number of at least 0.") from None
        _GENERATORS.add(self)

    def __setstate__(self, state: dict[str, np.random.Generator]) -> None:
        """A copy, or one that is unpickled, never meets `__init__`."""
        vars(self).update(state)
        _GENERATORS.add(self)


class ForkSafeLock:
    """Holds `lock`. In a forked child it is a fresh one: a thread that had it is not there."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        _LOCKS.append(self)


_GENERATORS: weakref.WeakSet[ForkSafeRandom] = weakref.WeakSet()
_LOCKS: list[ForkSafeLock] = []


def _renew() -> None:
    for stream in _GENERATORS:
        stream.rng = np.random.default_rng()
    for guard in _LOCKS:
        guard.lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew)
