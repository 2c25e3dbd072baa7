"""From numeric and categorical contexts to a matrix, the same way for a log and for one row."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tolman.bandit.contexts import level, read_fields
from tolman.bandit.tables.columns import LARGEST, MISSING, Categories, Column
from tolman.runtime.errors import TolmanError

KNOTS = 6
LEVELS = 100
"""A categorical column keeps this many of its commonest values. The rest share one profile."""


class Encoder:
    """A number becomes a ramp between each pair of its knots, and a flag for being missing.

    That is a piecewise linear basis, flat beyond what was seen, so neither units nor outliers
    matter. A category becomes one-hot, and all zeros if it is empty, rare or new.
    """

    def __init__(self, columns: Mapping[str, np.ndarray | Sequence[str]]) -> None:
        self.columns = dict(columns)
        """For each name, an array of knots or a list of levels."""
        self.numeric = {name: isinstance(each, np.ndarray) for name, each in columns.items()}
        self._positions = {
            name: {level: index for index, level in enumerate(levels)}
            for name, levels in columns.items()
            if not self.numeric[name]
        }
        self.width = sum(len(each) for each in columns.values())

    def index(self, contexts: Mapping[str, Column]) -> list[np.ndarray]:
        """One `[rows]` array for each column: its numbers, or positions among its levels."""
        return [self._index(name, contexts[name]) for name in self.columns]

    def index_row(self, row: Mapping[str, Any]) -> list[np.ndarray]:
        values = zip(self.columns, read_fields(row, list(self.columns)), strict=True)
        return [np.array([self._index_value(name, value)]) for name, value in values]

    def encode(self, indexed: Sequence[np.ndarray], rows: np.ndarray) -> np.ndarray:
        """`[len(rows), width]` features between 0 and 1."""
        blocks = [np.zeros((len(rows), 0))]
        for marks, column in zip(self.columns.values(), indexed, strict=True):
            values = column[rows, None]
            if isinstance(marks, np.ndarray):
                ramps = np.clip((values - marks[:-1]) / (marks[1:] - marks[:-1]), 0, 1)
                blocks += [np.where(np.isnan(values), 0.0, ramps), np.isnan(values)]
            else:
                blocks.append(values == np.arange(len(marks)))
        return np.concatenate(blocks, axis=1)

    def _index(self, name: str, column: Column) -> np.ndarray:
        if not isinstance(column, Categories):
            return column
        positions = [self._index_value(name, level) for level in column.names]
        return np.array([*positions, -1], np.int32)[column.codes]

    def _index_value(self, name: str, value: Any) -> float:
        if not self.numeric[name]:
            return -1 if value is None else self._positions[name].get(level(value), -1)
        if str(value).strip().lower() in MISSING:
            return math.nan
        try:
            if abs(number := float(value)) < LARGEST:
                return number
        except (TypeError, ValueError, OverflowError):
            pass
        raise TolmanError(f"context[{name!r}] is {value!r:.60}. Give a finite number, or None.")


def fit_encoder(contexts: Mapping[str, Column]) -> Encoder:
    return Encoder(
        {
            name: _levels(column) if isinstance(column, Categories) else _knots(column)
            for name, column in contexts.items()
        }
    )


def is_uninformative(column: Column) -> bool:
    """Whether no feature comes of it: it is empty, or a category of which no value repeats."""
    return not _levels(column) if isinstance(column, Categories) else bool(np.isnan(column).all())


def _levels(column: Categories) -> list[str]:
    counts: Counter[str] = Counter()
    seen = np.bincount(column.codes + 1, minlength=len(column.names) + 1)[1:]
    for name, count in zip(column.names, seen.tolist(), strict=True):
        counts[level(name)] += count
    return [name for name, count in counts.most_common(LEVELS) if count > 1]


def _knots(column: np.ndarray) -> np.ndarray:
    present = column[~np.isnan(column)]
    if not len(present):
        return np.zeros(1)
    return np.unique(np.quantile(present, np.linspace(0, 1, KNOTS), method="nearest"))
