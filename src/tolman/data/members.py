"""Named columns as members of a space, with every value checked."""

import math
import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Literal

import numpy as np

from tolman.data.labels import Ordered, OrderedLabels
from tolman.runtime.errors import TolmanError, suggest
from tolman.runtime.labels import Labelled
from tolman.runtime.spaces import Box, Choice, Set
from tolman.runtime.spaces.offsets import with_offsets
from tolman.runtime.trees import Tree, leaves, unflatten
from tolman.tables.columns import Categories, Column, column_key, natural_key

Part = Literal["observation", "action"]
Require = Callable[[str, np.ndarray, str], None]
"""Given a column's name, which of its rows are sound, and a cure, it stops at the first bad row."""

_ROUNDING = 1e-4
"""An action may pass a bound by this share of its range, as a number that was printed may."""


def fit_columns(
    columns: Mapping[str, Column], space: Tree, part: Part, require: Require
) -> tuple[Tree, Tree]:
    """`space`, with any offsets that these observations need, and its stored members."""
    groups = assign(list(columns), space, part)

    def fitted(names: list[str], leaf: Box | Choice) -> tuple[np.ndarray, np.ndarray | None]:
        """The stored members, and the least and the most of any in full precision."""
        members = _fit_leaf({name: columns[name] for name in names}, leaf, part, require)
        if not isinstance(leaf, Box):
            return members, None
        return leaf.convert(members), np.stack([members.min(axis=0), members.max(axis=0)])

    stored, extremes = map(list, zip(*(fitted(*group) for group in groups), strict=True))
    if part == "observation":
        space = with_offsets(space, unflatten(space, extremes))
    for place, ((names, before), leaf) in enumerate(zip(groups, leaves(space), strict=True)):
        if leaf is not before and isinstance(leaf, Box):
            stored[place] = fitted(names, leaf)[0]
    return space, unflatten(space, stored)


def require_within_bounds(columns: Mapping[str, Column], space: Tree) -> None:
    """Observations often pass their bounds, but a column that mostly does is not the one meant."""
    for names, leaf in assign(list(columns), space, "observation"):
        if not isinstance(leaf, Box) or not leaf.bounded.any():
            continue
        for name, values, entries in _placed({name: columns[name] for name in names}, leaf):
            low, high = _limits(leaf, entries)
            if (np.mean((values < low) | (values > high), axis=0) > 0.5).any():
                raise TolmanError(
                    f"The data's {name or 'observation'!r} runs from {values.min():g} to "
                    f"{values.max():g}, mostly outside the bounds of its position in {leaf}. "
                    "Check the order of the columns, and their units. If both are right, widen "
                    "the space."
                )


def as_columns(space: Tree, stored: Tree) -> dict[str, Column]:
    """Each leaf's members, under its dotted name."""
    values = map(as_column, leaves(space), leaves(stored, like=space))
    return dict(zip(dotted_names(space), values, strict=True))


def as_column(leaf: Box | Choice, stored: np.ndarray) -> Column:
    if isinstance(leaf, OrderedLabels):
        return Ordered(stored, list(map(str, leaf.labels.tolist())))
    if isinstance(leaf, Labelled) and leaf.is_text:
        return Categories(stored, leaf.labels.tolist())
    is_as_given = isinstance(leaf, Set) or (isinstance(leaf, Box) and leaf.offset is None)
    return stored if is_as_given else leaf.restore(stored)


def dotted_names(space: Tree, prefix: str = "") -> Iterator[str]:
    """The name of each leaf, such as `arm.angle`. A lone leaf has an empty one."""
    if not isinstance(space, (dict, tuple)):
        yield prefix[:-1]
        return
    for key, inner in space.items() if isinstance(space, dict) else enumerate(space):
        yield from dotted_names(inner, f"{prefix}{key}.")


def assign(names: list[str], space: Tree, part: Part) -> list[tuple[list[str], Box | Choice]]:
    """Each leaf after its columns. A dictionary takes them by name, and all else in order."""
    wanted, known = list(dotted_names(space)), set(names)
    if len(wanted) == 1 and (len(names) == 1 or not isinstance(space, dict)):
        groups = [names]
    elif isinstance(space, dict):
        groups = [[key] if key in known else _named(key, names, part) for key in wanted]
    elif len(names) == len(wanted):
        groups = [[name] for name in names]
    else:
        raise TolmanError(
            f"The {part} space has {len(wanted)} parts, and the data has {len(names)}. Give one "
            "column for each part, in order."
        )
    if part == "action" and (spare := known.difference(*groups)):
        raise TolmanError(
            f"The action space has no part {min(spare)!r}. {suggest(min(spare), wanted)}"
        )
    return list(zip(groups, leaves(space), strict=True))


def as_rows(name: str, column: Column, leaf: Box | Choice, entry: int) -> np.ndarray:
    """`[rows, width]` numbers for `leaf`, from that `entry` on. For labels, their positions."""
    if isinstance(column, Categories):
        return _numbers_for(name, column, leaf, entry)[column.codes, None]
    if isinstance(leaf, Labelled):
        values, codes = np.unique(column, return_inverse=True)
        return _places(values.tolist(), leaf.labels.tolist())[codes, None]
    return column.reshape(len(column), -1)


