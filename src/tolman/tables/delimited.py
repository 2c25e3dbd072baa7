"""CSV and TSV files, and the sheets of workbooks."""

import csv
import glob
import re
import warnings
from collections.abc import Iterable, Sequence
from contextlib import closing
from datetime import datetime, time
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile

from tolman.runtime.errors import TolmanError, import_extra, suggest
from tolman.tables.arrow import Array
from tolman.tables.columns import column_key
from tolman.tables.headers import HEADER_SEARCH, SEPARATORS, Row, find_header
from tolman.tables.margins import is_unit, is_value
from tolman.tables.options import ReadOptions, advice
from tolman.tables.sources import Database, Place, Source, blocks, first_line, query_batches

_EMPTY_ROW = re.compile(r'\n(?:[ \t,;|]|"")++(?=\n|\Z)')
_FOOT_BYTES = 2000
_THREE_PLACES = re.compile(r"\d\.\d{3}")

# Nothing is left to DuckDB's sniffer, which may take ragged rows for a title or a comment.
_CSV = (
    "FROM read_csv($path, auto_detect = false, header = false, strict_mode = true, "
    """delim = $separator, quote = '"', escape = '"', comment = '', columns = $columns, """
    "hive_partitioning = false)"
)

Sheet = list[Sequence[object]]


def open_delimited(
    database: Database,
    name: str,
    text: IO[str],
    copy: Path,
    expected: Sequence[str],
    options: ReadOptions,
    separators: str = SEPARATORS,
) -> Source:
    """The rows are copied to `copy` as UTF-8, which also fixes a file that is still growing."""
    given = options.get("header")
    head = [first_line(text), *islice(text, (given or 0) + HEADER_SEARCH - 1)]
    header = find_header(name, head, separators, expected, given)
    empty = _copy_rows(head, header, text, copy)
    titles = sum(bool(line.strip(f'{SEPARATORS} "\n')) for line in head[: header.start])
    footnotes = _cut_footnotes(copy, header.separator) if len(header.names) > 1 else 0
    skipped = {"above the header": titles, "of empty cells": empty, "below the table": footnotes}
    notes = tuple(f"Lines {what} skipped in {name}: {n:,}." for what, n in skipped.items() if n)

    def read(places: Sequence[Place]) -> Iterable[list[Array]]:
        types = {f"c{index}": "VARCHAR" for index in range(len(header.names))}
        query = f"SELECT {', '.join(f'c{place}' for place in places)} {_CSV}"
        if len(types) == 1:  # Only here would a blank line be a row.
            query += " WHERE c0 IS NOT NULL"
        path = glob.escape(str(copy))
        parameters = {"path": path, "separator": header.separator, "columns": types}
        return query_batches(database, query, parameters, len(places))

    return Source(
        name,
        header.names,
        read,
        is_written=lambda _: True,
        separator=header.separator,
        warnings=notes,
    )


def _copy_rows(head: list[str], header: Row, rest: IO[str], copy: Path) -> int:
    """Returns how many rows of empty cells it left out. Every line keeps its number."""
    repeated, empty = "\n" + "".join(head[header.start : header.end]), 0
    first = [_padded(line, header) for line in head[header.end : header.end + 1]]
    with copy.open("w", encoding="utf-8", newline="") as out:
        out.write("\n" * header.end)
        for block in chain(["".join(first + head[header.end + 1 :])], blocks(rest)):
            block, count = _EMPTY_ROW.subn("\n", "\n" + block)
            if len(header.names) > 1:  # Exports that were joined each bring their header.
                block = block.replace(repeated, "\n" * repeated.count("\n"))
            out.write(block[1:])
            empty += count
    return empty


def _padded(line: str, header: Row) -> str:
    """A row of units may end with the last column that has one."""
    cells = line.rstrip("\n").split(header.separator)
    units = [cell.strip() for cell in cells if cell.strip()]
    if not units or not all(map(is_unit, units)):
        return line
    return header.separator.join(cells + [""] * (len(header.names) - len(cells))) + "\n"


