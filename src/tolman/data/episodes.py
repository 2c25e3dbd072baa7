"""Recorded episodes, as a few long arrays."""

from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from tolman.runtime.errors import TolmanError
from tolman.runtime.spaces import Spaces
from tolman.runtime.trees import Tree, tree_map


class Stored(NamedTuple):
    """Observations and actions in the form in which experience holds them."""

    obs: Tree
    actions: Tree


@dataclass(frozen=True, eq=False, repr=False)
class Episodes:
    """What `record` and `read_episodes` give, and `train` takes as `data`.

    `len` counts the episodes, and a slice selects some. Each array runs through all the episodes
    in order.
    """

    spaces: Spaces
    """The spaces of the observations and the actions."""
    _stored: Stored
    rewards: np.ndarray
    """The reward of each step."""
    lengths: np.ndarray
    """The steps in each episode."""
    terminated: np.ndarray
    """For each episode, whether it terminated. Otherwise it was truncated."""
    masks: np.ndarray | None = None
    """The options that were allowed with each observation, if any were ever forbidden."""
    costs: dict[str, np.ndarray] = field(default_factory=dict)
    """Further numbers for each step, by name."""

    @property
    def observations(self) -> Tree:
        """The observations, nested like their space. An episode has one more of them than it has
        steps.
        """
        return _members(self.spaces.observation, self._stored.obs)

    @property
    def actions(self) -> Tree:
        """The action of each step, nested like the action space."""
        return _members(self.spaces.action, self._stored.actions)

    @property
    def steps(self) -> int:
        """The steps in all the episodes."""
        return len(self.rewards)

    @property
    def returns(self) -> np.ndarray:
        """The sum of each episode's rewards."""
        return np.add.reduceat(self.rewards, self._starts)

    def save(self, folder: str | PathLike[str]) -> Path:
        """Write a Minari dataset into a new folder. No lossy compression is used."""
        from tolman.data.minari_format import write_dataset

        return write_dataset(self, folder)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, which: int | slice | np.ndarray | list[int]) -> Self:
        numbers = np.atleast_1d(np.arange(len(self))[which])
        if not len(numbers):
            raise TolmanError(
                f"That selects none of the {len(self):,} episodes. Select at least one."
            )
        return self._stretches(self._starts[numbers], self.lengths[numbers])

    def __repr__(self) -> str:
        count = f"{len(self):,} episode{'s' * (len(self) > 1)}"
        return f"{count} of {self.steps:,} steps in all, with mean return {self.returns.mean():.5g}"

    @property
    def _starts(self) -> np.ndarray:
        """The number of each episode's first step."""
        return np.cumsum(self.lengths) - self.lengths

    def _episode_of(self, steps: np.ndarray) -> np.ndarray:
        return np.searchsorted(np.cumsum(self.lengths), steps, side="right")

    def _rows_of(self, steps: np.ndarray) -> np.ndarray:
        """Where the observations of these steps are. Each one's successor is the next row."""
        return steps + self._episode_of(steps)

    def _in_pieces(self, longest: int) -> Self:
        """The same steps, with every longer episode cut into pieces of this length and a rest."""
        firsts = np.flatnonzero(_counting(self.lengths) % longest == 0)
        return self._stretches(firsts, np.diff(firsts, append=self.steps))

    def _stretches(self, firsts: np.ndarray, lengths: np.ndarray) -> Self:
        """Stretches of steps as episodes. Each lies within one episode of these."""
        steps = np.repeat(firsts, lengths) + _counting(lengths)
        rows = np.repeat(self._rows_of(firsts), lengths + 1) + _counting(lengths + 1)
        within = self._episode_of(firsts)
        reaches_end = firsts + lengths == (self._starts + self.lengths)[within]
        obs, masks = tree_map(lambda x: x[rows], (self._stored.obs, self.masks))
        per_step = self._stored.actions, self.rewards, self.costs
        actions, rewards, costs = tree_map(lambda x: x[steps], per_step)
        return replace(
            self, _stored=Stored(obs, actions), rewards=rewards, lengths=lengths,
            terminated=self.terminated[within] & reaches_end, masks=masks, costs=costs,
        )  # fmt: skip


def _members(space: Tree, stored: Tree) -> Tree:
    return tree_map(lambda leaf, x: leaf.restore(x), space, stored)


def _counting(lengths: np.ndarray) -> np.ndarray:
    """0, 1, 2 and so on, from the start of each of several stretches."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
