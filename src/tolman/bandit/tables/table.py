"""The chosen columns of several sources as one DuckDB table, and from there as arrays."""

import codecs
import os
import re
import tempfile
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tolman.bandit.tables.columns import Categories, column_key
from tolman.bandit.tables.sources import (
    ABSENT,
    SUFFIXES,
    Database,
    Frame,
    Source,
    open_file,
    open_frame,
    suffix,
)
from tolman.runtime.errors import TolmanError, import_extra, suggest
from tolman.runtime.io.files import expanded

Tables: TypeAlias = str | os.PathLike[str] | Frame | Sequence[str | os.PathLike[str] | Frame]
"""A file, a folder, a data frame, or a list of those."""


class Field(NamedTuple):
    """A column to load."""

    name: str
    optional: bool = False
    pointer: str | None = None
    """Where it is in a JSON line, if that is not to be found by its name."""
    numeric: bool = False
    """Whether to keep it as numbers, where every source already holds it so."""


class Table:
    """After `load`, the view `rows` has `place` and a column for each field, in row order."""

    def __init__(self, database: Database, sources: list[Source]) -> None:
        self.database, self.sources = database, sources
        self.columns = list(dict.fromkeys(name for each in sources for name in each.columns))
        self.types: dict[str, str] = {}
        self._starts = [0]

    def has(self, name: str) -> bool:
        return column_key(name) in map(column_key, self.columns)

    def load(self, fields: dict[str, Field]) -> None:
        """Read `fields`. Its keys become SQL identifiers, so they are never a user's words."""
        for field in fields.values():
            if not field.optional and not self.has(field.name):
                raise _missing(self.sources[0].name, field.name, self.columns)
        self.types = {column: self._type(field) for column, field in fields.items()}
        declared = ", ".join(f"{column} {kind}" for column, kind in self.types.items())
        self.database.execute(f"CREATE TABLE cells ({declared})")
        for source in self.sources:
            with _explained(source.name):
                query, parameters = _insertion(source, [*fields.values()], [*self.types.values()])
                (count,) = self.one(query, **parameters)
            self._starts.append(self._starts[-1] + count)
        self.database.execute("CREATE VIEW rows AS SELECT rowid AS place, * FROM cells")

    def _type(self, field: Field) -> str:
        native = (find(field.name, s.columns, s.name) in s.numeric for s in self.sources)
        return "DOUBLE" if field.numeric and all(native) else "VARCHAR"

    def one(self, query: str, **parameters: object) -> Any:
        return self.database.execute(query, parameters).fetchone()

    def array(self, expression: str) -> np.ndarray:
        return self.database.execute(f"SELECT {expression} AS x FROM rows").fetchnumpy()["x"]

    def categories(self, column: str) -> Categories:
        distinct = f"SELECT DISTINCT {column} FROM rows WHERE {column} IS NOT NULL ORDER BY 1"
        self.database.execute(f"CREATE OR REPLACE TYPE names AS ENUM ({distinct})")
        codes = self.array(f"coalesce(enum_code({column}::names)::INTEGER, -1)")
        return Categories(codes, self.one("SELECT enum_range(NULL::names)")[0])

    def cell(self, column: str, row: int) -> tuple[str, str | None]:
        """Where the `row`th row came from, and its text in `column`."""
        place, text = self.one(f"SELECT place, {column}::TEXT FROM rows OFFSET $n", n=int(row))
        return self.where(place), text

    def where(self, place: int) -> str:
        source = bisect_right(self._starts, place) - 1
        return f"row {place - self._starts[source] + 1:,} of {self.sources[source].name}"


@contextmanager
def open_table(
    data: Tables, encoding: str, expected: Sequence[str], unpacked: str | None = None
) -> Iterator[Table]:
    """The header of a CSV file is the line with most of the `expected` names.

    In JSON Lines, the keys of an object under the key `unpacked` are columns too.
    """
    duckdb = import_extra("duckdb", "bandit")
    _require_encoding(encoding)
    with tempfile.TemporaryDirectory(prefix="tolman-") as scratch:
        settings = {
            "autoinstall_known_extensions": False, "autoload_known_extensions": False,
            "python_enable_replacements": False, "temp_directory": scratch,
        }  # fmt: skip
        with duckdb.connect(config=settings) as database:
            database.execute("SET enable_progress_bar = false")
            sources = []
            for number, part in enumerate(_parts(data)):
                is_file, copy = isinstance(part, Path), Path(scratch, str(number))
                with _explained(str(part) if is_file else f"the {type(part).__name__} as a table"):
                    sources.append(
                        open_file(database, part, copy, encoding, expected, unpacked)
                        if isinstance(part, Path)
                        else open_frame(database, part, number)
                    )
            yield Table(database, sources)


