"""The chosen columns of several sources, as one table."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from tolman.runtime.errors import TolmanError, suggest
from tolman.tables.arrow import Array, is_number, is_text, joined, pa, tidied
from tolman.tables.columns import column_key
from tolman.tables.folders import Partitions
from tolman.tables.json_lines import ABSENT
from tolman.tables.margins import count_total_rows, count_unit_rows
from tolman.tables.numerals import DecimalMarks, marks_in
from tolman.tables.options import ReadOptions, missing_values
from tolman.tables.sources import Database, Place, Source, explained
from tolman.tables.spool import Spool

_SAMPLE = 200


class Field(NamedTuple):
    """A column to load."""

    name: str
    optional: bool = False
    pointer: str | None = None
    """Where it is in a JSON line, if that is not to be found by its name."""
    numeric: bool = False
    """Whether a float32 keeps its bits. Otherwise, it is the number that it prints as."""


class TablePart:
    """A source, with the columns that the names of its folders add."""

    def __init__(self, source: Source, partitions: Partitions) -> None:
        self.source, self.units = source, 0
        self.categories: set[Place | None] = set()
        """The places of the columns that it declares to be categories, once they are read."""
        self._places: dict[str, list[int]] = {}
        for place, name in enumerate(source.columns):
            self._places.setdefault(column_key(name), []).append(place)
        added = {x: value for x, value in partitions.items() if column_key(x) not in self._places}
        self._constants = {column_key(name): value for name, value in added.items()}
        self.columns = [*source.columns, *added]

    def find(self, name: str) -> int | None:
        """The position of the column `name`, regardless of case and spaces unless two differ so."""
        near = self._places.get(column_key(name), [])
        if len(near) < 2:
            return next(iter(near), None)
        exact = [place for place in near if self.source.columns[place] == name]
        if len(exact) != 1:
            raise TolmanError(
                f"{self.source.name} has {len(near)} columns named {name!r}. Rename all but one."
            )
        return exact[0]

    def read(
        self, fields: Sequence[Field], missing: set[str], spool: Spool
    ) -> tuple[list[Array], list[str]]:
        """The cells of each field without the rows of units and totals, and what was left out."""
        source, places = self.source, [self._place(field) for field in fields]
        wanted = list(dict.fromkeys([0, *(place for place in places if place is not None)]))
        with explained(source.name):
            found = dict(zip(wanted, spool.keep(self._batches(wanted)), strict=True))
        totals = 0
        if source.pointers is None:
            self.units = count_unit_rows(list(found.values()), missing)
            totals = count_total_rows([cells[self.units :] for cells in found.values()])
        rows = len(found[0]) - self.units - totals
        columns = [
            self._constant(field, rows) if place is None else found[place].slice(self.units, rows)
            for field, place in zip(fields, places, strict=True)
        ]
        skipped = {"units": self.units, "totals": totals}
        notes = [f"Rows of {x} skipped in {source.name}: {n}." for x, n in skipped.items() if n]
        return columns, notes

    def _batches(self, places: list[Place]) -> Iterator[list[Array]]:
        for batch in self.source.read(places):
            self.categories.update(compress(places, map(_holds_categories, batch)))
            yield [tidied(cells) for cells in batch]

    def _place(self, field: Field) -> Place | None:
        if self.source.pointers is not None and field.pointer is not None:
            return field.pointer
        place = self.find(field.name)
        if place is not None or column_key(field.name) in self._constants:
            return place
        if self.source.pointers is not None:  # A line of JSON may lack any key.
            return ABSENT
        if not field.optional:
            raise _missing(self.source.name, field.name, self.columns)
        return None

    def _constant(self, field: Field, rows: int) -> Array:
        value = pa.scalar(self._constants.get(column_key(field.name)), pa.string())
        return pa.chunked_array([pa.repeat(value, rows)])


class Table:
    """After `load`, `cells` has a column for each field, in the order of the rows."""

    def __init__(self, database: Database, parts: list[TablePart], options: ReadOptions) -> None:
        self.database, self.options, self.name = database, options, parts[0].source.name
        self._parts = [part for part in parts if part.source.columns]  # Spark leaves empty files.
        self.sources = [part.source for part in self._parts]
        self.warnings = [warning for part in parts for warning in part.source.warnings]
        """What was left out, or read otherwise than it was written. Reading cells adds to them."""
        names = dict.fromkeys(name for part in self._parts for name in part.columns)
        unlisted = {name for source in self.sources for name in source.unlisted}
        self.columns = [name for name in names if name not in unlisted]
        self.cells: dict[str, Array] = {}
        self.stand_ins: dict[str, np.ndarray] = {}
        """For each key of `cells`, the rows whose number was read as a missing value."""
        self.forgives = False
        """Whether a feature's cell that cannot be read is missing, and no error."""
        self._starts, self._keys = [0], set(map(column_key, names))
        self._rows: np.ndarray | None = None
        self._spool, self._in_use = Spool(), ""

    def has(self, name: str) -> bool:
        return column_key(name) in self._keys

    def load(self, fields: dict[str, Field]) -> None:
        for field in fields.values():
            if not field.optional and not self.has(field.name):
                raise _missing(self.name, field.name, self.columns)
        pieces: dict[str, list[Array]] = {key: [] for key in fields}
        missing, _ = missing_values(self.options)
        for part in self._parts:
            columns, notes = part.read(list(fields.values()), missing, self._spool)
            for key, cells in zip(fields, columns, strict=True):
                pieces[key].append(cells)
            self.warnings += notes
            self._starts.append(self._starts[-1] + len(columns[0]))
        for key, field in fields.items():
            cells = joined(pieces.pop(key))
            if cells.type == pa.float32() and not field.numeric:
                cells = cells.cast(pa.string()).cast(pa.float64())
            self.cells[key] = cells

    def column(self, key: str) -> Array:
        """One of `cells`. Those that were used before it leave memory."""
        if key != self._in_use:
            self._spool.release()
            self._in_use = key
        return self.cells[key]

    def keep(self, rows: np.ndarray) -> None:
        """Keep only these of the loaded rows, in this order."""
        for key, cells in self.cells.items():
            # Ordinary strings hold at most 2 GiB in the one piece that `take` makes.
            self.cells[key] = (cells.cast(pa.large_string()) if is_text(cells) else cells).take(
                rows
            )
        self._rows = rows

    def count(self) -> int:
        return self._starts[-1] if self._rows is None else len(self._rows)

    def where(self, row: int) -> str:
        """Row 1 is the first below the header."""
        place = row if self._rows is None else int(self._rows[row])
        number = bisect_right(self._starts, place) - 1
        part = self._parts[number]
        return f"row {place - self._starts[number] + part.units + 1:,} of {part.source.name}"

    def declares_text(self, name: str) -> bool:
        """Whether a source with types holds `name` as text, and no row of units made it so."""
        places = ((part, part.find(name)) for part in self._parts if not part.units)
        return any(at is not None and part.source.declares_text(at) for part, at in places)

    def is_written(self, name: str) -> bool:
        """Whether any source holds the numbers of `name` as text, which a country may spell."""
        places = ((part.source, part.find(name)) for part in self._parts)
        return any(at is not None and (x.is_written or x.declares_text)(at) for x, at in places)

    def declares_categories(self, name: str) -> bool:
        return any(part.find(name) in part.categories for part in self._parts if part.categories)

    @cached_property
    def holds_numbers(self) -> bool:
        """Whether any loaded column has a type of numbers."""
        return any(map(is_number, self.cells.values()))

    @cached_property
    def separators(self) -> set[str]:
        return {source.separator for source in self.sources if source.separator}

    @cached_property
    def marks(self) -> DecimalMarks:
        """Those of the first numbers in the loaded columns."""
        return marks_in(joined([x[:_SAMPLE] for x in self.cells.values() if is_text(x)]))


def _holds_categories(cells: Array) -> bool:
    kind = cells.type
    return pa.types.is_dictionary(kind) and kind.value_type in (pa.string(), pa.large_string())


def _missing(source: str, name: str, columns: Sequence[str]) -> TolmanError:
    if not (names := [column.strip() for column in columns if column.strip()]):
        return TolmanError(f"{source} is empty. Give a table with at least one row.")
    return TolmanError(f"{source} has no column {name!r}. {suggest(name, names)}")
