"""The observations, actions and flags in a table of episodes. None of them may be missing."""

import re
from collections.abc import Sequence

import numpy as np

from tolman.data.fitting import Ordered
from tolman.runtime.errors import TolmanError, warn
from tolman.tables.cells import Cells
from tolman.tables.columns import AMOUNT, CODE, MISSING, TRUTHS, Categories, Column, level, take
from tolman.tables.spelling import check_spellings, count_levels

MOST_CATEGORIES = 1000
_FLAGS = {
    **dict.fromkeys(["1", "true", "yes", "t", "y"], 1),
    **dict.fromkeys(["0", "false", "no", "f", "n"], 0),
    **dict.fromkeys(MISSING, np.nan),
}
_ABSENT = MISSING - {"none"}  # That is a fair name for doing nothing.
_FILL = "Fill it in. Or remove the row, and end the episode before it."


def features(cells: Cells, rows: np.ndarray, order: Sequence[object] | None) -> Column:
    """Numbers, lists of numbers or text. A column that was declared categorical has an `order`."""
    if cells.holds_lists():
        found: Column = cells.vectors()
    else:
        found = _numbers_or_text(cells) if order is None else cells.categories()
    if isinstance(found := take(found, rows), Categories):
        return _tidy(cells, found, rows, [level(x) for x in order or ()])
    with np.errstate(over="ignore"):
        return _complete(cells, found.astype(np.float32), rows)


def numbers(cells: Cells, rows: np.ndarray) -> np.ndarray:
    found = cells.column(numeric=True)
    assert not isinstance(found, Categories)
    return _complete(cells, found[rows], rows)


def flags(cells: Cells) -> np.ndarray:
    """1 or 0 for each row, and NaN where the cell is empty."""
    codes, words = cells.categories()
    found = np.array([*(_FLAGS.get(level(x).lower(), -1) for x in words), np.nan])[codes]
    cells.require(found != -1, "Write true or false, or 1 or 0.")
    return found


def is_copy(cells: Cells, other: Cells) -> bool:
    """Whether the first rows of two columns that vary are equal, but for their signs."""
    ours, theirs = ([(text or "").lstrip("-") for text in x.head(1000)] for x in (cells, other))
    return ours == theirs and len(set(theirs)) > 10


def _numbers_or_text(cells: Cells) -> Column:
    """A few words among numbers are damage, and true and false are numbers."""
    if not isinstance(found := cells.column(None), Categories):
        return found
    counts = {x: n for x, n in count_levels(found).items() if x.lower() not in _ABSENT}
    numerals = sum(n for x, n in counts.items() if _is_numeral(x))
    is_numeric = 2 * numerals > sum(counts.values()) or counts.keys() <= TRUTHS.keys()
    return cells.column(numeric=True) if is_numeric else found


def _complete(cells: Cells, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    needed = f"a list of {values.shape[1]} numbers" if values.ndim > 1 else "a number"
    sound = np.isfinite(values).reshape(len(values), -1).all(axis=1)
    cells.require(sound, f"It must be {needed}. {_FILL}", rows)
    return values


def _tidy(cells: Cells, column: Categories, rows: np.ndarray, declared: list[str]) -> Categories:
    """With one name for each value: those that were declared, or else those that occur."""
    counts = +count_levels(column)
    names = declared or sorted(x for x in counts if x.lower() not in _ABSENT)
    if len(names) > MOST_CATEGORIES:
        raise TolmanError(
            f"{cells.name!r} is text with {len(names):,} values, past the limit of "
            f"{MOST_CATEGORIES:,}. Leave it out, or turn it into numbers."
        )
    places = {text: place for place, text in enumerate(names)}
    codes = np.array([*(places.get(level(x), -1) for x in column.names), -1], np.int32)
    codes = codes[column.codes]
    cure = f"categorical lists only: {', '.join(names):.200}." if declared else _FILL
    cells.require(codes >= 0, cure, rows)
    for warning in check_spellings(cells.name, counts):
        warn(warning)
    return Ordered(codes, names) if declared else Categories(codes, names)


def _is_numeral(text: str) -> bool:
    return bool(re.fullmatch(f"{AMOUNT}([eE][-+]?[0-9]+)?", text)) and not re.fullmatch(CODE, text)