def find(name: str, columns: Sequence[str], source: str) -> int | None:
    """The position of the column `name`, regardless of case and spaces unless two differ so."""
    near = [index for index, each in enumerate(columns) if column_key(each) == column_key(name)]
    if len(near) > 1 and columns.count(name) != 1:
        raise TolmanError(f"{source} has {len(near)} columns named {name!r}. Rename all but one.")
    return columns.index(name) if name in columns else next(iter(near), None)


def _insertion(source: Source, fields: list[Field], types: list[str]) -> tuple[str, dict[str, Any]]:
    found = [find(field.name, source.columns, source.name) for field in fields]
    query, parameters = source.query, source.parameters
    if source.pointers is None:
        for field, index in zip(fields, found, strict=True):
            if index is None and not field.optional:
                raise _missing(source.name, field.name, source.columns)
        cells = ["NULL" if index is None else f"#{index + 1}" for index in found]
    else:
        pointers = [
            field.pointer or (ABSENT if index is None else source.pointers[index])
            for field, index in zip(fields, found, strict=True)
        ]
        query = f"FROM (SELECT json_extract_string(json, $pointers) AS cells {query})"
        parameters = {**parameters, "pointers": pointers}
        cells = [f"cells[{index + 1}]" for index in range(len(fields))]
    trimmed = ", ".join(
        cell if kind == "DOUBLE" else f"nullif(trim({cell}::VARCHAR), '')"
        for cell, kind in zip(cells, types, strict=True)
    )
    return f"INSERT INTO cells SELECT {trimmed} {query}", parameters


def _missing(source: str, name: str, columns: Sequence[str]) -> TolmanError:
    if not (names := [column.strip() for column in columns if column.strip()]):
        return TolmanError(f"{source} is empty. Give a table with at least one row.")
    return TolmanError(f"{source} has no column {name!r}. {suggest(name, names)}")


def _parts(data: Tables) -> list[Path | Frame]:
    parts: dict[Path | int, Path | Frame] = {}
    given: Sequence[Any] = data if isinstance(data, (list, tuple)) else [data]
    for part in given:
        if isinstance(part, (str, os.PathLike)):
            parts |= {path.resolve(): path for path in _files(expanded(part))}
        else:
            parts[id(part)] = part
    if not parts:
        raise TolmanError("The list of tables is empty. Give a file, a folder or a data frame.")
    return list(parts.values())


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise TolmanError(f"There is no file or folder {path}. Give the path of a local file.")
    if not path.is_dir():
        return [path]
    tables = (each for each in path.rglob("*") if suffix(each) in SUFFIXES and each.is_file())
    found = [each for each in tables if not _is_hidden(each.relative_to(path))]
    if not found:
        raise TolmanError(f"{path} holds no table. Expected files ending in {', '.join(SUFFIXES)}.")
    return sorted(found)


def _is_hidden(path: Path) -> bool:
    return any(part.startswith(".") for part in path.parts)


def _require_encoding(encoding: str) -> None:
    try:
        "".encode(codecs.lookup(encoding).name)
    except LookupError:
        raise TolmanError(
            f"There is no encoding {encoding!r}. Try utf-8, utf-16, cp1252 or latin-1."
        ) from None


@contextmanager
def _explained(source: str) -> Iterator[None]:
    try:
        yield
    except import_extra("duckdb", "bandit").Error as error:
        text = str(error)
        line = re.search(r"CSV Error on Line: (\d+)", text)
        if line and (ragged := re.search(r"Expected Number of Columns: (\d+)", text)):
            raise TolmanError(
                f"Line {line[1]} of {source} does not have the header's {ragged[1]} cells. Mend or "
                "remove it. Quote any cell that holds the separator, such as a decimal comma."
            ) from None
        if line and "unterminated quote" in text:
            raise TolmanError(
                f'Line {line[1]} of {source} has an unmatched ". Close it, and write a " '
                'inside a quoted cell as "".'
            ) from None
        raise TolmanError(
            f"Cannot read {source}: {text.splitlines()[0]:.200} "
            "Give a CSV, TSV, Parquet or JSON Lines file, or a data frame."
        ) from None
