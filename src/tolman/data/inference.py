"""The spaces that a table's columns suggest."""

import re
from collections.abc import Mapping

import numpy as np

from tolman.data.labels import Ordered, OrderedLabels
from tolman.runtime.errors import warn
from tolman.runtime.labels import Labelled
from tolman.runtime.spaces import Box, Choice
from tolman.runtime.spaces.offsets import with_offsets_from_bounds
from tolman.runtime.trees import Tree
from tolman.tables.columns import Categories, Column

FEW = 10
"""This many distinct whole numbers are always choices."""
MOST_CHOICES = 32
"""Up to this many are, if they come `FEW` times each on average."""


def observation_space_of(columns: Mapping[str, Column]) -> Tree:
    """A dictionary. Numbers have no bounds, because a later one may lie beyond all the logged."""

    def leaf(column: Column) -> Box | Choice:
        if isinstance(column, Categories):
            return _among(column)
        low, high = (np.full(column.shape[1:], x, np.float32) for x in (-np.inf, np.inf))
        return Box(low, high)

    return {name: leaf(column) for name, column in columns.items()}


def action_space_of(columns: Mapping[str, Column], is_lone: bool) -> Tree:
    """One leaf if the action `is_lone`, and else a dictionary. It says what it has assumed."""
    space = {name: _action_leaf(column) for name, column in columns.items()}
    said = "; ".join(f"{name!r} to be {_in_words(leaf)}" for name, leaf in space.items())
    warn(f"No action_space was given, so Tolman assumes {said}. If that is wrong, give one.")
    return next(iter(space.values())) if is_lone else space


def _action_leaf(column: Column) -> Box | Choice:
    if isinstance(column, Categories):
        return _among(column)
    low, high = np.asarray(column.min(axis=0)), np.asarray(column.max(axis=0))
    is_whole = not (column % 1).any() and abs(column).max() <= 2**53
    distinct = np.unique(column if is_whole else column[:0])
    most = min(MOST_CHOICES, max(FEW, len(column) // FEW))
    if 0 < len(distinct) <= most:
        if (high - low).max() < (MOST_CHOICES if column.ndim > 1 else len(distinct)):
            return Choice(np.array(high - low + 1, np.int64), low.astype(np.int64))
        if column.ndim == 1:
            return Labelled.of(np.array(distinct, np.int64))
    exact = with_offsets_from_bounds(Box(low, high))
    return Box(low.astype(np.float32), high.astype(np.float32)) if exact.offset is None else exact


def _among(column: Categories) -> Labelled:
    """Whole numbers that were declared categorical stay numbers."""
    names, kind = column.names, OrderedLabels if isinstance(column, Ordered) else Labelled
    is_whole = all(re.fullmatch("0|-?[1-9][0-9]{0,14}", text) for text in names)
    return kind.of(list(map(int, names)) if is_whole else names)


def _in_words(leaf: Box | Choice) -> str:
    if isinstance(leaf, Labelled):
        return f"a choice, {leaf}"
    if isinstance(leaf, Box):
        return f"continuous, from {leaf.low.min():g} to {leaf.high.max():g} as logged"
    last = (leaf.start + leaf.counts).max() - 1
    return f"a choice among the whole numbers from {leaf.start.min()} to {last}"
