"""A checked log, as arrays."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tolman.bandit.tables.columns import Categories, Column

CHUNK_CELLS = 2**19


class Offers(NamedTuple):
    """The candidates of each row. Rows with the same ones share a set."""

    sets: np.ndarray
    """`[rows]`: which set each row offered."""
    sizes: np.ndarray
    """`[sets]`"""
    members: np.ndarray
    """The actions of every set, one set after another."""

    def contain(self, actions: np.ndarray, total: int) -> np.ndarray:
        """Whether each row offered `actions[row]`, which is one of `total` actions."""
        known = np.repeat(np.arange(len(self.sizes)), self.sizes) * total + self.members
        return np.isin(self.sets.astype(np.int64) * total + actions, known)

    def share(self, marked: np.ndarray) -> np.ndarray:
        """`[rows]`: the share of each row's candidates for which `marked[action]` is true."""
        return (np.add.reduceat(marked[self.members] * 1.0, self._starts) / self.sizes)[self.sets]

    def mask(self, rows: np.ndarray, total: int) -> np.ndarray:
        """`[len(rows), total]` booleans."""
        sets, inverse = np.unique(self.sets[rows], return_inverse=True)
        sizes = self.sizes[sets]
        owners = np.repeat(np.arange(len(sets)), sizes)
        shifts = self._starts[sets] - (np.cumsum(sizes) - sizes)
        mask = np.zeros((len(sets), total), bool)
        mask[owners, self.members[np.arange(len(owners)) + shifts[owners]]] = True
        return mask[inverse]

    @property
    def _starts(self) -> np.ndarray:
        return np.cumsum(self.sizes) - self.sizes


class Log(NamedTuple):
    names: list[str]
    """Every action that was taken or offered."""
    actions: np.ndarray
    """`[rows]` indices into `names`."""
    rewards: np.ndarray
    propensities: np.ndarray | None
    offers: Offers
    contexts: dict[str, Column]
    notes: tuple[str, ...] = ()
    """What was left out in reading, and why."""

    @property
    def taken(self) -> np.ndarray:
        """For each name, whether any row took that action."""
        return np.bincount(self.actions, minlength=len(self.names)) > 0

    def take(self, rows: np.ndarray) -> "Log":
        contexts: dict[str, Column] = {
            name: Categories(each.codes[rows], each.names)
            if isinstance(each, Categories)
            else each[rows]
            for name, each in self.contexts.items()
        }
        return self._replace(
            actions=self.actions[rows], rewards=self.rewards[rows], contexts=contexts,
            propensities=None if self.propensities is None else self.propensities[rows],
            offers=self.offers._replace(sets=self.offers.sets[rows]),
        )  # fmt: skip

    def fingerprint(self, rows: int) -> str:
        """A digest of the first `rows` outcomes, by which a policy knows its own training log."""
        _, first, inverse = np.unique(self.actions[:rows], return_index=True, return_inverse=True)
        return hashlib.sha256(first[inverse].tobytes() + self.rewards[:rows].tobytes()).hexdigest()


def chunks(rows: np.ndarray, width: int) -> Iterator[np.ndarray]:
    """`rows` in pieces whose `[rows, width]` matrices are small."""
    step = max(CHUNK_CELLS // width, 1)
    return (rows[start : start + step] for start in range(0, len(rows), step))
