"""CSV and TSV files."""

import glob
import re
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import IO

from tolman.tables.arrow import Array
from tolman.tables.headers import HEADER_SEARCH, SEPARATORS, Row, find_header
from tolman.tables.margins import is_unit
from tolman.tables.options import ReadOptions
from tolman.tables.sources import Database, Place, Source, blocks, first_line, query_batches

_EMPTY_ROW = re.compile(r'\n(?:[ \t,;|]|"")++(?=\n|\Z)')
_FOOT_BYTES = 2000

# Nothing is left to DuckDB's sniffer, which may take ragged rows for a title or a comment.
_CSV = (
    "FROM read_csv($path, auto_detect = false, header = false, strict_mode = true, "
    """delim = $separator, quote = '"', escape = '"', comment = '', columns = $columns, """
    "hive_partitioning = false)"
)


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
