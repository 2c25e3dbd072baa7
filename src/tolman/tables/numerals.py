"""Text as numbers, in the spellings that countries and spreadsheets give them."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from tolman.tables.arrow import Array, floats, matches, pa, pc

SPREADSHEET_ERROR = "#(#+|NV|[A-Z/0]+[!?])"
"""What a formula that failed leaves, such as `#DIV/0!`."""

_CURRENCY = "[$€£¥]"
_SAMPLE = 200
_SURELY_DECIMALS = r"-?0\..*|.*\.(\d\d?|\d{4,})([eE].*)?"


def _pattern(mark: str, group: str) -> str:
    plain = rf"(\d+([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?"
    grouped = rf"[1-9]\d{{0,2}}([{group}'’ ]\d{{3}})+([{mark}]\d+)?"
    return f"[-+]?({plain}|{grouped})"


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


class DecimalMarks(NamedTuple):
    """What some numbers show beyond doubt."""

    decimal: set[str]
    """The marks before their decimals."""
    groups_by_point: bool
    """Whether they have points between thousands, as in 1.250,5, and never before decimals."""


class Custom(NamedTuple):
    """What tells whether 1.250 and 1,250 have decimals, where their own column does not."""

    decimal_comma: bool | None
    separators: set[str]
    """Those of the files."""
    is_written: Callable[[], bool]
    """Whether the cells were text from the start. A number in JSON or a workbook has a point."""
    marks: Callable[[], DecimalMarks]
    """Those of the whole table."""


def plain_numbers(texts: Array) -> np.ndarray | None:
    """The numbers, if every cell is empty or plain and none may have a point between thousands."""
    with suppress(pa.ArrowInvalid):
        texts[:_SAMPLE].cast(pa.float64())  # Failing on a long column is slow.
        values = floats(texts)
        is_certain = matches(texts[:_SAMPLE], _SURELY_DECIMALS).any()
        if is_certain or not pc.any(pc.match_substring(texts, ".")).as_py():
            return values
    return None


def readings(texts: Array) -> tuple[np.ndarray, np.ndarray]:
    """Each text as a number with a decimal point, and with a decimal comma. NaN if it is none."""
    bare = _undressed(texts)
    return _read(bare, ".", ","), _read(bare, ",", ".")


def marks_in(texts: Array) -> DecimalMarks:
    return _marks(texts, *readings(texts))


def read_numerals(texts: Array, custom: Custom) -> tuple[np.ndarray, np.ndarray]:
    """Each text's number or NaN, and whether it is NaN only for being ambiguous."""
    by_point, by_comma = readings(texts)
    values = np.where(np.isnan(by_point), by_comma, by_point)
    has_comma, has_point = abs(by_point) > abs(by_comma), abs(by_point) < abs(by_comma)
    if has_comma.any() or has_point.any():
        own, has_whole = _marks(texts, by_point, by_comma), bool((by_point == by_comma).any())
        by_mark = {".": by_point, ",": by_comma, None: np.full(len(values), np.nan)}
        if has_comma.any():
            values[has_comma] = by_mark[_mark_beside_commas(own, custom)][has_comma]
        if has_point.any():
            values[has_point] = by_mark[_mark_beside_points(own, custom, has_whole)][has_point]
    return values, (has_comma | has_point) & np.isnan(values)


def _mark_beside_commas(own: DecimalMarks, custom: Custom) -> str | None:
    """The decimal mark of a column that holds 1,250, if it can be known."""
    if len(own.decimal) != 1 and custom.decimal_comma is not None:
        return "," if custom.decimal_comma else "."
    marks = own.decimal or custom.marks().decimal
    return min(marks) if len(marks) == 1 else None


def _mark_beside_points(own: DecimalMarks, custom: Custom, has_whole: bool) -> str | None:
    """The same for 1.250. It is 1250 only if the user says so, or if it stands beside 1.250,5."""
    if own.decimal == {"."} or custom.decimal_comma is False:
        return "."
    if not custom.is_written():
        return None if own.decimal else "."
    if custom.decimal_comma or own.groups_by_point or custom.marks().groups_by_point:
        return ","
    if marks := own.decimal or custom.marks().decimal:
        return "." if marks == {"."} else None
    may_be_grouped = ";" in custom.separators or (has_whole and custom.separators != {","})
    return None if may_be_grouped else "."


def _marks(texts: Array, by_point: np.ndarray, by_comma: np.ndarray) -> DecimalMarks:
    only = {
        ".": ~np.isnan(by_point) & np.isnan(by_comma),
        ",": np.isnan(by_point) & ~np.isnan(by_comma),
    }
    decimal = {mark for mark, is_only in only.items() if is_only.any()}
    has_points = bool(matches(texts.filter(only[","]), r".*\..*").any())
    return DecimalMarks(decimal, has_points and decimal == {","})


def _undressed(texts: Array) -> Array:
    """With ASCII's digits and a minus sign in front. A column's one currency is left out."""
    if matches(texts, r"[-+]?[\d.,eE]*\d[.,]?|[A-Za-z].*").all():
        return texts
    texts = pc.replace_substring_regex(texts, r"\p{No}", "?")  # Or else 10² would become 102.
    texts = pc.replace_substring(pc.utf8_normalize(texts, "NFKC"), "−", "-")
    symbols = pc.struct_field(pc.extract_regex(texts, f"(?P<symbol>{_CURRENCY})"), 0)
    if pc.count_distinct(symbols).as_py() == 1:
        texts = pc.replace_substring_regex(texts, f" ?{_CURRENCY} ?", "")
    return pc.replace_substring_regex(texts, r"^\(([^-+]*)\)$|^([^-+]*)-$", r"-\1\2")


def _read(texts: Array, mark: str, group: str) -> np.ndarray:
    fitting = pc.if_else(matches(texts, _PATTERNS[mark]), texts, None)
    digits = pc.replace_substring_regex(fitting, f"[{group}'’ ]", "")
    return floats(pc.replace_substring(digits, mark, "."))