def _named(key: str, names: list[str], part: Part) -> list[str]:
    """The column of this name, or else those that add a number to it, such as `angle_0`."""
    numbered = re.compile(re.escape(column_key(key)) + r"[._ \[]?\d+\]?")
    same = [name for name in names if column_key(name) == column_key(key)]
    if found := same or [name for name in names if numbered.fullmatch(column_key(name))]:
        return sorted(found, key=natural_key)
    has = f"It has: {', '.join(names[:30])}. Rename the column that holds {key!r}."
    cure = has if any(names) else "Its parts have no names."
    raise TolmanError(f"The {part} space has {key!r}, and the data's {part} does not. {cure}")


def _fit_leaf(
    columns: Mapping[str, Column], leaf: Box | Choice, part: Part, require: Require
) -> np.ndarray:
    """The members of a `Box` in full precision, and those of any other leaf as they are stored."""
    if isinstance(leaf, Set):
        stored = [x for x in columns.values() if isinstance(x, np.ndarray)]
        if [x.shape[1:] for x in stored] != [leaf.shape]:
            raise TolmanError(f"The {part} has a {leaf}. Record such episodes with tolman.record.")
        return stored[0]
    if (width := sum(map(_width, columns.values()))) != math.prod(leaf.shape):
        named = f" ({', '.join(columns):.200})" if any(columns) else ""
        raise TolmanError(
            f"The data's {part}{named} has {width:,} numbers, and its space is {leaf}, which has "
            f"{math.prod(leaf.shape):,}. Give the columns that the space has, in its order."
        )
    parts = []
    for name, values, entries in _placed(columns, leaf):
        _check(values, leaf, entries, part, name or part, require)
        parts.append(values)
    joined = (parts[0] if len(parts) == 1 else np.hstack(parts)).reshape(-1, *leaf.shape)
    if isinstance(leaf, Choice):
        return (joined - leaf.start.astype(np.int64)).astype(np.int32)
    return np.clip(joined, leaf.low, leaf.high) if part == "action" else joined


def _width(column: Column) -> int:
    return 1 if isinstance(column, Categories) else math.prod(column.shape[1:])


def _placed(
    columns: Mapping[str, Column], leaf: Box | Choice
) -> Iterator[tuple[str, np.ndarray, slice]]:
    """Each column's name, its numbers, and the entries of `leaf` that they fill."""
    end = 0
    for name, column in columns.items():
        start, end = end, end + _width(column)
        yield name, as_rows(name, column, leaf, start), slice(start, end)


def _numbers_for(name: str, column: Categories, leaf: Box | Choice, entry: int) -> np.ndarray:
    """What each label is in that entry of `leaf`. Only the user can say that of a word."""
    names = column.names
    if isinstance(leaf, Labelled):
        return _places(names, list(map(str, leaf.labels.tolist())))
    is_whole = all(re.fullmatch("-?[0-9]{1,18}", text) for text in names)
    numbers = list(map(int, names)) if is_whole else []
    if isinstance(leaf, Choice) and isinstance(column, Ordered):
        members = leaf.start.flat[entry] + np.arange(leaf.counts.flat[entry])
        if not (is_whole and set(numbers) < set(members.tolist())):
            return members[0] + np.arange(len(names))
    if is_whole:
        return np.array(numbers)
    if not isinstance(leaf, Choice):
        raise TolmanError(f"{name!r} is text, and its space is {leaf}. Give it a Discrete space.")
    raise TolmanError(
        f"{repr(name) if name else 'The action'} holds words ({', '.join(names):.200}), and its "
        f"space is {leaf}. Say which word each number means: list them in that order for "
        f"read_episodes, as categorical={{{name or 'action'!r}: [...]}}."
    )


def _places(values: Sequence[Hashable], labels: Sequence[Hashable]) -> np.ndarray:
    """-1 for a value that is no label."""
    places = {label: place for place, label in enumerate(labels)}
    return np.array([places.get(value, -1) for value in values])


def _limits(leaf: Box | Choice, entries: slice) -> tuple[np.ndarray, np.ndarray]:
    """The least and the most that those entries may be, with room for rounding."""
    if isinstance(leaf, Choice):
        low = leaf.start.ravel()[entries].astype(float)
        return low, low + leaf.counts.ravel()[entries] - 1
    low, high = (x.ravel()[entries].astype(float) for x in (leaf.low, leaf.high))
    bounded = leaf.bounded.ravel()[entries]
    margin = _ROUNDING * (np.where(bounded, high, 0) - np.where(bounded, low, 0))
    precision = float(np.finfo(leaf.dtype if leaf.dtype.kind == "f" else float).eps)
    with np.errstate(over="ignore"):
        return low - margin - precision * abs(low), high + margin + precision * abs(high)


def _check(
    values: np.ndarray, leaf: Box | Choice, entries: slice, part: Part, name: str, require: Require
) -> None:
    if values.dtype.kind == "f":
        require(name, np.isfinite(values).all(axis=1), "Every value must be a finite number.")
    if part == "observation" and leaf.stored_dtype is np.float32:
        return
    low, high = _limits(leaf, entries)
    is_inside = (values.min(axis=0) >= low) & (values.max(axis=0) <= high)
    must_be_whole = leaf.dtype.kind != "f" and values.dtype.kind == "f"
    if not is_inside.all() or (must_be_whole and (values % 1).any()):
        sound = (values >= low) & (values <= high) & ((values % 1 == 0) | (not must_be_whole))
        cure = f"The {part} space is {leaf}. Correct the value or the space."
        require(name, sound.all(axis=1), cure)
