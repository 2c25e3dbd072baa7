"""The one loop in which a player plays an environment without learning.

Judging, recording and every probe use it.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tolman.core.records import Outcome
from tolman.envs.pools.pool import Observations, Pool, Transitions
from tolman.runtime.errors import SpaceError
from tolman.runtime.model.network import Proposal
from tolman.runtime.player import Player
from tolman.runtime.spaces import Spaces, read
from tolman.runtime.trees import Tree, stack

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


class Play:
    """A player in a pool, which this resets from `seed`. An error says that it was at `place`.

    With `episodes`, so many of the environments play one episode each. Otherwise they all play one
    episode after another.
    """

    def __init__(
        self, pool: "Pool | JaxPool", player: Player, seed: int, place: str, episodes: int = 0
    ) -> None:
        self._pool, self._place, self._episodes = pool, place, episodes
        self._rng = np.random.default_rng(seed)
        self.time = 0
        self.seconds = 0.0
        """The time inside the environments. A JAX one compiles in step 1, which is left out."""
        self.playing = np.arange(pool.size) < (episodes or pool.size)
        with self._locating_errors():
            self.observations = pool.reset(seed, episodes)
        self._turns = player.begin(pool.spaces, self.playing, pool.given)

    def run(self, most: int, watchers: Sequence[Watcher] = ()) -> Transitions:
        """Take `most` more steps, or fewer if the episodes end."""
        with self._locating_errors():
            for _ in range(most):
                self.time += 1
                proposal = self._turns.act(*self.observations, self.playing, self._rng)
                for watch in watchers:
                    watch(self.observations, proposal, self.playing)
                began = time.perf_counter()
                self.observations, ends = self._pool.step(proposal.action)
                if self.time > 1:
                    self.seconds += time.perf_counter() - began
                if ends is not None and not self._episodes:
                    self._turns.restart(ends)
                elif ends is not None:
                    self.playing = self.playing & ~ends
                    if not self.playing.any():
                        break
        return self._pool.take_transitions()

    def keep(self, most: int) -> Played:
        """As `run`, with what was seen and done."""
        spaces, size, history = self._pool.spaces, self._pool.size, []

        def note(seen: Observations, proposal: Proposal, _: np.ndarray) -> None:
            history.append((seen, read(spaces.action, proposal.action, (size,))))

        outcome, valid = self.run(most, [note])
        seen, actions = stack(history)
        return Played(spaces, seen, actions, outcome, valid)

    @contextmanager
    def _locating_errors(self) -> Iterator[None]:
        try:
            yield
        except SpaceError as error:
            raise error.at(f"{self._place} at step {self.time}") from None
