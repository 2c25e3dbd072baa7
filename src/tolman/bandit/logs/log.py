"""A checked log, as arrays."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tolman.bandit.logs.candidates import Candidates
from tolman.tables.columns import Column, take, text_key
from tolman.tables.spelling import spelling_key

CHUNK_CELLS = 2**19


class ItemTable(NamedTuple):
    """The features of each of a log's actions."""

    columns: dict[str, Column]
    """Each is `[actions]`."""
    listed: np.ndarray
    """`[actions]`: whether the user's table has the action. If not, its features are missing."""

    def take(self, actions: np.ndarray) -> "ItemTable":
        columns = {name: take(column, actions) for name, column in self.columns.items()}
        return ItemTable(columns, self.listed[actions])


class Log(NamedTuple):
    names: list[str]
    """Every action that was taken or offered, or is in `items`."""
    actions: np.ndarray
    """`[rows]` indices into `names`."""
    rewards: np.ndarray
    propensities: np.ndarray | None
    candidates: Candidates
    contexts: dict[str, Column]
    warnings: tuple[str, ...] = ()
    """What was left out in reading, and what looked wrong."""
    items: ItemTable | None = None
    decisions: np.ndarray | None = None
    """`[rows]`: for a `DecisionLog`, the key of each decision."""

    @property
    def taken(self) -> np.ndarray:
        """For each name, whether any row took that action."""
        return np.bincount(self.actions, minlength=len(self.names)) > 0

    def spelled(self, actions: Sequence[str]) -> list[str]:
        """Each as the log spells it."""
        exact, near = set(self.names), {spelling_key(name): name for name in self.names}
        return [name if name in exact else near.get(spelling_key(name), name) for name in actions]

    def recode(self, actions: Sequence[str]) -> tuple[np.ndarray, list[str]]:
        """`actions` as indices into a list of `names`, followed by those that it lacks.

        An action may respell a name, unless that name is among the `actions` too.
        """
        names, given = list(self.names), set(actions)
        free = {spelling_key(name): code for code, name in enumerate(names) if name not in given}
        index = {text_key(name): code for code, name in enumerate(names)}
        index |= {name: code for code, name in enumerate(names)}
        for name in actions:
            if text_key(name) not in index and spelling_key(name) in free:
                index[text_key(name)] = free.pop(spelling_key(name))
        for name in actions:
            if name not in index and index.setdefault(text_key(name), len(names)) == len(names):
                names.append(name)
        codes = [index.get(name, index[text_key(name)]) for name in actions]
        return np.array(codes, np.int32), names

    def take(self, rows: np.ndarray) -> "Log":
        return self._replace(
            actions=self.actions[rows],
            rewards=self.rewards[rows],
            contexts={name: take(column, rows) for name, column in self.contexts.items()},
            propensities=None if self.propensities is None else self.propensities[rows],
            candidates=self.candidates._replace(sets=self.candidates.sets[rows]),
            decisions=None if self.decisions is None else self.decisions[rows],
        )

    def with_actions(self, kept: Sequence[int]) -> "Log":
        """With only these actions, in this order. They must include all that were taken."""
        codes = np.full(len(self.names), -1)
        codes[kept] = np.arange(len(kept))
        return self._replace(
            names=[self.names[index] for index in kept],
            actions=codes[self.actions],
            candidates=self.candidates.recoded(codes),
            items=self.items and self.items.take(np.array(kept)),
        )

    def fingerprint(self, rows: int) -> str:
        """A digest of the first `rows` outcomes, by which a policy knows its own training log."""
        _, first, inverse = np.unique(self.actions[:rows], return_index=True, return_inverse=True)
        return hashlib.sha256(first[inverse].tobytes() + self.rewards[:rows].tobytes()).hexdigest()


def chunks(rows: np.ndarray, width: int) -> Iterator[np.ndarray]:
    """`rows` in pieces whose `[rows, width]` matrices are small."""
    step = max(CHUNK_CELLS // width, 1)
    return (rows[start : start + step] for start in range(0, len(rows), step))
