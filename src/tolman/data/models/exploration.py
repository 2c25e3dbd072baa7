"""How much each action varies once the past is known.

A controller's action follows from what it has seen. Only the rest, the *surprise*, can show what an
action does. In a closed loop without any, a fit finds the controller and not the plant.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from tolman.data.models.series import Series, spread_over

_LAGS, _MOST_NUMBERS, _MOST_ROWS_IN_TREE = 4, 10_000_000, 30_000
_FEW_LEVELS = 8
_MOVE, _DITHER = 0.15, 0.06
"""As shares of an action's deviation: a surprise that is a move, and the least that surprises must
spread to count without any. Both must also be well above what the log's rounding makes."""
_LEAST_MOVES, _LEAST_SHARE_OF_SWITCHES = 4, 0.03
_DEPTH, _LEAF, _MOST_COMPARED = 7, 15, 8


class Exploration(NamedTuple):
    """Of one action."""

    name: str
    spread: float
    """The deviation of its surprises, as a share of its own."""
    share: float
    """That of the steps in which it was moved."""
    is_enough: bool


class Surprises(NamedTuple):
    """Those of one channel of the action, standardised, in some rows of a series."""

    rows: np.ndarray
    values: np.ndarray


def explore(
    series: Series, unseen: np.ndarray | None = None, lags: int = _LAGS
) -> tuple[list[Exploration], list[Surprises]]:
    """The `unseen` channels do not act on the plant, so any answer to them is a surprise."""
    found: dict[str, Exploration] = {}
    surprises = []
    for channel in range(series.width, len(series.channels)):
        each, own = _explored(series, channel, unseen, lags)
        surprises.append(own)
        found[each.name] = max(
            each, found.get(each.name, each), key=lambda x: (x.is_enough, x.share)
        )
    return list(found.values()), surprises


def _explored(
    series: Series, channel: int, unseen: np.ndarray | None, lags: int
) -> tuple[Exploration, Surprises]:
    action, name = series.values[:, channel], series.channels[channel].entry
    rows, levels = series.rows, np.unique(action)
    is_inside = (action > levels[0]) & (action < levels[-1])
    is_switched = len(levels) <= _FEW_LEVELS or is_inside.mean() < 0.1
    if not is_switched:  # A controller that is at its limit follows another law.
        rows = rows[is_inside[rows] & is_inside[rows - 1]]
    lags = max(1, min(lags, series.reach, len(rows) // (10 * len(series.channels))))
    most = _MOST_ROWS_IN_TREE if is_switched else _MOST_NUMBERS // (lags * len(series.channels))
    rows = spread_over(rows, most)
    if len(levels) < 2 or len(rows) <= 2 * len(series.channels):
        return Exploration(name, 0.0, 0.0, False), Surprises(rows, np.zeros(len(rows)))
    is_seen = np.ones(len(series.channels), bool) if unseen is None else ~unseen
    is_other = np.array(
        [i < series.width or x.entry != name for i, x in enumerate(series.channels)]
    )
    present = series.values[rows][:, is_seen & is_other]
    past = [series.values[rows - lag][:, is_seen] for lag in range(1, lags)]
    inputs = np.column_stack([np.ones(len(rows)), present, *past])
    weights = np.linalg.lstsq(inputs.T @ inputs, inputs.T @ action[rows], 1e-12)[0]
    expected = inputs @ weights
    if is_switched:
        compared = series.raw[rows][:, np.flatnonzero(is_seen[: series.width])[:_MOST_COMPARED]]
        gaps = [a - b for a, b in combinations(compared.T, 2)]
        before = [action[rows - 1]] if past else []
        expected = _by_tree(np.column_stack([expected, present, *gaps, *before]), action[rows])
    errors = action[rows] - expected
    spread = float(errors.std())
    if is_switched:
        gap = np.diff(levels).min() if len(levels) <= _FEW_LEVELS else np.ptp(levels)
        moves = np.count_nonzero(abs(errors) > 0.4 * gap)
        switches = np.count_nonzero(action[rows] != action[rows - 1])
        is_enough = moves >= max(_LEAST_MOVES, _LEAST_SHARE_OF_SWITCHES * switches)
    else:
        resolutions = np.array([*map(_resolution, inputs.T), _resolution(action[rows])])
        rounding = np.linalg.norm(resolutions * np.append(weights, 1)) / np.sqrt(12)
        moves = np.count_nonzero(abs(errors) > max(_MOVE, 5 * rounding))
        is_enough = moves >= _LEAST_MOVES or np.median(abs(errors)) > 0.67 * max(
            _DITHER, 2 * rounding
        )
    return Exploration(name, spread, float(moves / len(rows)), bool(is_enough)), Surprises(
        rows, errors
    )


def _resolution(values: np.ndarray) -> float:
    """The step to which a reading is rounded. A setting, which seldom changes, is exact."""
    levels = np.unique(values)
    is_reading = len(levels) > _FEW_LEVELS and np.mean(np.diff(values) != 0) > 0.02
    return float(np.diff(levels).min()) if is_reading else 0.0


def _by_tree(inputs: np.ndarray, targets: np.ndarray, depth: int = _DEPTH) -> np.ndarray:
    """The fit of a regression tree, which can follow a rule's thresholds."""
    count, fitted = len(targets), np.full(len(targets), targets.mean())
    if not depth or count < 2 * _LEAF or not np.ptp(targets):
        return fitted
    order = inputs.argsort(axis=0)
    ordered, sizes = np.take_along_axis(inputs, order, axis=0), np.arange(1, count)[:, None]
    gains = (targets - fitted)[order].cumsum(axis=0)[:-1] ** 2 / (sizes * (count - sizes))
    gains *= (ordered[1:] > ordered[:-1]) & (np.minimum(sizes, count - sizes) >= _LEAF)
    place, column = np.unravel_index(gains.argmax(), gains.shape)
    if gains[place, column] > 0:
        is_low = inputs[:, column] <= ordered[place, column]
        for side in is_low, ~is_low:
            fitted[side] = _by_tree(inputs[side], targets[side], depth - 1)
    return fitted
