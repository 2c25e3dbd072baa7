"""Opening files, folders and data frames as one `Table`."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from tolman.runtime.errors import TolmanError, import_extra
from tolman.runtime.io.files import expanded
from tolman.tables.delimited import open_delimited
from tolman.tables.folders import JSON_LINES, PARQUET, WORKBOOKS, Partitions, files_in, suffix
from tolman.tables.frames import Frame, open_frame, open_parquet
from tolman.tables.json_lines import open_json_lines
from tolman.tables.options import ReadOptions, require_sound
from tolman.tables.sources import Database, Source, explained, open_text
from tolman.tables.table import Table, TablePart
from tolman.tables.workbooks import open_workbook

Tables: TypeAlias = str | os.PathLike[str] | Frame | Sequence[str | os.PathLike[str] | Frame]
"""A file, a folder, a data frame, or a list of those."""


@contextmanager
def open_table(
    data: Tables,
    expected: Sequence[str] = (),
    options: ReadOptions | None = None,
    unpacked: str | None = None,
) -> Iterator[Table]:
    """The header of a CSV file or a sheet is the line with most of the `expected` names.

    In JSON Lines, the keys of an object under the key `unpacked` are columns too.
    """
    duckdb = import_extra("duckdb", "bandit")
    require_sound(options := options or {})
    with tempfile.TemporaryDirectory(prefix="tolman-") as scratch:
        settings = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": scratch,
        }
        with duckdb.connect(config=settings) as database:
            database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
            parts = []
            for number, (given, partitions) in enumerate(_parts(data)):
                copy = Path(scratch, str(number))
                with explained(str(given) if isinstance(given, Path) else "the data frame"):
                    source = _open(database, given, copy, expected, options, unpacked)
                parts.append(TablePart(source, partitions))
            yield Table(database, parts, options)


def _open(
    database: Database,
    given: Path | Frame,
    copy: Path,
    expected: Sequence[str],
    options: ReadOptions,
    unpacked: str | None,
) -> Source:
    if not isinstance(given, Path):
        return open_frame(given)
    if suffix(given) in PARQUET:
        return open_parquet(given)
    if suffix(given) in WORKBOOKS:
        return open_workbook(database, given, copy, expected, options)
    if suffix(given) in (".xls", ".xlsb", ".ods"):
        raise TolmanError(f"Cannot read a workbook such as {given}. Save it as xlsx or CSV.")
    with open_text(given, options) as text:
        if suffix(given) in JSON_LINES:
            return open_json_lines(database, str(given), text, copy, unpacked)
        return open_delimited(database, str(given), text, copy, expected, options)


def _parts(data: Tables) -> list[tuple[Path | Frame, Partitions]]:
    """What is given twice is read once."""
    parts: dict[Path | int, tuple[Path | Frame, Partitions]] = {}
    listed: Sequence[Any] = data if isinstance(data, (list, tuple)) else [data]
    for given in listed:
        if isinstance(given, (str, os.PathLike)):
            parts |= {x.resolve(): (x, keys) for x, keys in files_in(expanded(given)).items()}
        else:
            parts[id(given)] = given, {}
    if not parts:
        raise TolmanError("The list of tables is empty. Give a file, a folder or a data frame.")
    return list(parts.values())
