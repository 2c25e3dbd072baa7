"""Columns such as `next_level`, which say what followed each row, and so which row comes next."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from tolman.data.ordering import IGNORE_TIME, EpisodeMarks, Timeline
from tolman.runtime.errors import TolmanError
from tolman.tables.columns import Categories, Column

Pairs = Mapping[str, tuple[Column, Column]]
"""By the name of a column of successors, the observed column and itself."""

_MOST_BREAKS = 0.2
"""Rows are in order if no more than this share of them is followed by another row than it names."""


def successor_names(observation: Sequence[str], columns: Sequence[str]) -> dict[str, str]:
    """For each observed column that has one, the column of its next values."""
    found = {}
    for name in columns:
        bare, count = re.subn("next", "", name, count=1, flags=re.I)
        if count:
            found[_stem(bare)] = name
    return {name: found[_stem(name)] for name in observation if _stem(name) in found}


def in_sequence(pairs: Pairs, marks: EpisodeMarks, is_whole: bool) -> Timeline | None:
    """The order of a table that has no times, or `None` if it is the written one.

    The pairs are `is_whole` if they cover all of the observation.
    """
    states, following = _numbers(pairs)
    is_open = ~marks.ends & np.isfinite(following).all(axis=1)
    is_inner = is_open[:-1] & (np.diff(marks.groups) == 0) & ~marks.starts[1:]
    breaks = np.count_nonzero(is_inner & ~_agree(following[:-1], states[1:]))
    is_mixed = np.count_nonzero(np.diff(marks.groups)) >= len(np.unique(marks.groups))
    if breaks <= _MOST_BREAKS * np.count_nonzero(is_inner) and not is_mixed:
        return None
    keys = np.column_stack([np.tile(marks.groups, 2), np.vstack([states, following]) + 0.0])
    own, wanted = np.split(np.unique(keys, axis=0, return_inverse=True)[1].ravel(), 2)
    offered = np.bincount(own, minlength=len(keys))[wanted] * is_open
    asked = np.bincount(wanted[is_open], minlength=len(keys))[wanted]
    is_linked = 2 * np.count_nonzero(offered) >= np.count_nonzero(is_open)
    if not (is_whole or is_linked):  # It is something else, such as a forecast.
        return None
    if is_linked and (offered * asked).max() <= 1:
        rows = np.zeros(len(keys), int)
        rows[own] = np.arange(len(own))
        return _chained(np.where(offered > 0, rows[wanted], -1))
    raise TolmanError(
        f"{next(iter(pairs))!r} shows that the rows do not follow one another, and their values do "
        "not show what the order was. Export whole episodes with a column of steps, and name it as "
        f"time. If that column is not the next row's value, the order may be right. {IGNORE_TIME}"
    )


def with_breaks(timeline: Timeline, pairs: Pairs) -> Timeline:
    """An episode also ends where, now and then, the next row is not the one that a row names."""
    states, following = (x[timeline.rows] for x in _numbers(pairs))
    is_break = ~_agree(following, np.roll(states, -1, axis=0)) & ~timeline.is_last
    if is_break.mean() > _MOST_BREAKS:
        return timeline
    return timeline._replace(is_last=timeline.is_last | is_break)


def _stem(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _agree(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A missing value agrees with any other."""
    is_missing = np.isnan(first) | np.isnan(second)
    return np.asarray((np.isclose(first, second, rtol=1e-5) | is_missing).all(axis=1))


def _numbers(pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
    """`[rows, width]` for the observations, and for their successors."""
    parts = []
    for now, later in pairs.values():
        names = [x for y in (now, later) if isinstance(y, Categories) for x in y.names]
        places = {name: place for place, name in enumerate(names)}
        both = [_coded(x, places) if isinstance(x, Categories) else x for x in (now, later)]
        if both[0].shape != both[1].shape:
            both[1] = np.full(both[0].shape, np.nan)
        parts.append(both)
    states, following = map(np.column_stack, zip(*parts, strict=True))
    return states, following


def _coded(column: Categories, places: Mapping[str, int]) -> np.ndarray:
    return np.array([*(places[x] for x in column.names), np.nan, np.nan])[column.codes]


def _chained(successors: np.ndarray) -> Timeline:
    """`successors` has each row's next row, or -1. A ring begins at its first written row."""
    is_led_to = np.isin(np.arange(len(successors)), successors)
    following, is_placed, rows = successors.tolist(), [False] * len(successors), []
    is_last = np.zeros(len(successors), bool)
    for row in np.argsort(is_led_to, kind="stable").tolist():
        while row >= 0 and not is_placed[row]:
            rows.append(row)
            is_placed[row], row = True, following[row]
        is_last[len(rows) - 1] = True
    return Timeline(np.array(rows), is_last, np.zeros_like(is_last))
