"""The columns of a table of episodes, each read as its role needs."""

import re
from collections.abc import Iterable, Mapping
from typing import NoReturn

import numpy as np

from tolman.bandit.spelling import check_spellings, count_levels, level
from tolman.data.fitting import Ordered
from tolman.data.layout import Layout, Names
from tolman.runtime.errors import TolmanError, suggest, warn
from tolman.tables import cells
from tolman.tables.columns import AMOUNT, CODE, MISSING, Categories, Column, column_key, take
from tolman.tables.table import Field, Table

MOST_CATEGORIES = 1000
_FLAGS = dict.fromkeys(["1", "true", "yes", "t", "y"], 1) | dict.fromkeys(
    ["0", "false", "no", "f", "n"], 0
)
_ABSENT = MISSING - {"none"}  # That is a fair name for doing nothing.
_FILL = "Fill it in. Or remove the row, and end the episode before it."


class Columns:
    def __init__(self, table: Table, layout: Layout) -> None:
        self.table, self._comma = table, layout.decimal_comma
        self._keys: dict[str, str] = {}
        declared = layout.categorical
        self._orders = {
            column_key(name): declared[name] if isinstance(declared, dict) else ()
            for name in (declared if isinstance(declared, dict) else self.names(declared))
        }

    def names(self, given: Names, apart_from: Iterable[str] = ()) -> list[str]:
        """A comma separates two names unless a column has it, and `*` matches anything."""
        taken, found = set(map(column_key, apart_from)), []
        for whole in [given] if isinstance(given, str) else given:
            for name in [whole] if self.table.has(whole) else map(str.strip, whole.split(",")):
                is_pattern = "*" in name and not self.table.has(name)
                found += self._matching(name, taken) if is_pattern else [name]
        return list(dict.fromkeys(filter(None, found)))

    def load(self, numbers: Iterable[str], texts: Iterable[str]) -> None:
        """`numbers` are the columns that may be kept as such, where the table declares them so."""
        fields = {name: Field(name, numeric=not self._is_declared(name)) for name in numbers}
        for name in (x for x in self._orders if x not in map(column_key, fields)):
            raise TolmanError(
                f"categorical has {name!r}, which is not among the columns that are read. "
                f"{suggest(name, fields)}"
            )
        fields |= {name: Field(name) for name in texts}
        self._keys = {name: f"c{index}" for index, name in enumerate(fields)}
        self.table.load({self._keys[name]: field for name, field in fields.items()})
        for warning in (x for source in self.table.sources for x in source.warnings):
            warn(warning)
        (self.rows,) = self.table.one("SELECT count(*) FROM rows")
        if not self.rows:
            raise TolmanError(
                f"{self.table.sources[0].name} has no rows. Give a log with at least one."
            )

    def features(self, name: str, rows: np.ndarray) -> Column:
        """Numbers, lists of numbers or text, at these rows. None of them may be missing."""
        if cells.holds_lists(self.table, self._keys[name]):
            found: Column = cells.vectors(self.table, self._keys[name], self._comma)
        else:
            found = self._numbers_or_text(name)
        if isinstance(found := take(found, rows), Categories):
            return self._tidy(name, found, rows)
        with np.errstate(over="ignore"):
            return self._complete(name, found.astype(np.float32), rows)

    def numbers(self, name: str, rows: np.ndarray) -> np.ndarray:
        found = self._read(name, numeric=True)
        assert not isinstance(found, Categories)
        return self._complete(name, found[rows], rows)

    def flags(self, name: str) -> np.ndarray:
        """1 or 0 for each row, and NaN where the cell is empty."""
        codes, words = self.text(name)
        known = _FLAGS | dict.fromkeys(MISSING, np.nan)
        found = np.array([*(known.get(level(x).lower(), -1) for x in words), np.nan])[codes]
        if not (sound := found != -1).all():
            self.refuse(name, sound, "Write true or false, or 1 or 0.")
        return found

    def text(self, name: str) -> Categories:
        return self.table.categories(self._keys[name])

    def times(self, name: str) -> np.ndarray:
        return cells.times(self.table, self._keys[name], name, self._comma)

    def is_copy(self, name: str, other: str) -> bool:
        """Whether the first rows of two columns that vary are equal, but for their signs."""
        ours, theirs = (f"ltrim({self._keys[x]}::TEXT, '-')" for x in (name, other))
        same = f"bool_and({ours} = {theirs}) AND count(DISTINCT {theirs}) > 10"
        return bool(self.table.one(f"SELECT {same} FROM (FROM rows LIMIT 1000)")[0])

    def refuse(
        self, name: str, sound: np.ndarray, cure: str, rows: np.ndarray | None = None
    ) -> NoReturn:
        """Stop at the first row that is not `sound`. That has an entry for each of `rows`."""
        everywhere = np.ones(self.rows, bool)
        everywhere[~sound if rows is None else rows[~sound]] = False
        cells.refuse(self.table, self._keys[name], name, everywhere, cure)

    def _matching(self, pattern: str, taken: set[str]) -> list[str]:
        shape = re.compile(".*".join(map(re.escape, column_key(pattern).split("*"))), re.S)
        free = [x.strip() for x in self.table.columns if column_key(x) not in {*taken, ""}]
        if not (found := [x for x in free if shape.fullmatch(column_key(x))]):
            raise TolmanError(f"No unused column matches {pattern!r}. {suggest(pattern, free)}")
        return found

    def _is_declared(self, name: str) -> bool:
        return column_key(name) in self._orders

    def _read(self, name: str, numeric: bool | None) -> Column:
        return cells.numbers_or_categories(self.table, self._keys[name], name, numeric, self._comma)

    def _numbers_or_text(self, name: str) -> Column:
        """A few words among numbers are damage, and true and false are numbers."""
        found = self._read(name, False if self._is_declared(name) else None)
        if not isinstance(found, Categories) or self._is_declared(name):
            return found
        counts = {x: n for x, n in count_levels(found).items() if x.lower() not in _ABSENT}
        numerals = sum(n for x, n in counts.items() if _is_numeral(x))
        is_numeric = 2 * numerals > sum(counts.values()) or counts.keys() <= {"true", "false"}
        return self._read(name, numeric=True) if is_numeric else found

    def _complete(self, name: str, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        if not (sound := np.isfinite(values).reshape(len(values), -1).all(axis=1)).all():
            needed = f"a list of {values.shape[1]} numbers" if values.ndim > 1 else "a number"
            self.refuse(name, sound, f"It must be {needed}. {_FILL}", rows)
        return values

    def _tidy(self, name: str, column: Categories, rows: np.ndarray) -> Categories:
        """With one name for each value: those that were declared, or else those that occur."""
        counts = +count_levels(column)
        declared = [level(x) for x in self._orders.get(column_key(name), ())]
        names = declared or sorted(x for x in counts if x.lower() not in _ABSENT)
        if len(names) > MOST_CATEGORIES:
            raise TolmanError(
                f"{name!r} is text with {len(names):,} values, past the limit of "
                f"{MOST_CATEGORIES:,}. Leave it out, or turn it into numbers."
            )
        places: Mapping[str, int] = {text: place for place, text in enumerate(names)}
        codes = np.array([*(places.get(level(x), -1) for x in column.names), -1], np.int32)
        codes = codes[column.codes]
        if not (sound := codes >= 0).all():
            listed = f"categorical lists only: {', '.join(names):.200}."
            self.refuse(name, sound, listed if declared else _FILL, rows)
        for warning in check_spellings(name, counts):
            warn(warning)
        return (Ordered if declared else Categories)(codes, names)


def _is_numeral(text: str) -> bool:
    return bool(re.fullmatch(f"{AMOUNT}([eE][-+]?[0-9]+)?", text)) and not re.fullmatch(CODE, text)
