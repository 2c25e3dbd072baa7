"""Opening files, folders and data frames as one `Table`."""

import codecs
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from tolman.runtime.errors import TolmanError, import_extra
from tolman.runtime.io.files import expanded
from tolman.tables.options import ReadOptions
from tolman.tables.sources import SUFFIXES, Frame, open_file, open_frame, suffix
from tolman.tables.table import Table, explained

Tables: TypeAlias = str | os.PathLike[str] | Frame | Sequence[str | os.PathLike[str] | Frame]
"""A file, a folder, a data frame, or a list of those."""


@contextmanager
def open_table(
    data: Tables,
    expected: Sequence[str] = (),
    options: ReadOptions | None = None,
    unpacked: str | None = None,
    memory: int | None = None,
) -> Iterator[Table]:
    """The header of a CSV file is the line with most of the `expected` names.

    In JSON Lines, the keys of an object under the key `unpacked` are columns too. Past `memory`
    bytes, the cells go to a temporary file.
    """
    duckdb = import_extra("duckdb", "bandit")
    options = options or {}
    encoding, decimal_comma = options.get("encoding") or "utf-8", bool(options.get("decimal_comma"))
    _require_encoding(encoding)
    with tempfile.TemporaryDirectory(prefix="tolman-") as scratch:
        settings = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": scratch,
        }
        if memory is not None:  # Each thread needs buffers of its own.
            settings |= {"memory_limit": f"{memory}B", "threads": min(4, os.cpu_count() or 1)}
        with duckdb.connect(config=settings) as database:
            database.execute("SET enable_progress_bar = false")
            sources = []
            for number, part in enumerate(_parts(data)):
                is_file, copy = isinstance(part, Path), Path(scratch, str(number))
                with explained(str(part) if is_file else f"the {type(part).__name__} as a table"):
                    sources.append(
                        open_file(database, part, copy, encoding, expected, unpacked)
                        if isinstance(part, Path)
                        else open_frame(database, part, number)
                    )
            yield Table(database, sources, decimal_comma)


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
