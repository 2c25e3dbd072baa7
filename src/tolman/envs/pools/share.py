"""What a worker holds: its share of a pool's environments, which it can play for itself."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from tolman import kernels
from tolman.envs.pools.pool import Transitions
from tolman.envs.pools.serial import SerialPool
from tolman.runtime.trees import Tree


class Stepping(Protocol):
    """Something that chooses the actions of a pool, and steps it."""

    def step(self) -> bool:
        """Take one step, and say whether another is wanted."""

    def result(self) -> Tree: ...


Begin = Callable[[SerialPool], Stepping]


class Offer(NamedTuple):
    """A share's part of a rollout."""

    result: Tree
    transitions: Transitions


class Share:
    """Rollouts are numbered from 1, and each request says how many the parent has accepted.

    A rollout counts towards a snapshot only when it has been accepted, since it may have failed in
    another worker. No message is spent on saying so.
    """

    def __init__(self, pool: SerialPool) -> None:
        self._pool, self._accepted = pool, 0
        self._offered: tuple[int, Transitions] | None = None

    def request(self, accepted: int, name: str, *arguments: object) -> Any:
        """A member of this object or else of its pool, which is called if it is a method."""
        self._accepted = accepted
        if self._offered is not None and self._offered[0] == accepted:
            self._pool.keep(self._offered[1])
        self._offered = None
        found = getattr(self if hasattr(self, name) else self._pool, name)
        return found(*arguments) if callable(found) else found

    def instruction_set(self) -> str:
        return kernels.INSTRUCTION_SET

    def play(self, begin: Begin, seconds: float) -> Offer | None:
        """Begin a rollout, and `go_on` with it."""
        self._stepping = begin(self._pool)
        return self.go_on(seconds)

    def go_on(self, seconds: float) -> Offer | None:
        """It gives `None` if the rollout is not over after so many seconds."""
        deadline = time.monotonic() + seconds
        while self._stepping.step():
            if time.monotonic() > deadline:
                return None
        transitions = self._pool.transitions()
        self._offered = self._accepted + 1, transitions
        return Offer(self._stepping.result(), transitions)

    def close(self) -> None:
        self._pool.close()
