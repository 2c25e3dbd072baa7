"""Estimates of a policy's mean reward, with confidence intervals. Arrays in, numbers out.

`weights` are the target's probability of each logged action, over its logged propensity.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from tolman.runtime.errors import import_extra


class Estimate(NamedTuple):
    """A mean reward and its confidence interval. What the log cannot tell is NaN."""

    value: float
    low: float
    high: float


def ips(weights: np.ndarray, rewards: np.ndarray, confidence: float) -> Estimate:
    """Inverse propensity scoring (Horvitz and Thompson 1952)."""
    if not (terms := weights * rewards).any():
        return _constant_rewards(0.0, weights, rewards, confidence)
    return mean(terms, confidence)


def snips(weights: np.ndarray, rewards: np.ndarray, confidence: float) -> Estimate:
    """Self-normalised IPS (Swaminathan and Joachims 2015). It stays within the rewards' range."""
    if not weights.any():
        return Estimate(math.nan, math.nan, math.nan)
    value = float(weights @ rewards / weights.sum())
    counted = weights > 0
    if rewards.min(where=counted, initial=np.inf) == rewards.max(where=counted, initial=-np.inf):
        return _constant_rewards(float(rewards[counted.argmax()]), weights, rewards, confidence)
    influence = weights * (rewards - value) / weights.mean()
    bounds = np.clip(_interval(value, influence, confidence), rewards.min(), rewards.max())
    return Estimate(*bounds.tolist())


def direct(expected: np.ndarray, replicates: np.ndarray, confidence: float) -> Estimate:
    """The mean of a model's `expected` reward under the target.

    `replicates` is that mean under each of the models that left one fold out. Their jackknife
    variance puts the model's noise into the interval. Nothing can put its bias there.
    """
    value, folds = float(expected.mean()), len(replicates)
    if folds < 2:
        return Estimate(value, math.nan, math.nan)
    level = (1 + confidence) / 2
    student = import_extra("scipy.special", "bandit").stdtrit(folds - 1, level)
    radius = math.hypot(
        _quantile(confidence) * expected.std(ddof=1) / math.sqrt(len(expected)),
        student * math.sqrt((folds - 1) * replicates.var()),
    )
    return Estimate(value, value - radius, value + radius)


def doubly_robust(
    weights: np.ndarray, residuals: np.ndarray, expected: np.ndarray, confidence: float
) -> Estimate:
    """The direct method, corrected by IPS on the model's `residuals` (Dudík et al. 2011)."""
    return mean(expected + weights * residuals, confidence)


def widen(estimate: Estimate, share: float, rewards: np.ndarray, *, guessed: bool) -> Estimate:
    """Allow any logged reward for the `share` of choices on which the log has no evidence.

    The estimate has either `guessed` that they are like the rest, or counted them as 0.
    """
    value, low, high = estimate
    down, up = (low, high) if guessed else (0.0, 0.0)
    down, up = min(float(rewards.min()) - down, 0), max(float(rewards.max()) - up, 0)
    return Estimate(value, low + share * down, high + share * up)


def effective_size(weights: np.ndarray) -> float:
    """How many equally weighted rows would be as precise (Kish 1965)."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


def mean(terms: np.ndarray, confidence: float) -> Estimate:
    value = float(terms.mean())
    return _interval(value, terms - value, confidence)


def _interval(value: float, influence: np.ndarray, confidence: float) -> Estimate:
    """The ABC interval of a linear statistic (DiCiccio and Efron 1992). Overwrites `influence`.

    It is the BCa bootstrap in closed form. Weighted rewards are skewed, and a symmetric interval
    would miss on the side of the long tail.
    """
    rows, scale = len(influence), max(influence.max(), -influence.min())
    if rows < 2 or scale == 0:
        return Estimate(value, *[value if rows > 1 else math.nan] * 2)
    influence /= scale
    squares = float(influence @ influence)
    acceleration = float(np.einsum("i,i,i", influence, influence, influence)) / (6 * squares**1.5)
    error, z = float(scale) * math.sqrt(squares / rows / (rows - 1)), _quantile(confidence)
    ends = (w / (1 - acceleration * w) ** 2 for w in (acceleration - z, acceleration + z))
    return Estimate(value, *(value + error * end for end in ends))


def _constant_rewards(
    value: float, weights: np.ndarray, rewards: np.ndarray, confidence: float
) -> Estimate:
    """The interval when every row that counts earned `value`, as when none has a click yet.

    It allows for the largest share of other rewards that so many rows could have missed
    (Clopper and Pearson 1934).
    """
    size = effective_size(weights)
    missed = 1 - ((1 - confidence) / 2) ** (1 / size) if size else 1.0
    ends = min(rewards.min(), value), max(rewards.max(), value)
    return Estimate(value, *(float(value + missed * (end - value)) for end in ends))


def _quantile(confidence: float) -> float:
    return NormalDist().inv_cdf((1 + confidence) / 2)
