"""The columns of a table that a user names: exactly, by a pattern, or by a nested key."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import chain

import numpy as np

from tolman.runtime.errors import TolmanError, suggest
from tolman.tables.cells import Cells
from tolman.tables.columns import (
    Categories,
    Column,
    column_key,
    holds_numbers,
    natural_key,
    read_column,
    read_number,
    take,
)
from tolman.tables.spelling import merged
from tolman.tables.table import Field, Table


class NamedColumns:
    """First `add` or `request` the columns that will be wanted, then `load`, and then read them."""

    def __init__(
        self,
        table: Table,
        among: Iterable[str] | None = None,
        barred: Mapping[str, str] | None = None,
    ) -> None:
        """`barred` has the columns that are never features, each with a sentence that says why."""
        self.table = table
        self._barred = {column_key(name): why for name, why in (barred or {}).items()}
        names = (name.strip() for name in (table.columns if among is None else among))
        self.usable = [x for x in dict.fromkeys(names) if x and column_key(x) not in self._barred]
        """The columns that a pattern may match."""
        self._fields: dict[str, Field] = {}
        self._keys: dict[str, str] = {}
        self._spellings: dict[str, str] = {}
        self._exact = set(table.columns)
        self._leaves = cache(lambda root: self[root].leaves())

    def __getitem__(self, name: str) -> Cells:
        """The loaded column that is `name`, or that nests it."""
        root = self._roots(name)[0]
        if root not in self._keys:
            root = self._spellings[column_key(root)]
        return Cells(self.table, self._keys[root], name)

    def split(self, given: str | Iterable[str] | None) -> list[str]:
        """Each name or pattern. A comma separates two, unless it is in a column's own name."""
        names = [given] if isinstance(given, str) else map(str, () if given is None else given)
        parts = [x for name in names for x in ([name] if self.table.has(name) else name.split(","))]
        return [x if x in self._exact else x.strip() for x in parts if x.strip()]

    def expand(self, given: str | Iterable[str], apart_from: Iterable[str] = ()) -> list[str]:
        """The same, with each pattern replaced by the whole columns that it matches."""
        taken, found = set(map(column_key, apart_from)), []
        free = [name for name in self.usable if column_key(name) not in taken]
        for name in self.split(given):
            if not self._is_pattern(name):
                found.append(name)
            elif matching := [each for each in free if self._fits(name, each)]:
                found += _by_number(matching)
            else:
                raise TolmanError(f"No unused column matches {name!r}. {suggest(name, free)}")
        return list(dict.fromkeys(found))

    def add(self, names: Iterable[str], numeric: bool = False) -> None:
        """Whole columns. With `numeric`, those that the sources hold as numbers are kept so."""
        self._fields |= {name: Field(name, numeric=numeric) for name in names}

    def request(self, names: Iterable[str]) -> None:
        """The columns that hold whatever these names, patterns and nested keys ask for."""
        self.add(root for name in names for root in self._roots(name))

    def load(self, **others: Field) -> None:
        """`others` are further columns, under keys of the caller's own."""
        self._keys = {name: f"c{index}" for index, name in enumerate(self._fields)}
        self._spellings = {column_key(name): name for name in reversed(self._fields)}
        self.table.load(others | {self._keys[x]: field for x, field in self._fields.items()})

    def offers(self, name: str) -> bool:
        """Whether any column is, or may hold, what `name` asks for."""
        return all(map(self.table.has, self._roots(name)))

    def features(self, names: Iterable[str], categorical: Iterable[str]) -> dict[str, Column]:
        """Every column and nested value that the names and patterns ask for."""
        kinds: dict[str, tuple[str, bool | None]] = {}
        for given, numeric in (names, None), (categorical, False):
            for leaf in chain.from_iterable(map(self.matches, given)):
                kinds[column_key(leaf)] = kinds.get(column_key(leaf), (leaf,))[0], numeric
        return {leaf: _labelled(self.read(leaf, numeric)) for leaf, numeric in kinds.values()}

    def matches(self, name: str) -> list[str]:
        if why := self._barred.get(column_key(name)):
            raise TolmanError(f"{name!r} {why}")
        leaves = [leaf for root in self._roots(name) for leaf in self._leaves(root)[1] or [root]]
        found = [leaf for leaf in leaves if any(self._fits(name, key) for key in _prefixes(leaf))]
        if not found:
            raise TolmanError(f"{self.table.name} has no column {name!r}. {suggest(name, leaves)}")
        return found

    def read(self, name: str, numeric: bool | None) -> Column:
        """One column or nested value, as it is spelled. If no row nests it, all rows lack it."""
        root = self._roots(name)[0]
        if root == name and (numeric is not None or not self._leaves(root)[1]):
            return self[name].column(numeric, as_written=True)
        codes, leaves = self._leaves(root)
        for leaf, values in leaves.items():
            if column_key(leaf) == column_key(name):
                if self.table.forgives and numeric is not False and holds_numbers(values):
                    values = list(map(_number_or_none, values))
                return take(read_column(name, values, numeric), codes)
        return take(read_column(name, [None], numeric), np.zeros(self.table.count(), int))

    def _roots(self, name: str) -> list[str]:
        """The table's own columns that `name` asks for, or asks for a part of."""
        if self.table.has(name):
            return [name]
        prefixes = list(_prefixes(name))
        roots = [root for root in self.usable if any(self._fits(x, root) for x in prefixes)]
        return roots or [name]

    def _is_pattern(self, name: str) -> bool:
        return "*" in name and not self.table.has(name)

    def _fits(self, pattern: str, name: str) -> bool:
        if not self._is_pattern(pattern):
            return column_key(pattern) == column_key(name)
        parts = map(re.escape, column_key(pattern).split("*"))
        return re.fullmatch(".*".join(parts), column_key(name), re.S) is not None


def _labelled(column: Column) -> Column:
    return merged(column) if isinstance(column, Categories) else column


def _number_or_none(value: object) -> float | None:
    try:
        return read_number("", value)
    except TolmanError:
        return None


def _by_number(names: list[str]) -> list[str]:
    """Names that differ only in their numbers are put in the order of those."""
    stems = {tuple(natural_key(name)[::2]) for name in names}
    return sorted(names, key=natural_key) if len(stems) == 1 else names


def _prefixes(name: str) -> Iterator[str]:
    """`user.home.city`, then `user.home`, then `user`."""
    while name:
        yield name
        name = name.rpartition(".")[0]
