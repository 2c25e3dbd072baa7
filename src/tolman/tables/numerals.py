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


def _pattern(mark: str, group: str) -> str:
    plain = rf"(\d+([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?"
    grouped = rf"[1-9]\d{{0,2}}([{group}'’ ]\d{{3}})+([{mark}]\d+)?"
    return f"[-+]?({plain}|{grouped})"


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


class Custom(NamedTuple):
    """What tells whether 1.250 and 1,250 have decimals, where their own column does not."""

    decimal_comma: bool | None
    separators: set[str]
    """Those of the files."""
    is_written: Callable[[], bool]
    """Whether the cells were text from the start. A number in JSON or a workbook has a point."""
    marks: Callable[[], set[str]]
    """The decimal marks that the table's other columns show."""


def plain_numbers(texts: Array) -> np.ndarray | None:
    """The numbers, if every cell is empty or plain and none may have a point between thousands."""
    with suppress(pa.ArrowInvalid):
        texts[:_SAMPLE].cast(pa.float64())  # Failing on a long column is slow.
        values = floats(texts)
        is_whole = not pc.any(pc.match_substring(texts, ".")).as_py()
        head = texts[:_SAMPLE]
        if is_whole or (matches(head, r".*\..*") & ~matches(head, _PATTERNS[","])).any():
            return values
    return None


def readings(texts: Array) -> tuple[np.ndarray, np.ndarray]:
    """Each text as a number with a decimal point, and with a decimal comma. NaN if it is none."""
    bare = _undressed(texts)
    return _read(bare, ".", ","), _read(bare, ",", ".")


def decimal_marks(texts: Array) -> set[str]:
    return _marks(*readings(texts))


def read_numerals(texts: Array, custom: Custom) -> tuple[np.ndarray, np.ndarray]:
    """Each text's number or NaN, and whether it is NaN only for being ambiguous."""
    by_point, by_comma = readings(texts)
    values = np.where(np.isnan(by_point), by_comma, by_point)
    own, in_doubt = _marks(by_point, by_comma), np.zeros(len(values), bool)
    if (has_comma := abs(by_point) > abs(by_comma)).any():
        mark = _mark_beside_commas(own, custom)
        values[has_comma] = {".": by_point, ",": by_comma}.get(mark, values * np.nan)[has_comma]
        in_doubt |= has_comma & np.isnan(values)
    if (has_point := abs(by_point) < abs(by_comma)).any():
        is_grouped = (matches(texts, r".*\..*[.,].*") & ~np.isnan(by_comma)).any()
        mark = _mark_beside_points(own, custom, is_grouped, (by_point == by_comma).any())
        values[has_point] = {".": by_point, ",": by_comma}.get(mark, values * np.nan)[has_point]
        in_doubt |= has_point & np.isnan(values)
    return values, in_doubt


def _mark_beside_commas(own: set[str], custom: Custom) -> str:
    """The decimal mark of a column that holds 1,250, or nothing if that cannot be known."""
    if len(own) != 1 and custom.decimal_comma is not None:
        return "," if custom.decimal_comma else "."
    marks = own or custom.marks()
    return min(marks) if len(marks) == 1 else ""


def _mark_beside_points(own: set[str], custom: Custom, is_grouped: bool, has_whole: bool) -> str:
    """The same for 1.250. It is 1250 only if the user says so, or if it stands beside 1.250,5."""
    if own == {"."} or custom.decimal_comma is False:
        return "."
    if not custom.is_written():
        return "" if own else "."
    if custom.decimal_comma or (is_grouped and own == {","}):
        return ","
    if marks := own or custom.marks():
        return "." if marks == {"."} else ""
    is_regional = ";" in custom.separators or (has_whole and bool(custom.separators - {","}))
    return "" if is_regional else "."


def _marks(by_point: np.ndarray, by_comma: np.ndarray) -> set[str]:
    fails = {".": np.isnan(by_point), ",": np.isnan(by_comma)}
    return {mark for mark, other in (".,", ",.") if (fails[other] & ~fails[mark]).any()}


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
