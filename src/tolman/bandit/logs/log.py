"""A checked log, as arrays."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tolman.bandit.logs.candidates import Candidates
from tolman.bandit.tables.columns import Categories, Column

CHUNK_CELLS = 2**19


class Log(NamedTuple):
    names: list[str]
    """Every action that was taken or offered."""
    actions: np.ndarray
    """`[rows]` indices into `names`."""
    rewards: np.ndarray
    propensities: np.ndarray | None
    candidates: Candidates
    contexts: dict[str, Column]
    warnings: tuple[str, ...] = ()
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
            candidates=self.candidates._replace(sets=self.candidates.sets[rows]),
        )  # fmt: skip

    def fingerprint(self, rows: int) -> str:
        """A digest of the first `rows` outcomes, by which a policy knows its own training log."""
        _, first, inverse = np.unique(self.actions[:rows], return_index=True, return_inverse=True)
        return hashlib.sha256(first[inverse].tobytes() + self.rewards[:rows].tobytes()).hexdigest()


def chunks(rows: np.ndarray, width: int) -> Iterator[np.ndarray]:
    """`rows` in pieces whose `[rows, width]` matrices are small."""
    step = max(CHUNK_CELLS // width, 1)
    return (rows[start : start + step] for start in range(0, len(rows), step))
