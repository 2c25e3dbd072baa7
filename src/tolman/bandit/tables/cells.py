"""A table's text as numbers and categories. A cell that fits neither is named, never skipped."""

from typing import NoReturn

import numpy as np

from tolman.bandit.tables.columns import LARGEST, MISSING, Column
from tolman.bandit.tables.table import Table
from tolman.runtime.errors import TolmanError

_MISSING = ", ".join(f"'{word}'" for word in sorted(MISSING))
_AMOUNT = r"[-+−]?[$€£¥]? ?-?\d+([,.’\pZ]\d{3})*([.,]\d+)?\pZ?[%$€£]?"
"""A number as a spreadsheet dresses it."""


def numbers(table: Table, column: str, name: str, decimal_comma: bool) -> np.ndarray:
    """`[rows]` finite numbers. True and false count as 1 and 0."""
    number = _number_or_truth(column, decimal_comma) if _is_text(table, column) else column
    values = table.array(f"coalesce({number}, 'NaN'::DOUBLE)")
    if not (sound := abs(values) < LARGEST).all():
        cure = "Give every row a finite number, or remove the row."
        refuse(table, column, name, sound, _decimal_cure(table, column, decimal_comma) or cure)
    return values


def numbers_or_categories(
    table: Table, column: str, name: str, numeric: bool | None, decimal_comma: bool
) -> Column:
    """Numbers with NaN where missing, or labels. Unless `numeric` says, the cells decide."""
    missing = f"({column} IS NULL OR lower({column}) IN ({_MISSING}))"
    if numeric is None:
        # Mostly numbers with a few words is a damaged column of numbers. 007 is a code.
        numeral = f"{_number(column, False)} IS NOT NULL OR {column} SIMILAR TO '{_AMOUNT}'"
        cells, numerals, codes = table.one(
            f"SELECT count(*), count(*) FILTER ({numeral}), "
            f"count(*) FILTER ({column} SIMILAR TO '0[0-9]+') FROM rows WHERE NOT {missing}"
        )
        numeric = numerals >= 0.9 * cells > 0 and not codes
    if not numeric:
        return table.categories(column)
    number = f"coalesce({_number_or_truth(column, decimal_comma)}, 'Infinity'::DOUBLE)"
    values = table.array(f"CASE WHEN {missing} THEN 'NaN'::DOUBLE ELSE {number} END")
    if not (sound := ~(abs(values) >= LARGEST)).all():
        cure = f"Write plain numbers, such as 1234.5, or for names give --categorical {name!r}."
        refuse(table, column, name, sound, _decimal_cure(table, column, decimal_comma) or cure)
    return values


def refuse(table: Table, column: str, name: str, sound: np.ndarray, cure: str) -> NoReturn:
    """Stop at the first row that is not `sound`."""
    where, text = table.cell(column, int(sound.argmin()))
    value = "empty" if text is None else f"{text!r:.60}"
    others = len(sound) - int(sound.sum()) - 1
    more = f" (and {others:,} more cannot be used)" if others else ""
    raise TolmanError(f"{name!r} is {value} in {where}{more}. {cure}")


def _is_text(table: Table, column: str) -> bool:
    return table.types[column] == "VARCHAR"


def _number(column: str, decimal_comma: bool) -> str:
    # Swapped, so that a point among decimal commas is refused: 1.234 might mean 1234.
    text = f"translate({column}, ',.', '.,')" if decimal_comma else column
    return f"TRY_CAST({text} AS DOUBLE)"


def _number_or_truth(column: str, decimal_comma: bool) -> str:
    truth = f"CASE lower({column}) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END"
    return f"coalesce({_number(column, decimal_comma)}, {truth})"


def _decimal_cure(table: Table, column: str, decimal_comma: bool) -> str | None:
    """What to do if the other decimal mark explains the first cell that is not a number."""
    if not _is_text(table, column):
        return None
    first = table.one(
        f"SELECT {_number(column, not decimal_comma)} FROM rows "
        f"WHERE {_number(column, decimal_comma)} IS NULL AND lower({column}) NOT IN ({_MISSING})"
    )
    if first is None or first[0] is None:
        return None
    if decimal_comma:
        return "If the point marks decimals, leave out --decimal-comma; if thousands, remove it."
    return "If the comma marks decimals, give --decimal-comma; if thousands, remove it."
