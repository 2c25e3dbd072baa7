"""What a target would have done in each row of a log."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from tolman.bandit.logs.log import Log, chunks


class UniformTarget:
    """Every candidate of a row equally often."""

    def logged(self, log: Log) -> np.ndarray:
        """`[rows]`: the probability of the action that the log took."""
        return (1 / log.candidates.sizes)[log.candidates.sets]

    def expect(self, log: Log, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The mean of `[len(rows), actions]` values under the target."""
        return values.mean(axis=1, where=log.candidates.mask(rows, values.shape[1]))

    def unsupported(self, log: Log) -> tuple[float, list[str]]:
        """The share of its choices on which the log has no evidence, and their actions."""
        lacking = ~log.taken
        if not lacking.any():
            return 0.0, []
        names = [log.names[index] for index in np.flatnonzero(lacking)]
        return float(log.candidates.share(lacking).mean()), names

    def on_rows(self, log: Log, rows: np.ndarray) -> "Target":
        """The same target for `log`, which has only these rows of its own log."""
        return self


class Deterministic(NamedTuple):
    """One action for each row. Where the log has no such action, the reward model is no guide."""

    choices: np.ndarray
    """`[rows]` indices into `names`."""
    names: Sequence[str]
    """The log's actions, and then those that it lacks."""

    def logged(self, log: Log) -> np.ndarray:
        return (self.choices == log.actions) * 1.0

    def expect(self, log: Log, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        choices = self.choices[rows]
        known = choices < values.shape[1]
        chosen = values[np.arange(len(rows)), np.where(known, choices, 0)]
        return chosen if known.all() else np.where(known, chosen, values.mean(axis=1))

    def unsupported(self, log: Log) -> tuple[float, list[str]]:
        taken = np.pad(log.taken, (0, len(self.names) - len(log.names)))
        lacking = ~taken[self.choices]
        if len(log.candidates.sizes) > 1:
            lacking |= ~log.candidates.contain(self.choices, len(self.names))
        return float(lacking.mean()), [self.names[i] for i in np.unique(self.choices[lacking])]

    def on_rows(self, log: Log, rows: np.ndarray) -> "Target":
        return Deterministic(self.choices[rows], self.names)


class Stochastic:
    """A distribution over `actions` for each row. `probabilities(rows)` is `[rows, actions]`."""

    def __init__(
        self,
        log: Log,
        actions: Sequence[str],
        probabilities: Callable[[np.ndarray], np.ndarray],
        row_size: int = 0,
    ) -> None:
        self._codes, self._names = log.recode(actions)
        self._probabilities, self._row_size = probabilities, row_size + 2 * len(self._names)
        self._logged, self._lacking = np.zeros(len(log.actions)), np.zeros(len(actions))
        untaken = ~np.pad(log.taken, (0, len(self._names) - len(log.names)))[self._codes]
        for rows in chunks(np.arange(len(log.actions)), self._row_size):
            matrix = probabilities(rows)
            self._logged[rows] = np.vecdot(matrix, log.actions[rows, None] == self._codes)
            offered = log.candidates.mask(rows, len(self._names))[:, self._codes]
            self._lacking += matrix.sum(axis=0, where=untaken | ~offered)

    def logged(self, log: Log) -> np.ndarray:
        return self._logged

    def expect(self, log: Log, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        with_mean = np.column_stack([values, values.mean(axis=1)])
        values = with_mean[:, np.minimum(self._codes, len(log.names))]
        parts = chunks(np.arange(len(rows)), self._row_size)
        return np.concatenate([np.vecdot(self._probabilities(rows[x]), values[x]) for x in parts])

    def unsupported(self, log: Log) -> tuple[float, list[str]]:
        lacking = [self._names[code] for code in self._codes[self._lacking > 0]]
        return float(self._lacking.sum() / len(log.actions)), lacking

    def on_rows(self, log: Log, rows: np.ndarray) -> "Target":
        actions = [self._names[code] for code in self._codes]
        return Stochastic(log, actions, lambda x: self._probabilities(rows[x]), self._row_size)


class Weighted(NamedTuple):
    """Only the probability of each logged action is known, which is too little for a model."""

    probabilities: np.ndarray

    def logged(self, log: Log) -> np.ndarray:
        return self.probabilities

    def unsupported(self, log: Log) -> tuple[float, list[str]]:
        return 0.0, []

    def on_rows(self, log: Log, rows: np.ndarray) -> "Target":
        return Weighted(self.probabilities[rows])


Modelled: TypeAlias = UniformTarget | Deterministic | Stochastic
Target: TypeAlias = Modelled | Weighted


def choosing(log: Log, actions: Sequence[str], choices: np.ndarray) -> Deterministic:
    """The target that takes `actions[choices[row]]`."""
    codes, names = log.recode(actions)
    return Deterministic(codes[choices], names)
