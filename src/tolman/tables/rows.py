"""A table as a dictionary for each row."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from tolman.runtime.errors import TolmanError, warn
from tolman.tables.cells import Cells
from tolman.tables.columns import AMOUNT, CODE, MISSING, Categories, column_key, flags_among
from tolman.tables.margins import is_label_of_total
from tolman.tables.named import NamedColumns
from tolman.tables.opening import Tables, open_table
from tolman.tables.options import ReadOptions, advice
from tolman.tables.spelling import merged, spelling_key
from tolman.tables.times import is_local_date


def read_rows(
    data: Tables,
    most: int,
    options: ReadOptions | None = None,
    categorical: str | Sequence[str] = (),
) -> list[dict[str, object]]:
    """Each of at most `most` rows as Python values by name, without its empty cells."""
    with open_table(data, (), options) as table:
        columns, names = NamedColumns(table), [x for x in table.columns if x.strip()]
        if not names:
            return []
        columns.add(names)
        columns.load()
        if (count := table.count()) > most:
            raise TolmanError(f"{table.name} has {count:,} rows. Give at most {most:,}.")
        declared = set(map(column_key, columns.expand(categorical)))
        found = {x.strip(): _values(columns[x], column_key(x) in declared) for x in names}
        for name in (x for x in found if column_key(x) not in declared):
            _require_no_subtotals(columns[name], found[name], found.values())
        for warning in table.warnings:
            warn(warning)
    rows = zip(*found.values(), strict=True)
    return [{k: x for k, x in zip(found, row, strict=True) if x is not None} for row in rows]


def _values(cells: Cells, is_declared: bool) -> list[object]:
    """Whoever gets the rows cannot tell that `no` was meant as false, or which day 01/02/25 is."""
    if is_declared:
        return cells.values(False, as_written=True)
    codes, texts = written = cells.categories()
    words = [text.lower() for text in texts]
    cure = f"Correct its formula. If the value is missing, give {advice('missing', ['#N/A'])}."
    cells.require(np.array([*(word != "#n/a" for word in words), True])[codes], cure)
    present = [text for text in texts if text.lower() not in MISSING]
    if present and set(words) - MISSING <= (flags := flags_among(words)).keys():
        return [None if code < 0 else flags.get(words[code]) for code in codes.tolist()]
    is_text = cells.table.declares_text(cells.name)
    if present and not is_text and _are_local_dates(cells, present):
        return cells.iso_dates()
    is_numeral = np.array([*(bool(re.fullmatch(AMOUNT, text)) for text in texts), False])[codes]
    has_codes = any(re.fullmatch(CODE, text) for text in texts)
    is_half_numbers = 2 * is_numeral.sum() >= (codes >= 0).sum() > 0 and not (has_codes or is_text)
    values = cells.values(True if is_half_numbers else None, as_written=True)
    if any(isinstance(value, str) for value in values):
        _require_one_spelling(cells, written)
    return [x.replace("\u00a0", " ") if isinstance(x, str) else x for x in values]


def _are_local_dates(cells: Cells, texts: list[str]) -> bool:
    """Dates that are not all written as 2025-01-31. One may have become its number of days."""
    others = [text for text in texts if not is_local_date(text)]
    are_iso = [bool(re.match(r"\d{4}-\d\d-\d\d( |$)", text)) for text in others]
    are_serial = [bool(re.fullmatch(r"[2-7]\d{4}([.,]\d+)?", text)) for text in others]
    is_one_kind = sum(are_iso) == len(texts) or sum(are_serial) == len(texts)
    are_dates = sum(are_iso) + sum(are_serial) == len(others)
    return (are_dates and not is_one_kind) or cells.fits_time_format()


def _require_no_subtotals(
    cells: Cells, labels: list[object], columns: Iterable[list[object]]
) -> None:
    """A row that is called a total is one, if a number in it is the sum of those since the last."""
    is_sound, start = np.ones(len(labels), bool), 0
    for row, label in enumerate(labels):
        if isinstance(label, str) and is_label_of_total(label):
            runs = (
                [x for x in each[start : row + 1] if type(x) in (int, float)] for each in columns
            )
            is_sound[row] = not any(_ends_with_sum(np.array(run, float)) for run in runs)
            start = row + 1
    cure = f"If it holds totals, remove it. If not, give {advice('categorical', [cells.name])}."
    cells.require(is_sound, cure)


def _ends_with_sum(numbers: np.ndarray) -> bool:
    return (
        len(numbers) > 2 and numbers[-1] != 0 and bool(np.isclose(numbers[:-1].sum(), numbers[-1]))
    )


def _require_one_spelling(cells: Cells, written: Categories) -> None:
    """Only whoever gets the rows knows which of two spellings is right."""
    codes, names = merged(written, lambda text: spelling_key(text) if text[0].isalpha() else text)
    usual, own = (np.array([*x, ""], object) for x in (names, written.names))
    is_usual = np.array(
        [x.split() == y.split() for x, y in zip(usual[codes], own[written.codes], strict=True)]
    )
    cure = (
        f"Another row has {usual[codes[is_usual.argmin()]]!r:.60}. Use one spelling. If they mean "
        f"different things, give {advice('categorical', [cells.name])}."
    )
    cells.require(is_usual, cure)
