"""Least squares from sums of products, so that one pass over a log serves every later fit."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tolman.data.models.dynamics import Products
from tolman.data.models.series import Series

BLOCKS = 20
"""A log is cut into so many stretches of time, which are held out and resampled whole."""
COARSE = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)
FINE = (*range(16), *range(16, 32, 2), *range(32, 64, 4), *range(64, 129, 8))
"""Lags between two such edges share a weight. An action's are fine, to place its dead time."""
_CHUNK, _RIDGE, _LEAST_VARIANCE = 8192, 1e-8, 1e-10


class Regressors(NamedTuple):
    """Each is the mean of a channel, or of a product, over the lags from `near` up to `far`."""

    channel: np.ndarray
    near: np.ndarray
    far: np.ndarray

    @classmethod
    def of(cls, edges: Sequence[Sequence[int]], reach: int) -> "Regressors":
        """`edges` has those of each channel."""
        spans = [(i, *x) for i, own in enumerate(edges) for x in pairwise(own) if x[1] <= reach]
        return cls(*np.array(spans).T)


class Sums(NamedTuple):
    """Their places are the regressors, a constant, and the next change of each observed channel."""

    by_block: np.ndarray
    regressors: Regressors

    @property
    def constant(self) -> int:
        return len(self.regressors.channel)

    def change(self, channel: int) -> int:
        return self.constant + 1 + channel

    def lags(self, channel: int, window: int) -> list[int]:
        own = (self.regressors.channel == channel) & (self.regressors.far <= window)
        return list(np.flatnonzero(own))

    def total(self, weights: np.ndarray) -> np.ndarray:
        """Means over the rows of the blocks, weighted."""
        summed = np.tensordot(weights.astype(float), self.by_block, 1)
        return np.asarray(summed / summed[self.constant, self.constant])

    def rows_in(self, blocks: np.ndarray) -> float:
        return float(self.by_block[blocks, self.constant, self.constant].sum())


def blocks_of(series: Series) -> list[np.ndarray]:
    return np.array_split(series.rows, BLOCKS)


def sum_products(
    series: Series, regressors: Regressors, products: Products, most: int | None = None
) -> Sums:
    """With `most`, over only so many rows of each block."""
    size = len(regressors.channel) + 1 + series.width
    sums = np.zeros((BLOCKS, size, size))
    for block, rows in enumerate(x[:most] for x in blocks_of(series)):
        for first in range(0, len(rows), _CHUNK):
            design = _design(series, rows[first : first + _CHUNK], regressors, products)
            sums[block] += design @ design.T
    return Sums(sums, regressors)


def solve(means: np.ndarray, inputs: Sequence[int], outputs: Sequence[int]) -> np.ndarray:
    """`[inputs, outputs]` weights."""
    return np.linalg.solve(_ridged(means, inputs), means[np.ix_(inputs, outputs)])


def squared_errors(
    means: np.ndarray, inputs: Sequence[int], outputs: Sequence[int], weights: np.ndarray
) -> np.ndarray:
    """The mean one of each output."""
    cross = means[np.ix_(inputs, inputs)] @ weights - 2 * means[np.ix_(inputs, outputs)]
    return np.asarray(
        np.maximum(means[outputs, outputs] + (weights * cross).sum(axis=0), _LEAST_VARIANCE)
    )


def pruned(
    means: np.ndarray, count: float, groups: dict[int, list[int]], kept: list[int], output: int
) -> list[int]:
    """The `groups` of inputs that remain when those that add nothing are dropped, weakest first."""
    inputs = [*kept, *(x for group in groups.values() for x in group)]
    inverse = np.linalg.inv(_ridged(means, inputs))
    weights = inverse @ means[inputs, output]
    noise = squared_errors(means, inputs, [output], weights[:, None])[0] / max(
        count - len(inputs), 1
    )
    where = {x: place for place, x in enumerate(inputs)}
    places = {key: [where[x] for x in group] for key, group in groups.items()}

    def evidence(key: int) -> float:
        own = places[key]
        gain = weights[own] @ np.linalg.solve(inverse[np.ix_(own, own)], weights[own])
        return float(gain / noise / _by_chance(len(own)))

    while places and evidence(weakest := min(places, key=evidence)) < 1:
        own = places.pop(weakest)
        moves = np.linalg.solve(inverse[np.ix_(own, own)], inverse[own]).T
        weights, inverse = weights - moves @ weights[own], inverse - moves @ inverse[own]
    return list(places)


def grown(
    means: np.ndarray,
    count: float,
    groups: dict[int, list[int]],
    kept: list[int],
    output: int,
    most: int,
) -> list[int]:
    """Up to `most` of the `groups` of inputs that add clearly to those `kept`, strongest first."""
    rest = means - means[:, kept] @ solve(means, kept, range(len(means)))
    chosen: list[int] = []

    def evidence(key: int) -> float:
        gain = rest[output, groups[key]] @ solve(rest, groups[key], [output])[:, 0]
        share = gain / max(rest[output, output], _LEAST_VARIANCE)
        return float(share / max(2 * _by_chance(len(groups[key])) / count, 0.003))

    while len(chosen) < most and evidence(strongest := max(groups, key=evidence)) > 1:
        own = groups[strongest]
        rest = rest - rest[:, own] @ solve(rest, own, range(len(rest)))
        chosen.append(strongest)
    return chosen


def _by_chance(inputs: int) -> float:
    """About the most that χ² with so many degrees of freedom gives in 10,000 tries."""
    return float(inputs + 4 * np.sqrt(2 * inputs) + 9)


def _ridged(means: np.ndarray, inputs: Sequence[int]) -> np.ndarray:
    return np.asarray(means[np.ix_(inputs, inputs)] + _RIDGE * np.eye(len(inputs)))


def _design(
    series: Series, rows: np.ndarray, regressors: Regressors, products: Products
) -> np.ndarray:
    """`[places, rows]`"""
    reach, span = series.reach, rows[-1] + 1 - rows[0]
    values = series.values[rows[0] - reach : rows[-1] + 2].astype(float)
    running = np.ascontiguousarray(products.appended_to(values).T).cumsum(axis=1)
    design = np.ones((len(regressors.channel) + 1 + series.width, span))
    for place, (channel, near, far) in enumerate(zip(*regressors, strict=True)):
        own = running[channel]
        design[place] = (own[reach - near :][:span] - own[reach - far :][:span]) / (far - near)
    design[-series.width :] = np.diff(values[reach:, : series.width], axis=0).T
    return design if span == len(rows) else design[:, rows - rows[0]]