def _cut_footnotes(copy: Path, separator: str) -> int:
    """Sentences at the end, below an empty line, that have no separator. Returns their number."""
    other, word = f'[^\\n"{separator}]', f'[^\\n" {separator}]'
    pattern = f"\\n\\n((?!\\d){word}++ {other}*+(\\n+|\\Z))++\\Z".encode()
    with copy.open("r+b") as file:
        start = file.seek(max(0, copy.stat().st_size - _FOOT_BYTES))
        tail = file.read()
        found = re.search(pattern, tail)
        if found is None or not tail[: found.start()].strip():
            return 0
        file.truncate(start + found.start() + 1)
    return len([line for line in found[0].splitlines() if line])


def open_workbook(
    database: Database, path: Path, copy: Path, expected: Sequence[str], options: ReadOptions
) -> Source:
    """A sheet is read as the CSV file that holds all of its digits."""
    sheets, given = _sheets(path), options.get("sheet")
    title = (
        _likeliest_sheet(path, sheets, expected) if given is None else _named(path, sheets, given)
    )
    rows = sheets.pop(title, [])
    width = max(map(len, rows), default=0)
    with copy.with_suffix(".csv").open("w+", encoding="utf-8") as text:
        padded = ([*map(_spelled, row), *[None] * (width - len(row))] for row in rows)
        csv.writer(text, lineterminator="\n").writerows(padded)
        text.seek(0)
        source = open_delimited(database, str(path), text, copy, expected, options, ",")
    written = {
        place
        for row in rows
        for place, cell in enumerate(row)
        if isinstance(cell, str) and _THREE_PLACES.search(cell)
    }
    notes = (
        [f"Sheets skipped in {path}: {list(sheets)!r:.200}."] if sheets and given is None else []
    )
    return source._replace(
        is_written=written.__contains__, separator=None, warnings=(*notes, *source.warnings)
    )


def _sheets(path: Path) -> dict[str, Sheet]:
    """The sheets that are not hidden or empty. A formula gives the value that was saved with it."""
    openpyxl = import_extra("openpyxl", "bandit")
    try:
        with (
            warnings.catch_warnings(action="ignore"),  # They are about styles and extensions.
            closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book,
        ):
            found = {x.title: _rows(x) for x in book.worksheets if x.sheet_state == "visible"}
    except (BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise TolmanError(f"Cannot read {path}: {error}. Save it again as xlsx.") from None
    return {title: rows for title, rows in found.items() if rows}


def _rows(sheet: Any) -> Sheet:
    sheet.reset_dimensions()  # Some programs state a size that leaves rows out.
    rows = list(sheet.iter_rows(values_only=True))
    while rows and all(cell is None for cell in rows[-1]):
        rows.pop()
    return rows


def _named(path: Path, sheets: dict[str, Sheet], given: str | int) -> str:
    for title in sheets:
        if column_key(title) == column_key(given):
            return title
    raise TolmanError(f"{path} has no sheet {given!r:.60}. {suggest(str(given), sheets)}")


def _likeliest_sheet(path: Path, sheets: dict[str, Sheet], expected: Sequence[str]) -> str:
    """The one with most of the `expected` names. A sheet of nothing but words is only notes."""
    wanted, ranks = set(map(column_key, expected)), {}
    for title, rows in sheets.items():
        head = rows[:HEADER_SEARCH]
        hits = max(len(wanted.intersection(map(column_key, row))) for row in head)
        ranks[title] = hits, any(is_value(str(cell)) for row in head for cell in row)
    best = [title for title in sheets if ranks[title] == max(ranks.values())]
    if len(best) > 1:
        raise TolmanError(
            f"{path} has several sheets that may hold the table: {best!r:.200}. Name one, as in "
            f"{advice('sheet', best[0])}."
        )
    return best[0] if best else ""


def _spelled(cell: object) -> object:
    """A workbook holds a day as its midnight."""
    return cell.date() if isinstance(cell, datetime) and cell.time() == time() else cell
