"""A table's whole columns as observations, actions and flags, with their missing cells marked."""

from collections.abc import Sequence

import numpy as np

from tolman.data.labels import MOST_LABELS, Ordered
from tolman.runtime.errors import TolmanError
from tolman.tables.cells import Cells
from tolman.tables.columns import FLAGS, MISSING, Categories, Column, level
from tolman.tables.spelling import Levels

_UNDECLARED = -2
"""The code of a cell that `categorical` does not list. That of a missing one is -1."""
_FLAGS = {
    **dict.fromkeys(["1", "-1", "t", "y", "x", "on"], 1.0),
    **dict.fromkeys(["0", "f", "n", "off"], 0.0),
    **{word: float(truth) for word, truth in FLAGS.items()},
    **dict.fromkeys(MISSING, np.nan),
}
_ABSENT = MISSING - {"none"}  # That is a fair name for doing nothing.
_CHANCE = 1e-3
_LARGEST = float(np.finfo(np.float32).max)


def features(cells: Cells, order: Sequence[object] | None) -> Column:
    """Numbers, lists of numbers or text. A column that was declared categorical has an `order`."""
    if order:
        return _in_order(cells, [level(x) for x in order])
    if order is None and cells.holds_lists():
        return cells.vectors()
    if not isinstance(found := cells.column(None if order is None else False), Categories):
        return found
    if order is None and _is_padded_count(found):
        return cells.column(True)
    absent = _ABSENT if order is None else _ABSENT - {"na"}
    codes = [-1 if name.lower() in absent else code for code, name in enumerate(found.names)]
    return Categories(np.array([*codes, -1], np.int32)[found.codes], found.names)


def is_present(column: Column) -> np.ndarray:
    if isinstance(column, Categories):
        return column.codes != -1
    return np.asarray((abs(column) <= _LARGEST).reshape(len(column), -1).all(axis=1))


def is_empty(column: Column) -> np.ndarray:
    """A list that lacks only some of its numbers is neither present nor empty."""
    if isinstance(column, Categories):
        return column.codes == -1
    return np.asarray(np.isnan(column).reshape(len(column), -1).all(axis=1))


def are_equal(column: Column, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    values = column.codes if isinstance(column, Categories) else column
    first, second = values[rows], values[others]
    is_equal = (first == second) | (np.isnan(first) & np.isnan(second))
    return np.asarray(is_equal.all(axis=tuple(range(1, is_equal.ndim))))


def without_placeholder(
    column: Column, edges: Sequence[np.ndarray], rewards: np.ndarray, name: str
) -> Column:
    """An action of `None` is no action in the rows that hold only a first or a last observation.

    `edges` are the episodes' first rows, and their last. Elsewhere it may mean doing nothing.
    """
    if not isinstance(column, Categories) or isinstance(column, Ordered):
        return column
    is_none = np.isin(column.codes, [i for i, x in enumerate(column.names) if x.lower() == "none"])
    codes = column.codes.copy()
    for rows in edges:
        if 2 * np.count_nonzero(is_none[rows]) <= len(rows):
            continue
        rows = rows[is_none[rows]]
        if np.nan_to_num(rewards[rows]).any():
            continue
        elsewhere = np.delete(is_none, np.concatenate(edges))
        is_unpaid = np.isnan(rewards[rows]).all() and not np.isnan(rewards).all()
        if is_unpaid or not elsewhere.any():
            codes[rows] = -1
        elif elsewhere.mean() ** len(rows) < _CHANCE:
            raise TolmanError(
                f"{name!r} is None where episodes begin or end, and also within them. If no action "
                "was taken in those first or last rows, leave their cells empty. If None is an "
                f"action there too, list all the actions, as categorical={{{name!r}: [...]}}."
            )
    return Categories(codes, column.names)


def at_rows(cells: Cells, column: Column, rows: np.ndarray) -> Column:
    """None may be missing there. Text keeps the labels that were declared, or those that occur."""
    if not isinstance(column, Categories):
        return column[rows]
    codes = column.codes[rows]
    if isinstance(column, Ordered):
        cells.require(codes >= 0, f"categorical lists only: {', '.join(column.names):.200}.", rows)
        return Ordered(codes, column.names)
    labels = [level(name) for name in column.names]
    names = sorted({labels[code] for code in np.unique(codes)}, key=_label_key)
    if len(names) > MOST_LABELS:
        raise TolmanError(
            f"{cells.name!r} is text with {len(names):,} values, past the limit of "
            f"{MOST_LABELS:,}. Leave it out, or turn it into numbers."
        )
    places = {name: place for place, name in enumerate(names)}
    return Categories(np.array([places.get(x, -1) for x in labels], np.int32)[codes], names)


def flags(cells: Cells) -> np.ndarray:
    """1 or 0 for each row, and NaN for an empty cell, unless only the true cells are filled."""
    codes, words = cells.categories()
    values = np.array([*map(_flag, words), np.nan], np.float32)
    cells.require(values[codes] != -1, "Write true or false, or 1 or 0.")
    return (values if (values == 0).any() else np.nan_to_num(values))[codes]


def holds_flags(cells: Cells) -> bool:
    """Words among flags are damage, but other numbers show that it is a count or a length."""
    words = cells.categories().names
    others = [x for x in words if _flag(x) == -1]
    has_flags = any(_flag(x) >= 0 for x in words)
    return has_flags and not any(x.lstrip("-+.")[:1].isdigit() for x in others)


def _is_padded_count(column: Categories) -> bool:
    """The hours 00 to 23 are numbers, though a leading 0 usually makes a name."""
    names = [name for name in column.names if name.lower() not in MISSING]
    are_short = all(name.isdecimal() and len(name) <= 2 for name in names)
    return are_short and 2 * sum(name[0] == "0" for name in names) < len(names)


def _flag(text: str) -> float:
    """-1 if it is none. A vector environment's flag is a list of one."""
    bare = text.lower().removeprefix("tensor").strip("[]() ").removesuffix(".")
    return _FLAGS.get(level(bare), -1)


def _label_key(name: str) -> tuple[float, str]:
    """Whole numbers come in their own order, and words in the alphabet's."""
    return (int(name) if name.removeprefix("-").isdecimal() else np.inf), name


def _in_order(cells: Cells, names: list[str]) -> Ordered:
    if len(set(names)) < len(names):
        raise TolmanError(f"categorical lists a value of {cells.name!r} twice. List each once.")
    (codes, words), places = cells.categories(), Levels(cells.name, names)

    def code(word: str) -> int:
        if (place := places.position(word)) >= 0:
            return place
        return -1 if word.lower() in MISSING else _UNDECLARED

    return Ordered(np.array([*map(code, words), -1], np.int32)[codes], names)
