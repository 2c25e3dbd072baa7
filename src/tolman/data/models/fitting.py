"""From a series to its dynamics: which lags, which channels, and whether any products.

Every fit minimises the error one step ahead. With enough lags that is unbiased in a closed loop,
and with noisy sensors, because the lags also describe the noise (Forssell and Ljung 1999).
"""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from tolman.data.models import regression
from tolman.data.models.dynamics import NO_FACTOR, Dynamics, Products, Weights, windows
from tolman.data.models.exploration import Surprises
from tolman.data.models.regression import BLOCKS, COARSE, FINE, Regressors, Sums
from tolman.data.models.series import Series, spread_over

MEMBERS = 16
HELD_OUT = np.arange(BLOCKS) % 5 == 2
"""These blocks choose no lags, channels or products."""
_FOLDS, _AS_GOOD = 4, 1.002
_HORIZON, _STARTS = 50, 400
_CLEAR = 3.3
"""A correlation is taken to be real from so many standard errors on."""
_MOST_PAIRS, _MOST_CUBES, _MOST_PRODUCTS = 28, 7, 6
_ROWS_FOR_FACTORS, _ROWS_FOR_PRODUCTS = 6000, 2500
_EARNED = 0.95
"""Products are kept if they leave less than this share of the squared error over many steps."""


class Equation(NamedTuple):
    """What predicts one channel."""

    channel: int
    window: int
    inputs: list[int]
    """The channels whose past it uses, its own among them. Products are numbered after them."""
    ahead: list[int]
    """The replayed channels whose next change it uses."""


class Structure(NamedTuple):
    """All of a model but its weights."""

    equations: list[Equation]
    products: Products
    sums: Sums

    def fit(self, weights: np.ndarray) -> Dynamics:
        """A member for each row of `[members, BLOCKS]` weights."""
        members = [self._member(self.sums.total(x)) for x in weights]
        stacked = Weights(*(np.stack(x) for x in zip(*members, strict=True)))
        return Dynamics(stacked, self.products, np.array([x.channel for x in self.equations]))

    def ensemble(self, blocks: np.ndarray, seed: int) -> Dynamics:
        """The Bayesian bootstrap (Rubin 1981) of those blocks. Ensembles of different blocks have
        independent errors, so one can judge what the other has trained."""
        return self.fit(np.random.default_rng(seed).exponential(size=(MEMBERS, BLOCKS)) * blocks)

    def _member(self, means: np.ndarray) -> Weights:
        sums, count = self.sums, len(self.equations)
        window, (channels, near, far) = max(x.window for x in self.equations), sums.regressors
        past = np.zeros((window, channels.max() + 1, count))
        ahead, bias = np.zeros((len(means) - sums.change(0), count)), np.zeros(count)
        for number, equation in enumerate(self.equations):
            places = _places(sums, equation)
            weights = regression.solve(means, places, [sums.change(equation.channel)])[:, 0]
            for x, weight in zip(places, weights, strict=True):
                if x < sums.constant:
                    past[near[x] : far[x], channels[x], number] = weight / (far[x] - near[x])
                elif x == sums.constant:
                    bias[number] = weight
                else:
                    ahead[x - sums.change(0), number] = weight
        return Weights(past[::-1], ahead, bias)


class Forecasts(NamedTuple):
    """`[starts, horizon, moved]` of held-out rows, from the logged actions and no later reading."""

    starts: np.ndarray
    predicted: np.ndarray
    logged: np.ndarray

    @property
    def squared_errors(self) -> np.ndarray:
        return np.asarray(np.square(self.predicted - self.logged).mean(axis=0))


def find_structure(
    series: Series, surprises: Sequence[Surprises], replayed: np.ndarray | None, unseen: np.ndarray
) -> Structure | None:
    """There is none if the actions move nothing. The `unseen` channels predict nothing."""
    bounds = series.values.min(axis=0), series.values.max(axis=0)
    products = Products(np.zeros((0, 3), int), *bounds)
    sums = regression.sum_products(series, _regressors(series, products), products)
    usable = [x for x in range(len(unseen)) if not unseen[x] and bounds[0][x] < bounds[1][x]]
    outputs = [x for x in usable if x < series.width and (replayed is None or not replayed[x])]
    if not outputs:
        return None
    means, found = sums.total(~HELD_OUT), _windows(sums, usable, outputs, series.reach)
    equations = [_equation(sums, means, *x, usable, []) for x in found.items()]
    if replayed is None:
        outputs = _moved(series, equations, surprises)
    ahead = [x for x in usable if x < series.width and x not in outputs]
    equations = [_equation(sums, means, x, found[x], usable, ahead) for x in outputs]
    if not any(max(x.inputs) >= series.width for x in equations):
        return None
    linear = Structure(equations, products, sums)
    curved = _with_products(series, linear, usable)
    return curved if curved and _is_better(series, curved, linear) else linear


