"""Reading a context, the same way when it is served and when it comes from a log."""

import difflib
import re
from collections.abc import Collection, Iterable, Mapping, Sequence, Sized
from numbers import Real
from typing import Any, cast

import numpy as np

from tolman.bandit.checks import read_numbers
from tolman.runtime.errors import TolmanError, warn
from tolman.tables.columns import column_key
from tolman.tables.nested import children, flatten

ABSENT = object()
"""What `find_field` gives for a name that the context lacks."""

_IF_MISSING = "If it really is missing, give None as its value."


def vector_names(size: int) -> tuple[str, ...]:
    return tuple(f"x{index}" for index in range(size))


def as_fields(context: Any, label: str = "context") -> dict[str, object]:
    """A mapping as it is. The entries of a vector, an array or one number are `x0`, `x1`, ..."""
    if hasattr(context, "items"):  # A row of a data frame is no `Mapping`.
        return {str(name): value for name, value in context.items()}
    if isinstance(context, (list, tuple)):
        entries = [float(each) if isinstance(each, Real) else each for each in context]
    else:
        array = np.asarray(context)
        mixed = array.ndim == 1 and (array.dtype.kind in "OU" or np.isnan(array).any())
        entries = (array if mixed else read_numbers(label, context, array.shape)).ravel().tolist()
    return dict(zip(vector_names(len(entries)), entries, strict=True))


def read_fields(
    row: Any, names: Sequence[str], optional: Collection[str] = (), label: str = "context"
) -> list[Any]:
    """The values of `names` in `row`. One that is `optional` and absent is `None`."""
    if not hasattr(row, "keys"):
        raise TolmanError(f"The {label} is {row!r:.60}. Give a mapping with the keys {names}.")
    values = [find_field(row, name) for name in names]
    for name, value in zip(names, values, strict=True):
        if value is ABSENT and name not in optional:
            raise TolmanError(f"The {label} has no {name!r}. Give all of {list(names)}.")
    return [None if value is ABSENT else value for value in values]


def read_row(
    context: Any, names: Sequence[str], label: str = "context", is_literal: bool = False
) -> dict[str, object]:
    """Every value under `names`, flattened, from a mapping or from a sequence in their order.

    A name that is absent is missing. Unless it `is_literal`, one that is misspelled is refused.
    """
    if hasattr(context, "keys"):
        pairs: list[tuple[str, object]] = []
        for name in names:
            pairs += (found := _under(context, name))
            if not found:
                if not is_literal:
                    _require_no_misspelling(context, name, names, label)
                warn(f"{name!r} is absent from the {label}, so it counts as missing. {_IF_MISSING}")
        return dict(flatten(pairs))
    values = context.tolist() if hasattr(context, "tolist") else context
    if isinstance(values, str) or not isinstance(values, Collection) or len(values) != len(names):
        raise TolmanError(
            f"{label} is {context!r:.60}. Give a mapping with the keys {list(names)}, "
            "or their values in that order."
        )
    return dict(flatten(zip(names, values, strict=True)))


def split_rows(contexts: Any, count: int, label: str) -> Sequence[Any]:
    """`count` contexts, from a sequence of them, a data frame or a mapping of columns."""
    if isinstance(contexts, Mapping) or hasattr(contexts, "columns"):
        columns = {name: contexts[name] for name in getattr(contexts, "columns", contexts)}
        if all(isinstance(each, Sized) and len(each) == count for each in columns.values()):
            rows = zip(range(count), *columns.values(), strict=True)
            return [dict(zip(columns, row[1:], strict=True)) for row in rows]
    elif isinstance(contexts, Sized) and len(contexts) == count:
        return list(cast(Iterable[object], contexts))
    raise TolmanError(f"{label} is {contexts!r:.60}. Give one for each of the {count:,} rewards.")


def _under(row: Mapping[str, object], name: str) -> list[tuple[str, object]]:
    """The value of `name`, or of the keys such as `name.age` in a row that is already flat."""
    if (value := find_field(row, name)) is not ABSENT:
        return [(name, value)]
    prefix = f"{column_key(name)}."
    keys = [key for key, _ in row.items() if column_key(key).startswith(prefix)]
    return [(name + key.strip()[len(prefix) - 1 :], row[key]) for key in keys]


def _require_no_misspelling(
    row: Mapping[str, object], name: str, names: Sequence[str], label: str
) -> None:
    """Keys with other numbers, such as `clicks_1d` and `clicks_7d`, are different features."""
    keys = (str(key) for key, _ in row.items())
    unread = {
        column_key(key): key
        for key in keys
        if re.findall(r"\d+", key) == re.findall(r"\d+", name)
        and not any(is_within(key, each) or is_within(each, key) for each in names)
    }
    if near := difflib.get_close_matches(column_key(name), unread, n=1, cutoff=0.8):
        raise TolmanError(
            f"The {label} has {unread[near[0]]!r:.60}, but no {name!r}. Correct the spelling. "
            f"{_IF_MISSING}"
        )


def find_field(row: Mapping[str, object], name: str) -> object:
    """The value of `name`, regardless of case and outer spaces.

    `user.age` may be `row["user"]["age"]`, which is `None` if that `user` has no `age`.
    """
    return row[name] if name in row else _search(row.items(), column_key(name))


def _search(fields: Iterable[tuple[object, object]], wanted: str) -> object:
    found = ABSENT
    for name, value in fields:
        if (key := column_key(name)) == wanted:
            return value
        if wanted.startswith(f"{key}."):
            inner = _search(children(value) or (), wanted[len(key) + 1 :])
            found = None if inner is ABSENT else inner
    return found


def is_within(name: str, outer: str) -> bool:
    """Whether `name` is `outer`, or a value that it nests."""
    return f"{column_key(name)}.".startswith(f"{column_key(outer)}.")
