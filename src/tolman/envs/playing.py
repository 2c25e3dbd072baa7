"""The one loop in which a player plays an environment without learning.

Judging, recording and every probe use it.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from tolman.core.records import Outcome
from tolman.envs.pools.pool import Observations, Pool, Transitions
from tolman.envs.pools.share import Begin
from tolman.envs.pools.workers import WorkerPool
from tolman.runtime.errors import SpaceError
from tolman.runtime.model.network import Proposal
from tolman.runtime.player import Player, Turns
from tolman.runtime.spaces import Spaces, read
from tolman.runtime.trees import Tree, joined, stack, tree_map

if TYPE_CHECKING:
    from tolman.envs.pools.compiled import JaxPool

Watcher = Callable[[Observations, Proposal, np.ndarray], None]
"""Before each step, it is given what was seen, what was chosen, and which rows are playing."""

STEP_LIMIT = 10_000


class Played(NamedTuple):
    """`[T, N]` steps, in the form that experience holds."""

    spaces: Spaces
    seen: Observations
    actions: Tree
    outcome: Outcome
    valid: np.ndarray


@runtime_checkable
class Portable(Protocol):
    """`Turns` that workers may be able to take for their own rows, with exactly the same result."""

    memory: Tree

    def is_portable(self, observations: Observations) -> bool: ...

    def maker(self, rows: slice) -> Callable[[], Turns]:
        """What makes those rows' turns in another process. They have a `memory` too."""


@dataclass
class _Course:
    """Where a play has come to."""

    place: str
    has_one_episode: bool
    observations: Observations
    playing: np.ndarray
    rng: np.random.Generator
    time: int = 0
    seconds: float = 0.0

    def step(self, pool: "Pool | JaxPool", turns: Turns, watchers: Sequence[Watcher] = ()) -> bool:
        """Take one step, and say whether that ended the last episode."""
        self.time += 1
        try:
            proposal = turns.act(*self.observations, self.playing, self.rng)
            for watch in watchers:
                watch(self.observations, proposal, self.playing)
            began = time.perf_counter()
            self.observations, ends = pool.step(proposal.action)
        except SpaceError as error:
            raise error.at(f"{self.place} at step {self.time}") from None
        if self.time > 1:
            self.seconds += time.perf_counter() - began
        if ends is None:
            return False
        if self.has_one_episode:
            self.playing = self.playing & ~ends
        else:
            turns.restart(ends)
        return not self.playing.any()


class Play:
    """A player in a pool, which this resets from `seed`. An error says that it was at `place`.

    With `episodes`, so many of the environments play one episode each. Otherwise they all play one
    episode after another.
    """

    def __init__(
        self, pool: "Pool | JaxPool", player: Player, seed: int, place: str, episodes: int = 0
    ) -> None:
        self._pool, playing = pool, np.arange(pool.size) < (episodes or pool.size)
        try:
            observations = pool.reset(seed, episodes)
        except SpaceError as error:
            raise error.at(f"{place} at step 0") from None
        rng = np.random.default_rng(seed)
        self._course = _Course(place, bool(episodes), observations, playing, rng)
        self._turns = player.begin(pool.spaces, playing, pool.given)

    @property
    def observations(self) -> Observations:
        return self._course.observations

    @property
    def playing(self) -> np.ndarray:
        return self._course.playing

    @property
    def time(self) -> int:
        return self._course.time

    @property
    def seconds(self) -> float:
        """The time inside the environments. A JAX one compiles in step 1, which is left out."""
        return self._course.seconds

    def run(self, most: int, watchers: Sequence[Watcher] = ()) -> Transitions:
        """Take `most` more steps, or fewer if the episodes end."""
        pool, turns, course = self._pool, self._turns, self._course
        if (
            isinstance(pool, WorkerPool)
            and pool.computes_alike
            and not watchers
            and isinstance(turns, Portable)
            and turns.is_portable(course.observations)
        ):
            return self._run_in_workers(pool, turns, most)
        for _ in range(most):
            if course.step(pool, turns, watchers):
                break
        return pool.take_transitions()

    def keep(self, most: int) -> Played:
        """As `run`, with what was seen and done."""
        spaces, size, history = self._pool.spaces, self._pool.size, []

        def note(seen: Observations, proposal: Proposal, _: np.ndarray) -> None:
            history.append((seen, read(spaces.action, proposal.action, (size,))))

        outcome, valid = self.run(most, [note])
        seen, actions = stack(history)
        return Played(spaces, seen, actions, outcome, valid)

    def _run_in_workers(self, pool: WorkerPool, turns: Portable, most: int) -> Transitions:
        """Each takes all the steps, idle or not. Those after the last episode are then dropped."""
        course = self._course

        def begin_for(indices: range) -> Begin:
            rows = slice(indices.start, indices.stop)
            seen, playing = tree_map(lambda x: x[rows], (course.observations, course.playing))
            own = replace(course, observations=seen, playing=playing)
            return partial(_PlayInWorker, turns.maker(rows), own, course.time + most)

        parts, seconds = zip(*pool.play(begin_for), strict=True)
        course.observations, course.playing, turns.memory = joined(parts)
        transitions = pool.take_transitions()
        taken = most if course.playing.any() else int(transitions.valid.any(axis=1).sum())
        course.time, course.seconds = course.time + taken, max(seconds)
        return tree_map(lambda x: x[:taken], transitions)


class _PlayInWorker:
    def __init__(self, make: Callable[[], Any], course: _Course, until: int, pool: Pool) -> None:
        self._turns, self._course, self._until, self._pool = make(), course, until, pool

    def step(self) -> bool:
        self._course.step(self._pool, self._turns)
        return self._course.time < self._until

    def result(self) -> Tree:
        course = self._course
        return (course.observations, course.playing, self._turns.memory), course.seconds
