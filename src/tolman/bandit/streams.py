"""Random streams that stay independent when a web server forks its workers."""

import os
import weakref

import numpy as np

from tolman.bandit.inputs import require_count


class Stream:
    """Holds `rng`. In a forked child it is a fresh one, or all workers would explore in step."""

    def __init__(self, seed: int | None) -> None:
        self.rng = np.random.default_rng(seed if seed is None else require_count("seed", seed, 0))
        _STREAMS.add(self)

    def __setstate__(self, state: dict[str, np.random.Generator]) -> None:
        """A copy, or one that is unpickled, never meets `__init__`."""
        vars(self).update(state)
        _STREAMS.add(self)


_STREAMS: weakref.WeakSet[Stream] = weakref.WeakSet()


def _reseed() -> None:
    for stream in _STREAMS:
        stream.rng = np.random.default_rng()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reseed)
