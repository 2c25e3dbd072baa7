"""The one interface that loops and evaluation step, whatever is behind it."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from tolman.core.records import Outcome
from tolman.runtime.arrays import Array
from tolman.runtime.errors import TolmanError
from tolman.runtime.spaces import Spaces
from tolman.runtime.trees import Tree

SEEDS = 2**31
"""Episode seeds stay below this, which every simulator accepts."""

WORKER_TIMEOUT = 120.0
EVALUATION_OPTIONS = "evaluation_options"
"""The attribute in which an environment may keep the reset `options` of evaluation episodes."""


class View(NamedTuple):
    """What `N` environments show before an action."""

    obs: Tree
    mask: Array | None


class Step(NamedTuple):
    view: View
    """What the next action answers: after an episode's end, the start of the next."""
    ends: Array | None
    """Where memory must start afresh; `None` if nowhere."""


class Record(NamedTuple):
    """What `[T, N]` steps led to."""

    outcome: Outcome
    valid: Array


class Inexact(Exception):
    """The environments cannot be put back as they were. The argument says why."""


class WorkerLost(TolmanError):
    """A worker process has died or hung. The next `start` replaces it."""

    def __init__(self, what: str, cure: str) -> None:
        super().__init__(what, cure)
        self.what = what

    def __str__(self) -> str:
        return " ".join(self.args)


class Pool(Protocol):
    """`size` environments that step together. Every array that comes out is the caller's own."""

    size: int
    spaces: Spaces
    """Whether they are masked is known only after `start`."""

    def start(self, seed: int, once: bool = False) -> View:
        """Begin an episode in each. `once` is evaluation, where none need begin another."""

    def step(self, actions: Tree) -> Step: ...

    def drain(self) -> Record:
        """The steps since the last `drain` or `start`. Arrays are made once, not at each step."""

    def set_attributes(self, attributes: Mapping[str, Any]) -> None: ...

    def snapshot(self) -> Tree:
        """Plain data from which `restore` can bring a newly started pool to where this one was
        at its last `drain`, `start` or `restore`. So a step that fails spoils nothing."""

    def restore(self, snapshot: Tree) -> View:
        """Raises `Inexact` unless the result was checked and found the same."""

    def close(self) -> None: ...