def forecast(series: Series, structure: Structure, starts: np.ndarray | None = None) -> Forecasts:
    """By a model that was fitted without the held-out blocks."""
    dynamics, horizon = structure.fit(~HELD_OUT[None]).central, horizon_of(series)
    starts = spread_over(held_out_rows(series), _STARTS) if starts is None else starts
    rows = windows(series.values, starts, dynamics.window, horizon)
    return Forecasts(starts, dynamics.simulate(rows), rows[:, dynamics.window :, dynamics.moved])


def horizon_of(series: Series) -> int:
    return max(1, min(_HORIZON, series.usual_length // 3, len(series.rows) // BLOCKS))


def held_out_rows(series: Series) -> np.ndarray:
    """Those from which a forecast can start."""
    blocks = regression.blocks_of(series)
    rows = np.concatenate([blocks[x] for x in np.flatnonzero(HELD_OUT)])
    return rows[series.left[rows] >= horizon_of(series)]


def _regressors(series: Series, products: Products) -> Regressors:
    channels = [*range(len(series.channels)), *products.factors.max(axis=1)]
    return Regressors.of([COARSE if x < series.width else FINE for x in channels], series.reach)


def _places(sums: Sums, equation: Equation) -> list[int]:
    lags = [x for channel in equation.inputs for x in sums.lags(channel, equation.window)]
    return [*lags, sums.constant, *map(sums.change, equation.ahead)]


def _windows(sums: Sums, inputs: list[int], outputs: list[int], reach: int) -> dict[int, int]:
    """For each output, the shortest window that cross-validation finds as good as any."""
    lengths, changes = [x for x in COARSE if 0 < x <= reach], list(map(sums.change, outputs))
    errors = np.zeros((len(lengths), len(outputs)))
    for fold in range(_FOLDS):
        is_tested = np.arange(BLOCKS) % _FOLDS == fold
        training, testing = (sums.total(x & ~HELD_OUT) for x in (~is_tested, is_tested))
        for number, window in enumerate(lengths):
            places = _places(sums, Equation(0, window, inputs, []))
            weights = regression.solve(training, places, changes)
            errors[number] += regression.squared_errors(testing, places, changes, weights)
    shortest = (errors <= _AS_GOOD * errors.min(axis=0)).argmax(axis=0)
    return {channel: lengths[x] for channel, x in zip(outputs, shortest, strict=True)}


def _equation(
    sums: Sums, means: np.ndarray, channel: int, window: int, usable: list[int], ahead: list[int]
) -> Equation:
    groups = {x: sums.lags(x, window) for x in usable if x != channel}
    for x in ahead:
        groups[x].append(sums.change(x))
    own = [*sums.lags(channel, window), sums.constant]
    kept = regression.pruned(means, sums.rows_in(~HELD_OUT), groups, own, sums.change(channel))
    return Equation(channel, window, [channel, *kept], [x for x in ahead if x in kept])


def _moved(series: Series, equations: list[Equation], surprises: Sequence[Surprises]) -> list[int]:
    """The channels that an action predicts, directly or through others.

    A controller that anticipates the weather predicts it too, but its surprises do not.
    """
    reached = set(range(series.width, len(series.channels)))
    while more := [x for x in equations if x.channel not in reached and reached & set(x.inputs)]:
        reached |= {x.channel for x in more}
    candidates = [x for x in equations if x.channel in reached]
    return [x.channel for x in candidates if any(_follows(series, x, y) for y in surprises)]


def _follows(series: Series, equation: Equation, surprises: Surprises) -> bool:
    """Whether later readings go with the surprises, by local projections (Jordà 2005)."""
    values, longest = series.values, min(2 * series.reach, series.usual_length // 3)
    is_kept = series.left[surprises.rows] >= max(longest, 1)
    rows, shocks = surprises.rows[is_kept], surprises.values[is_kept]
    own = values[:, equation.channel]
    later = np.column_stack([own[rows + x] for x in (*COARSE[1:], 256) if x <= max(longest, 1)])
    others = [values[rows - (x >= series.width), x] for x in equation.inputs]
    lags = [own[rows - x] for x in COARSE[1:] if x <= series.reach]
    known = np.column_stack([np.ones(len(rows)), *others, *lags])
    both = np.column_stack([shocks, later])
    rest = both - known @ np.linalg.lstsq(known.T @ known, known.T @ both, 1e-12)[0]
    shocks, later = rest[:, 0], rest[:, 1:]
    errors = np.sqrt((shocks @ shocks) * later.var(axis=0)) + 1e-9
    return bool((abs(shocks @ later) / errors).max() > _CLEAR)


def _with_products(series: Series, linear: Structure, usable: list[int]) -> Structure | None:
    """Squares, cubes and products of channels, each with lags of its own.

    They describe a valve that is not linear, and a gain that changes with the load.
    """
    count, used = (
        len(series.channels),
        {x for equation in linear.equations for x in equation.inputs},
    )
    offered = linear.products._replace(factors=_likeliest_factors(series, linear, usable))
    regressors = _regressors(series, offered)
    is_needed = np.isin(regressors.channel, list(used)) | (regressors.channel >= count)
    is_needed &= regressors.far <= max(x.window for x in linear.equations)
    regressors = Regressors(*(x[is_needed] for x in regressors))
    sums = regression.sum_products(series, regressors, offered, _ROWS_FOR_PRODUCTS)
    means, rows, wanted = sums.total(~HELD_OUT), sums.rows_in(~HELD_OUT), []
    for equation in linear.equations:
        groups = {x: sums.lags(count + x, equation.window) for x in range(len(offered.factors))}
        kept, output = _places(sums, equation), sums.change(equation.channel)
        wanted.append(regression.grown(means, rows, groups, kept, output, _MOST_PRODUCTS))
    if not (chosen := sorted({x for own in wanted for x in own})):
        return None
    products = offered._replace(factors=offered.factors[chosen])
    equations = [
        equation._replace(inputs=[*equation.inputs, *(count + chosen.index(x) for x in own)])
        for equation, own in zip(linear.equations, wanted, strict=True)
    ]
    return Structure(
        equations,
        products,
        regression.sum_products(series, _regressors(series, products), products),
    )


def _likeliest_factors(series: Series, linear: Structure, usable: list[int]) -> np.ndarray:
    """Those of the products that go most with the linear model's errors, at any lag."""
    dynamics = linear.fit(~HELD_OUT[None]).central
    rows = spread_over(series.rows, _ROWS_FOR_FACTORS)
    history, following = (
        windows(series.values, rows, dynamics.window),
        series.values[rows + 1, : series.width],
    )
    errors = following[:, dynamics.moved] - dynamics.predict(history, following)
    errors = (errors - errors.mean(axis=0)) / (errors.std(axis=0) + 1e-9)
    scores = np.zeros((len(usable), len(usable)))
    for lag in (x for x in COARSE if x < dynamics.window):
        seen = history[:, -1 - lag, usable].astype(float)
        sizes = np.square(seen).T @ np.square(seen) + 1e-9
        for own in errors.T:
            scores = np.maximum(scores, np.square((seen.T * own) @ seen) / sizes)
    pairs = sorted(combinations_with_replacement(range(len(usable)), 2), key=lambda x: -scores[x])
    chosen = [(usable[a], usable[b], NO_FACTOR) for a, b in pairs[:_MOST_PAIRS]]
    cubed = sorted(usable, key=lambda x: (x < series.width, x not in dynamics.moved))[:_MOST_CUBES]
    return np.array([*chosen, *((x, x, x) for x in cubed)])


def _is_better(series: Series, curved: Structure, linear: Structure) -> bool:
    ours, theirs = (forecast(series, x).squared_errors for x in (curved, linear))
    differs = [a != b for a, b in zip(curved.equations, linear.equations, strict=True)]
    return bool((ours / (theirs + 1e-8))[:, differs].mean() < _EARNED)
