"""Features as they come: numbers in any unit, text, missing values and nested keys.

The model's inputs stay in the user's units, so evidence never has to be rescaled. Only the prior
follows each number's mean and spread. That equals learning again from standardised numbers, and
so does not depend on the order of the rewards.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any, Self, TypeAlias

import numpy as np

from tolman.bandit.checks import Context
from tolman.bandit.contexts import is_within, read_row, split_rows
from tolman.bandit.online.moments import Spreads
from tolman.runtime.errors import warn
from tolman.runtime.trees import Tree
from tolman.tables.columns import holds_numbers, is_missing, level, read_number
from tolman.tables.spelling import MOST_LEVELS, Levels

FlatContext: TypeAlias = Mapping[str, object]


@dataclass(frozen=True, eq=False)
class AdaptiveEncoder:
    """The inputs are the numbers, then a flag for each that has been missing, then the levels.

    A value that it has not learned from has no input yet. It never changes: learning makes another.
    A feature that began with text and then had numbers has inputs of both kinds.
    """

    adapts = moves_prior = True

    names: tuple[str, ...]
    categorical: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()
    flagged: tuple[str, ...] = ()
    levels: Mapping[str, Levels] = field(default_factory=dict)
    moments: Spreads = field(default_factory=lambda: Spreads(*np.zeros((3, 0))))
    is_literal: bool = False
    """Whether it takes keys and words as they are spelled, as the files of formats 1 and 2 do."""

    @cached_property
    def width(self) -> int:
        return len(self._inputs) - 1

    @property
    def numeric(self) -> dict[str, bool]:
        """Each value that it reads, with true for a number."""
        return dict.fromkeys(self.numbers, True) | dict.fromkeys(self.levels, False)

    def read(self, context: Context, label: str = "context") -> FlatContext:
        row = read_row(context, self.names, label, self.is_literal)
        for name in self.numbers:
            self._number(name, row.get(name), label)
        return row

    def read_many(self, contexts: Any, count: int, label: str = "context") -> list[FlatContext]:
        return [self.read(each, label) for each in split_rows(contexts, count, label)]

    def encode_one(self, context: Context) -> np.ndarray:
        return self.encode([read_row(context, self.names, is_literal=self.is_literal)])[0]

    def encode(self, rows: Sequence[FlatContext]) -> np.ndarray:
        """`[rows, width]`"""
        inputs, numbers = np.zeros((len(rows), self.width)), self._numbers(rows)
        missing, start = np.isnan(numbers), len(self.numbers) + len(self.flagged)
        inputs[:, : len(self.numbers)] = np.where(missing, self._stand_ins, numbers)
        inputs[:, len(self.numbers) : start] = missing[:, self._flagged]
        for name, levels in self.levels.items():
            for index, row in enumerate(rows):
                if not is_missing(value := row.get(name)) and (found := levels.find(value)) >= 0:
                    inputs[index, start + found] = 1
            start += len(levels.positions)
        return inputs

    def with_kinds(self, rows: Sequence[Any]) -> Self:
        """Knowing, of each name that has its first value in `rows`, whether it is a number."""
        kinds = self._new_kinds(rows)
        levels = {
            **self.levels,
            **{x: Levels(x, (), self.is_literal) for x in kinds if not kinds[x]},
        }
        mixed = [name for name, known in levels.items() if self._gains_numbers(known, rows)]
        numbers = (*self.numbers, *(name for name in kinds if kinds[name]), *mixed)
        if not (kinds or mixed):
            return self
        moments = Spreads(*np.pad(self.moments, ((0, 0), (0, len(numbers) - len(self.numbers)))))
        return replace(self, numbers=numbers, levels=levels, moments=moments)

    def extended(self, rows: Sequence[FlatContext], observations: int) -> Self:
        """With an input for whatever is new in `rows`, which follow `observations` others."""
        grown = self.with_kinds(rows)
        levels = {name: grown._with_new_levels(each, rows) for name, each in grown.levels.items()}
        missing = np.isnan(grown._numbers(rows)).any(axis=0)
        missing[len(self.numbers) :] |= observations > 0
        flagged = [*self.flagged, *(grown.numbers[index] for index in missing.nonzero()[0])]
        return replace(grown, flagged=tuple(dict.fromkeys(flagged)), levels=levels)

    def measured(self, rows: Sequence[FlatContext]) -> Self:
        """With the numbers of `rows` in its means and spreads."""
        return replace(self, moments=self.moments.add(self._numbers(rows)))

    def is_like(self, other: Any) -> bool:
        """Whether the two have the same inputs, and the same prior."""
        return self._inputs == other._inputs and np.array_equal(self._standard, other._standard)

    def basis(self) -> np.ndarray:
        """The inputs and their constant are this matrix times their standardised form."""
        basis, (centres, scales) = np.eye(self.width + 1), self._standard
        numbers = np.arange(len(self.numbers))
        basis[numbers, numbers], basis[numbers, -1] = scales, centres
        basis[self._flagged, len(numbers) + np.arange(len(self.flagged))] = -centres[self._flagged]
        return basis

    def columns_from(self, earlier: Any) -> np.ndarray:
        """The matrix from an `earlier` encoder's inputs to these. A new number was missing then."""
        columns = np.zeros((earlier.width + 1, self.width + 1))
        known = {key: index for index, key in enumerate(earlier._inputs)}
        for index, key in enumerate(self._inputs):
            if key in known:
                columns[known[key], index] = 1
            elif key[0] == "flag" and key[1] not in earlier.numbers:
                columns[-1, index] = 1
        return columns

    def pack(self) -> Tree:
        levels = [(name, list(each.positions)) for name, each in self.levels.items()]
        return {
            "numbers": self.numbers,
            "flagged": self.flagged,
            "levels": levels,
            "moments": np.array(self.moments),
            "is_literal": self.is_literal,
        }

    def unpack(self, content: Tree) -> Self:
        numbers, flagged = tuple(content["numbers"]), tuple(content["flagged"])
        is_literal = content.get("is_literal", True)
        levels = {name: Levels(name, each, is_literal) for name, each in content["levels"]}
        moments = Spreads(*content["moments"].reshape(3, len(numbers)))
        return replace(
            self,
            numbers=numbers,
            flagged=flagged,
            levels=levels,
            moments=moments,
            is_literal=is_literal,
        )

    def _numbers(self, rows: Sequence[FlatContext]) -> np.ndarray:
        return np.array([[self._number(x, row.get(x)) for x in self.numbers] for row in rows])

    def _number(self, name: str, value: object, label: str = "context") -> float:
        return math.nan if self._is_level(name, value) else read_number(name, value, label)

    def _is_level(self, name: str, value: object) -> bool:
        if name not in self.levels or is_missing(value):
            return False
        is_known = level(value) in self.levels[name].positions
        return is_known or name not in self.numbers or not holds_numbers([value])

    def _gains_numbers(self, known: Levels, rows: Sequence[FlatContext]) -> bool:
        """Whether a feature that has had only text has its first number in `rows`."""
        if known.name in self.numbers or self._is_declared(known.name):
            return False
        values = (row.get(known.name) for row in rows)
        numbers = (x for x in values if type(x) is not bool and isinstance(x, Real))
        return any(not is_missing(x) and level(x) not in known.positions for x in numbers)

    def _new_kinds(self, rows: Sequence[FlatContext]) -> dict[str, bool]:
        known = self.numeric
        names = dict.fromkeys(name for row in rows for name in row if name not in known)
        kinds = {name: holds_numbers(row.get(name) for row in rows) for name in names}
        return {
            name: bool(numeric) and not self._is_declared(name)
            for name, numeric in kinds.items()
            if numeric is not None or self._is_declared(name)
        }

    def _is_declared(self, name: str) -> bool:
        return any(is_within(name, each) for each in self.categorical)

    def _with_new_levels(self, known: Levels, rows: Sequence[FlatContext]) -> Levels:
        values = [x for row in rows if self._is_level(known.name, x := row.get(known.name))]
        for text in dict.fromkeys(map(level, values)):
            if text not in known.positions and len(known.positions) >= MOST_LEVELS:
                warn(
                    f"{known.name!r} has over {MOST_LEVELS} values. All further new values are "
                    "treated as a single value."
                )
                break
            if known.find(text) < 0:
                known = Levels(known.name, [*known.positions, text], self.is_literal)
        return known

    @cached_property
    def _inputs(self) -> list[tuple[str, ...]]:
        levels = (("level", name, text) for name, x in self.levels.items() for text in x.positions)
        numbers = (("number", name) for name in self.numbers)
        return [*numbers, *(("flag", name) for name in self.flagged), *levels, ("constant",)]

    @cached_property
    def _flagged(self) -> np.ndarray:
        return np.array([self.numbers.index(name) for name in self.flagged], int)

    @cached_property
    def _standard(self) -> np.ndarray:
        return self.moments.standardisation()

    @cached_property
    def _stand_ins(self) -> np.ndarray:
        """For a missing number: 0 beside its flag, and its centre while it has no flag."""
        values = self._standard[0].copy()
        values[self._flagged] = 0
        return values
