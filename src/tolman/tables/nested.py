"""Cells that hold an object or a list of numbers, as one value for each leaf."""

import ast
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from numbers import Real

import numpy as np

from tolman.tables.columns import is_missing


def flatten(
    values: Iterable[tuple[object, object]], prefix: str = ""
) -> Iterator[tuple[str, object]]:
    """`("user", {"age": 42})` becomes `("user.age", 42)`, and `("at", [3])` becomes `("at.0", 3)`.

    A list of anything but numbers stays one value: its JSON text.
    """
    for key, value in values:
        if isinstance(value, (float, str, int)) or value is None:
            yield f"{prefix}{key}", value
        elif (inner := children(value)) is not None:
            yield from flatten(inner, f"{prefix}{key}.")
        elif isinstance(value, (list, tuple, np.ndarray)):
            yield f"{prefix}{key}", _as_text(np.asarray(value, object).tolist())
        else:
            yield f"{prefix}{key}", value


def outsized(sizes: Sequence[int] | np.ndarray) -> float:
    """A nest with this many leaves is out of all proportion among nests of these `sizes`."""
    return 100 + 2 * float(np.quantile(sizes, 0.9, method="lower"))


def children(value: object) -> list[tuple[object, object]] | None:
    """The keys and values of an object, or the places and entries of a list of numbers."""
    if isinstance(value, Mapping):
        return list(value.items())
    entries = value.tolist() if isinstance(value, np.ndarray) else value
    if isinstance(entries, (list, tuple)) and all(map(_is_numbers, entries)):
        return list(enumerate(entries))
    return None


def parse(text: str) -> object:
    """The object or list that `text` spells, in JSON or as Python prints it. Otherwise, `text`."""
    if text[0] + text[-1] in ("{}", "[]"):
        for read in json.loads, ast.literal_eval:
            try:
                value = read(text)
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
            return value if isinstance(value, (dict, list)) else text
    return text


def spell(value: object) -> str | None:
    """The text of a Python value, which loses no digit. `None` if the value is missing."""
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, (bool, np.bool_)):
        return str(value).lower()
    if isinstance(value, (Mapping, list, tuple, np.ndarray)):
        return json.dumps(
            value, separators=(",", ":"), ensure_ascii=False, skipkeys=True, default=_plain
        )
    return None if is_missing(value) else str(value)


def _plain(value: object) -> object:
    if isinstance(value, (np.ndarray, np.generic)):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if is_missing(value):
        return None
    return float(value) if isinstance(value, Decimal) else str(value)


def _is_numbers(value: object) -> bool:
    if isinstance(value, (list, tuple, np.ndarray)):
        return children(value) is not None
    return value is None or isinstance(value, Real)


def _as_text(value: object) -> object:
    if not isinstance(value, list):  # An array with no axis.
        return value
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False, default=str)
