"""A column of numbers or of categories: how names are spelled, and how values are typed."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tolman.runtime.errors import TolmanError

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "<na>"})
"""How a number may be missing, in lower case."""
TRUTHS = {"true": True, "false": False}
FLAGS = {
    **dict.fromkeys(
        ["true", "yes", "wahr", "vrai", "verdadero", "vero", "waar", "ja", "oui"], True
    ),
    **dict.fromkeys(["false", "no", "falsch", "faux", "falso", "onwaar", "nein", "non"], False),
}
"""Words for true and false, with those that spreadsheets write in other languages."""
LARGEST = 1e100
"""Numbers stay below this, so that sums of their cubes are finite."""
_SPACES = " \u00a0\u2009\u202f"
AMOUNT = f"[-+−]?[$€£¥]? ?-?[0-9]+([,.’{_SPACES}][0-9]{{3}})*([.,][0-9]+)?[{_SPACES}]?[%$€£]?"
"""A number as a spreadsheet dresses it. Python and Arrow both read this pattern."""
CODE = "0[0-9]+"
"""Digits that are a name, such as 007."""


class Categories(NamedTuple):
    """A column of text."""

    codes: np.ndarray
    """`[rows]` indices into `names`, and -1 for an empty cell."""
    names: list[str]


Column: TypeAlias = np.ndarray | Categories
"""Numbers, with NaN where one is missing, or text."""


def flags_among(words: Iterable[str]) -> dict[str, bool]:
    """`FLAGS`, for a column of these `words`. A letter is a flag only beside its opposite."""
    present = {word.lower() for word in words} - MISSING
    letters = ({"y": True, "n": False}, {"t": True, "f": False})
    return next((pair for pair in letters if present == pair.keys()), FLAGS)


def column_key(name: object) -> str:
    """What must agree for two spellings to name one column."""
    return text_key(name).casefold()


def text_key(name: object) -> str:
    """What must agree for two spellings to be one value: é may be one character or two."""
    return unicodedata.normalize("NFC", str(name)).strip()


def natural_key(name: str) -> list[str | int]:
    """Sorts `part.2` before `part.10`."""
    parts = re.split("([0-9]{1,100})", name)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def level(value: object) -> str:
    """One spelling for a category, whether it came from a file or from Python: 3.0 is 3."""
    text = " ".join(text_key(value).split())
    if text.lower() in ("true", "false"):
        return text.lower()
    return text[:-2] if text.endswith(".0") and text[:-2].lstrip("-").isdigit() else text


def take(column: Column, rows: np.ndarray) -> Column:
    if isinstance(column, Categories):
        return Categories(column.codes[rows], column.names)
    return column[rows]


def as_values(column: Column) -> list[object]:
    """Plain Python values, with `None` where one is missing. All whole numbers become `int`."""
    if isinstance(column, Categories):
        return [None if code < 0 else column.names[code] for code in column.codes.tolist()]
    whole = (np.isnan(column) | (column == np.floor(column)) & (abs(column) <= 2**53)).all()
    kind = int if whole else float
    return [None if math.isnan(number) else kind(number) for number in column.tolist()]


def is_missing(value: object) -> bool:
    """`None`, NaN or empty text. Other text, such as `NA`, is missing only among numbers."""
    if isinstance(value, str):
        return not value.strip()
    return value is None or str(value).lower() in ("nan", "<na>", "nat")


def read_number(name: str, value: Any, label: str = "context") -> float:
    """A finite number, or NaN if it is missing."""
    if isinstance(value, (float, int)) and abs(value) < LARGEST:
        return float(value)
    if (text := str(value).strip().lower()) in MISSING:
        return math.nan
    try:
        if abs(number := float(TRUTHS.get(text, value))) < LARGEST:
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise TolmanError(
        f"{label}[{name!r}] is {value!r:.60}. Give a finite number, or None. If its values are "
        f"names, create the model again with categorical=[{name!r}]."
    )


def holds_numbers(values: Iterable[object]) -> bool | None:
    """Whether these are numbers, though a few may be damaged. `None` if all are missing."""
    texts = [text for value in values if (text := str(value).strip().lower()) not in MISSING]
    if not texts:
        return None
    has_codes = any(re.fullmatch(CODE, text) for text in texts)
    return not has_codes and sum(map(_is_numeral, texts)) >= 0.9 * len(texts)


def read_column(
    name: str, values: Sequence[object], numeric: bool | None, label: str = "context"
) -> Column:
    """Python values as a column. Unless `numeric` says which kind, the values decide."""
    if holds_numbers(values) if numeric is None else numeric:
        return np.array([read_number(name, value, label) for value in values])
    index: dict[str, int] = {}
    codes = [
        -1 if is_missing(each) else index.setdefault(level(each), len(index)) for each in values
    ]
    return Categories(np.array(codes, np.int32), list(index))


def _is_numeral(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return text in TRUTHS or bool(re.fullmatch(AMOUNT, text))
    return "_" not in text  # Python reads the name 1_11 as 111.
