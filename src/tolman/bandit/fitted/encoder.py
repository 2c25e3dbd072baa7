"""From numeric and categorical contexts to a matrix, the same way for a log and for one row."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tolman.bandit.checks import Context
from tolman.bandit.contexts import as_fields, read_fields
from tolman.tables.columns import Categories, Column, read_number
from tolman.tables.spelling import MOST_LEVELS, Levels, count_levels

KNOTS = 6


class BasisEncoder:
    """A number becomes a ramp between each pair of its knots, and a flag for being missing.

    That is a piecewise linear basis, flat beyond what was seen, so neither units nor outliers
    matter. A category becomes one-hot, and all zeros if it is empty, rare or new.
    """

    def __init__(
        self,
        columns: Mapping[str, np.ndarray | Sequence[str]],
        optional: Sequence[str] = (),
        is_literal: bool = False,
    ) -> None:
        self.columns = dict(columns)
        """For each name, an array of knots or a list of levels."""
        self.optional = tuple(optional)
        """The names that some rows of the log lacked, and that a context may therefore lack."""
        self.is_literal = is_literal
        """Whether `OSLO` differs from `Oslo`, as it does in the files of formats 1 and 2."""
        self.numeric = {name: isinstance(each, np.ndarray) for name, each in columns.items()}
        self._levels = {
            x: Levels(x, each, is_literal) for x, each in columns.items() if not self.numeric[x]
        }
        self.width = sum(len(each) for each in columns.values())

    def index(self, contexts: Mapping[str, Column]) -> list[np.ndarray]:
        """One `[rows]` array for each column: its numbers, or positions among its levels."""
        return [self._index(name, contexts[name]) for name in self.columns]

    def index_rows(self, rows: Sequence[Context], label: str = "context") -> list[np.ndarray]:
        """The same, from contexts as they are served."""
        names = list(self.columns)
        values = [read_fields(self._as_mapping(row), names, self.optional, label) for row in rows]
        return [
            np.array([self._index_value(name, row[place], label) for row in values])
            for place, name in enumerate(names)
        ]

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

    def pack(self) -> dict[str, Any]:
        return {
            "columns": list(self.columns.items()),
            "optional": self.optional,
            "is_literal": self.is_literal,
        }

    @classmethod
    def unpack(cls, content: Mapping[str, Any]) -> "BasisEncoder":
        return cls(
            dict(content["columns"]), content.get("optional", ()), content.get("is_literal", True)
        )

    def _index(self, name: str, column: Column) -> np.ndarray:
        if not isinstance(column, Categories):
            return column
        positions = [self._levels[name].position(text) for text in column.names]
        return np.array([*positions, -1], np.int32)[column.codes]

    def _index_value(self, name: str, value: object, label: str = "context") -> float:
        if self.numeric[name]:
            return read_number(name, value, label)
        return -1 if value is None else self._levels[name].find(value)

    def _as_mapping(self, row: Context) -> Context:
        """Vectors are logged as `x0`, `x1` and so on, so a policy fitted on those takes one."""
        if not hasattr(row, "keys") and all(re.match("x[0-9]", name) for name in self.columns):
            return as_fields(row)
        return row


def fit_encoder(contexts: Mapping[str, Column]) -> BasisEncoder:
    marks = {
        name: _levels(column) if isinstance(column, Categories) else _knots(column)
        for name, column in contexts.items()
    }
    return BasisEncoder(marks, [name for name, column in contexts.items() if _has_gaps(column)])


def is_uninformative(column: Column) -> bool:
    """Whether no feature comes of it: it is empty, or a category of which no value repeats."""
    return not _levels(column) if isinstance(column, Categories) else bool(np.isnan(column).all())


def _has_gaps(column: Column) -> bool:
    return bool((column.codes < 0 if isinstance(column, Categories) else np.isnan(column)).any())


def _levels(column: Categories) -> list[str]:
    return [name for name, count in count_levels(column).most_common(MOST_LEVELS) if count > 1]


def _knots(column: np.ndarray) -> np.ndarray:
    present = column[~np.isnan(column)]
    if not len(present):
        return np.zeros(1)
    return np.unique(np.quantile(present, np.linspace(0, 1, KNOTS), method="nearest"))
