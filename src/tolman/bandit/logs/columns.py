"""The columns of a table that a user names: exactly, by a pattern, or by a nested key."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache

import numpy as np

from tolman.bandit.contexts import read_column
from tolman.runtime.errors import TolmanError, suggest
from tolman.tables import cells
from tolman.tables.columns import Column, column_key, take
from tolman.tables.table import Field, Table


class NamedColumns:
    """`request` says which columns will be wanted. Once the table is loaded, they can be read."""

    def __init__(
        self, table: Table, columns: Iterable[str], roles: Mapping[str, str], decimal_comma: bool
    ) -> None:
        """`roles` names the columns that hold outcomes, and so are never features."""
        self._table, self._decimal_comma = table, decimal_comma
        self._roles = {column_key(name): role for role, name in roles.items()}
        usable = (name.strip() for name in columns if column_key(name) not in {*self._roles, ""})
        self.usable = list(dict.fromkeys(usable))
        """The columns that a pattern may match."""
        self.fields: dict[str, Field] = {}
        self._leaves = cache(self._find_leaves)

    def split(self, given: str | Iterable[str] | None) -> list[str]:
        """Each name or pattern. A comma separates two, unless it is in a column's own name."""
        names = [given] if isinstance(given, str) else map(str, () if given is None else given)
        parts = (
            part
            for name in names
            for part in ([name] if self._table.has(name) else name.split(","))
        )
        return [
            name if name in self._table.columns else name.strip() for name in parts if name.strip()
        ]

    def request(self, names: Iterable[str]) -> None:
        for root in [root for name in names for root in self._roots(name)]:
            if Field(root) not in self.fields.values():
                self.fields[f"c{len(self.fields)}"] = Field(root)

    def offers(self, name: str) -> bool:
        """Whether any column is, or may hold, what `name` asks for."""
        return all(map(self._table.has, self._roots(name)))

    def features(self, names: Iterable[str], categorical: Iterable[str]) -> dict[str, Column]:
        """Every column and nested value that the names and patterns ask for."""
        kinds: dict[str, tuple[str, bool | None]] = {}
        for given, numeric in (names, None), (categorical, False):
            for leaf in (leaf for name in given for leaf in self.matches(name)):
                kinds[column_key(leaf)] = kinds.get(column_key(leaf), (leaf,))[0], numeric
        return {leaf: self.read(leaf, numeric) for leaf, numeric in kinds.values()}

    def matches(self, name: str) -> list[str]:
        if role := self._roles.get(column_key(name)):
            raise TolmanError(f"{name!r} is the log's {role}. Take it out of the context.")
        leaves = [leaf for root in self._roots(name) for leaf in self._leaves(root)[1] or [root]]
        found = [leaf for leaf in leaves if any(self._fits(name, key) for key in _prefixes(leaf))]
        if not found:
            source = self._table.sources[0].name
            raise TolmanError(f"{source} has no column {name!r}. {suggest(name, leaves)}")
        return found

    def read(self, name: str, numeric: bool | None) -> Column:
        """One column, or one nested value. A value that no row nests is missing in all."""
        root = self._roots(name)[0]
        if root == name and (numeric is not None or not self._leaves(root)[1]):
            return cells.numbers_or_categories(*self._arguments(name), numeric, self._decimal_comma)
        codes, leaves = self._leaves(root)
        for leaf, values in leaves.items():
            if column_key(leaf) == column_key(name):
                return take(read_column(name, values, numeric), codes)
        (rows,) = self._table.one("SELECT count(*) FROM rows")
        return take(read_column(name, [None], numeric), np.zeros(rows, int))

    def numbers(self, name: str) -> np.ndarray:
        return cells.numbers(*self._arguments(name), self._decimal_comma)

    def times(self, name: str) -> np.ndarray:
        return cells.times(*self._arguments(name), self._decimal_comma)

    def values(self, name: str, numeric: bool | None) -> list[object]:
        return cells.values(*self._arguments(name), numeric, self._decimal_comma)

    def refuse(self, name: str, sound: np.ndarray, cure: str) -> None:
        """Stop at the first row that is not `sound`, if there is one."""
        if not sound.all():
            cells.refuse(*self._arguments(name), sound, cure)

    def _arguments(self, name: str) -> tuple[Table, str, str]:
        root, loaded = self._roots(name)[0], self.fields.items()
        near = [key for key, field in loaded if column_key(field.name) == column_key(root)]
        return (
            self._table,
            next((key for key in near if self.fields[key].name == root), near[0]),
            name,
        )

    def _find_leaves(self, root: str) -> tuple[np.ndarray, dict[str, list[object]]]:
        return cells.leaves(*self._arguments(root))

    def _roots(self, name: str) -> list[str]:
        """The table's own columns that `name` asks for, or asks for a part of."""
        if self._table.has(name):
            return [name]
        prefixes = list(_prefixes(name))
        return [
            root for root in self.usable if any(self._fits(each, root) for each in prefixes)
        ] or [name]

    def _fits(self, pattern: str, name: str) -> bool:
        if "*" not in pattern or self._table.has(pattern):
            return column_key(pattern) == column_key(name)
        parts = map(re.escape, column_key(pattern).split("*"))
        return re.fullmatch(".*".join(parts), column_key(name), re.S) is not None


def _prefixes(name: str) -> Iterator[str]:
    """`user.home.city`, then `user.home`, then `user`."""
    while name:
        yield name
        name = name.rpartition(".")[0]
