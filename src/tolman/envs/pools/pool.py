"""The one interface that loops and evaluation step, whatever is behind it."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from tolman.core.records import Outcome
from tolman.envs.normalising import Statistics
from tolman.runtime.arrays import Array
from tolman.runtime.errors import TolmanError
from tolman.runtime.spaces import Spaces
from tolman.runtime.trees import Tree

EVALUATION_OPTIONS = "evaluation_options"
"""The attribute in which an environment may keep the reset `options` of evaluation episodes."""


class Observations(NamedTuple):
    """The observations of `N` environments, and their action masks if they have any."""

    obs: Tree
    mask: Array | None


class StepResult(NamedTuple):
    observations: Observations
    """What the policy acts on next. After an episode's end, it is the start of the next episode."""
    ends: Array | None
    """`[N]` flags of where the policy must clear its memory, or `None` if nowhere."""


class Transitions(NamedTuple):
    """The results of `[T, N]` steps. A step that only reset an environment is not `valid`."""

    outcome: Outcome
    valid: Array


class InexactRestore(Exception):
    """The environments cannot be put back as they were. The argument says why."""


class WorkerLost(TolmanError):
    """A worker process has died or hung. The next `reset` replaces it."""

    def __init__(self, what: str, cure: str) -> None:
        super().__init__(what, cure)
        self.what = what

    def __str__(self) -> str:
        return " ".join(self.args)


class Pool(Protocol):
    """`size` environments that step together. Every array that comes out is the caller's own."""

    size: int
    spaces: Spaces
    """Whether the actions are masked is known only after `reset`."""

    def reset(self, seed: int, evaluating: int = 0) -> Observations:
        """Begin an episode in each environment.

        To evaluate, give how many episodes are wanted. The first `evaluating` environments then
        play one each, and the pool need not step any other.
        """

    def step(self, actions: Tree) -> StepResult: ...

    def given(self, row: int) -> Tree:
        """One environment's latest observation as it gave it, before any number was rounded."""

    def take_transitions(self) -> Transitions:
        """The steps since the last call or `reset`. Arrays are built here, not at each step."""

    def set_attributes(self, attributes: Mapping[str, Any]) -> None: ...

    def observation_statistics(self) -> Statistics:
        """Those of the first environment's normalising wrappers."""

    def freeze_statistics(self, statistics: Statistics) -> None:
        """Prepare the normalising wrappers for evaluation, until the next call or `close`."""

    def snapshot(self) -> Tree:
        """Plain data from which `restore` can bring a new pool to where this one was.

        It describes the last `take_transitions`, `reset` or `restore`, so a step that fails later
        does not spoil it. A pool that is evaluating has none.
        """

    def restore(self, snapshot: Tree) -> Observations:
        """Raises `InexactRestore` unless the result was checked and found the same."""

    def close(self) -> None: ...
