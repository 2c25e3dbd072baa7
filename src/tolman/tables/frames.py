"""Data frames and Parquet files, whose columns have types."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from tolman.runtime.errors import TolmanError, import_extra
from tolman.tables.arrow import Array, pa, texts_of
from tolman.tables.columns import column_key
from tolman.tables.nested import spell
from tolman.tables.sources import Place, Source

_INDEX_OF_TIMES = "timestamp"
"""What an index of times is called, if it has no name."""


class Frame(Protocol):
    """A data frame of pandas or Polars, or an Arrow table."""

    @property
    def columns(self) -> Iterable[object]: ...


def open_frame(frame: Any) -> Source:
    if hasattr(frame, "iloc") and hasattr(frame, "columns"):
        return _open_pandas(frame)
    try:
        table = pa.table(frame)
    except (TypeError, ValueError):
        raise TolmanError(
            f"Cannot read the {type(frame).__name__} as a table. Give a file, a folder or a data "
            "frame."
        ) from None
    return _open_arrow("the data frame", table.schema, len(table), table.select)


def open_parquet(path: Path) -> Source:
    parquet = import_extra("pyarrow.parquet", "bandit")
    with path.open("rb") as file:  # Arrow would take some paths for the addresses of servers.
        opened = parquet.ParquetFile(file)
        metadata, schema = opened.metadata, opened.schema_arrow

    def select(names: list[str]) -> "pa.Table":
        with path.open("rb") as file:
            return parquet.ParquetFile(file, metadata=metadata).read(names)

    return _open_arrow(str(path), schema, metadata.num_rows, select)


def _open_pandas(frame: Any) -> Source:
    names, columns = list(map(str, frame.columns)), [cells for _, cells in frame.items()]
    unlisted = []
    for level in map(frame.index.get_level_values, range(frame.index.nlevels)):
        if name := _index_name(level.name, level.dtype.kind == "M", names):
            names.append(name)
            columns.append(level)
            unlisted += [name] if level.name is None else []

    def read(places: Sequence[Place]) -> Iterable[list[Array]]:
        yield [_from_pandas(columns[int(place)]) for place in places]

    def declares_text(place: int) -> bool:
        if (cells := columns[place]).dtype.kind not in "OU":
            return False
        return {isinstance(cell, str) for cell in cells.dropna()} == {True}

    return Source("the data frame", names, read, declares_text, unlisted=tuple(unlisted))


def _from_pandas(cells: Any) -> Array:
    """Each object is spelled out, since no one type may hold them all."""
    if cells.dtype != object:
        with suppress(pa.ArrowException):
            found = pa.array(cells, from_pandas=True)
            kind = found.type.value_type if pa.types.is_dictionary(found.type) else found.type
            if not isinstance(kind, pa.BaseExtensionType):
                return found if isinstance(found, pa.ChunkedArray) else pa.chunked_array([found])
    return texts_of([spell(cell) for cell in cells])


def _open_arrow(
    name: str, schema: "pa.Schema", rows: int, select: Callable[[list[str]], "pa.Table"]
) -> Source:
    """pandas describes its index in the schema, and stores none of an index that is a range."""
    kept = [field for field in schema if not field.name.startswith("__index_level_")]
    names = [field.name for field in kept]
    places: list[str | range] = [*names]
    unlisted = []
    for index in (schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict):
            numbers = range(index["start"], index["stop"], index["step"])
            if len(numbers) == rows and (own := _index_name(index["name"], False, names)):
                names.append(own)
                places.append(numbers)
        elif index in schema.names and index not in places:
            holds_times = pa.types.is_timestamp(schema.field(index).type)
            if own := _index_name(None, holds_times, names):
                names.append(own)
                places.append(index)
                unlisted.append(own)

    def read(wanted: Sequence[Place]) -> Iterable[list[Array]]:
        chosen = [places[int(place)] for place in wanted]
        table = select(list(dict.fromkeys(x for x in chosen if isinstance(x, str))))
        yield [table[x] if isinstance(x, str) else pa.chunked_array([x]) for x in chosen]

    def declares_text(place: int) -> bool:
        kind = kept[place].type if place < len(kept) else pa.null()
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        return kind in (pa.string(), pa.large_string(), pa.string_view())

    return Source(name, names, read, declares_text, unlisted=tuple(unlisted))


def _index_name(name: object, holds_times: bool, columns: list[str]) -> str | None:
    """The column that an index becomes. One with no name only numbers the rows, or times them."""
    if name is None and not holds_times:
        return None
    name = _INDEX_OF_TIMES if name is None else str(name)
    return None if column_key(name) in map(column_key, columns) else name
