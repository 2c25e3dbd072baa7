"""The rows of a table that hold no data: units below its header, and totals at its foot."""

import re
from collections.abc import Sequence

import numpy as np

from tolman.tables.arrow import Array, as_text, floats, is_number, is_text
from tolman.tables.columns import AMOUNT, MISSING, TRUTHS
from tolman.tables.numerals import SPREADSHEET_ERROR, readings

MOST_UNIT_ROWS = 3
"""A historian may write each tag's description and type as well as its unit."""
_MOST_TOTALS = 6
_SAMPLE = 50

_VALUE = re.compile(
    rf"{AMOUNT}|[-+−(]?[\d.,]*\d([eE][-+]?\d+)?[-)]?|\d+[-./:]\d+[-./:\dT].*"
    r"|\d{1,2}[- ][A-Za-z]{3,9}[- ]\d{2}.*|[A-Za-z]{3,9} \d{1,2},? \d{4}.*"
)
_UNIT = re.compile(
    r"[\[(].*[\])]|.*[°%€$£¥/²³µ].*|-+|[A-Z]{3}|units?|text|string|deg ?[CF]|mins?|sec|hours?"
    r"|days?|pcs|rpm|ppm|psi[ag]?|[mcdhkMG]?(m[23]?|[gtslLhdKWJNVAC]|Wh|Pa|bar[ag]?|Hz|VA|mol)",
)
_TOTAL = re.compile(
    r"((grand |sub-?)?totals?|sum|summe|gesamt(summe|ergebnis)?|ergebnis|somme|totale|totaal"
    r"|合计|合計|итого):?( \(.*\))?",
    re.I,
)
_STATISTIC = re.compile(
    r"(average|avg|mean|median|min|max|minimum|maximum|count|std\w*|mittelwert|anzahl|moyenne"
    r"|promedio)\W*",
    re.I,
)

Texts = list[str | None]


def is_value(text: str) -> bool:
    """Whether it looks like a number, a date or a time."""
    return bool(_VALUE.fullmatch(text)) or text.lower() in TRUTHS


def is_word(text: str) -> bool:
    is_absent = text.lower() in MISSING or re.fullmatch(SPREADSHEET_ERROR, text)
    return not is_absent and not is_value(text)


def is_unit(text: str) -> bool:
    return bool(_UNIT.fullmatch(text))


def is_label_of_total(text: str) -> bool:
    return bool(_TOTAL.fullmatch(text))


def count_unit_rows(columns: Sequence[Array], missing: set[str]) -> int:
    """How many of the first rows describe their columns. `missing` words describe nothing."""
    if any(not is_text(x) or is_value(x[0].as_py() or "") for x in columns if _has_first(x)):
        return 0
    heads: list[Texts] = [as_text(column[:_SAMPLE]).to_pylist() for column in columns]
    heads = [[None if x and x.lower() in missing else x for x in head] for head in heads]
    for count in range(1, min(MOST_UNIT_ROWS + 1, len(heads[0]))):
        if any(is_value(head[count] or "") for head in heads):
            return count if all(_describes(heads, row, count) for row in range(count)) else 0
    return 0


def count_total_rows(columns: Sequence[Array]) -> int:
    """How many of the last rows sum up the others. The first of `columns` is the table's first."""
    size, count, certain = len(columns[0]), 0, 0
    while count < min(_MOST_TOTALS, size - 2):
        row = size - count - 1
        cells: Texts = [as_text(column[row : row + 1])[0].as_py() for column in columns]
        labels = [x for x in cells if x and (_TOTAL.fullmatch(x) or _STATISTIC.fullmatch(x))]
        count += 1
        if _is_summary(columns, row, cells, labels):
            certain = count
        elif not labels:
            break
        elif certain == count - 1 > 0 and cells[0] in labels:
            certain = count
    return certain


def _has_first(column: Array) -> bool:
    return len(column) > 0 and column[0].is_valid


def _holds_values(cells: Texts) -> bool:
    present = [cell for cell in cells if cell and cell.lower() not in MISSING]
    return 2 * sum(map(is_value, present)) > len(present)


def _describes(heads: list[Texts], row: int, first: int) -> bool:
    """Whether `row` has words above the values that begin at `first`, and no data beside them."""
    above_values, beside = [], []
    for head in heads:
        if (cell := head[row]) is None or not is_word(cell):
            continue
        if cell in head[first:]:
            return False
        if _holds_values(head[first:]):
            above_values.append(cell)
        else:
            beside.append(cell)
    if not "".join(above_values).strip("-") and not all(map(is_unit, beside)):
        return False  # A named row, with dashes for its missing values.
    are_units = all(map(is_unit, above_values)) or all(map(is_unit, beside))
    return len(above_values) > 1 or (bool(above_values) and are_units)


def _is_summary(columns: Sequence[Array], row: int, cells: Texts, labels: list[str]) -> bool:
    """A label alone is not enough, since a scenario may well be called `total`."""
    first = cells[0]
    if first is not None and is_word(first):
        is_note = len(cells) > 1 and not any(cells[1:])
        if (first in labels or is_note) and _holds_values(_above(columns[0], row)):
            return True
    if any(map(_TOTAL.fullmatch, labels)):
        pairs = list(zip(columns, cells, strict=True))
        has_hole = any(cell is None and not x[:row].null_count for x, cell in pairs)
        return has_hole or any(_is_sum(x, row) for x, cell in pairs if cell and is_value(cell))
    if first is None and row > 2 and not columns[0][:row].null_count and any(cells):
        return all(_is_sum(x, row) for x, cell in zip(columns, cells, strict=True) if cell)
    return False


def _above(column: Array, row: int) -> Texts:
    return as_text(column[max(0, row - _SAMPLE) : row]).to_pylist()


def _is_sum(column: Array, row: int) -> bool:
    cells = column[: row + 1]
    either = [floats(cells)] if is_number(cells) else readings(as_text(cells))
    return any(x[-1] != 0 and np.isclose(np.nansum(x[:-1]), x[-1], rtol=1e-3) for x in either)
