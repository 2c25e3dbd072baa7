"""Statistics that suit few runs (Agarwal et al. 2021). A stratum is one task's seeds."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

Strata = Sequence[np.ndarray]
RESAMPLES = 4000


class Estimate(NamedTuple):
    value: float
    low: float
    high: float
    """With `low`, a 95% interval; NaN where a task has a single run."""


def interquartile_mean(strata: Strata) -> Estimate:
    """The mean of the middle half of all the scores."""
    from scipy.stats import trim_mean

    return _estimate(lambda *parts: trim_mean(np.concatenate(parts, -1), 0.25, axis=-1), strata)


def probability_of_improvement(ours: Strata, theirs: Strata) -> Estimate:
    """The chance that one of our runs beats one of theirs on the same task. A tie counts half."""

    def chance(*parts: np.ndarray) -> np.ndarray:
        pairs = zip(parts[: len(ours)], parts[len(ours) :], strict=True)
        signs = [np.sign(a[..., :, None] - b[..., None, :]).mean(axis=(-2, -1)) for a, b in pairs]
        return (1 + np.mean(signs, axis=0)) / 2

    return _estimate(chance, [*ours, *theirs])


def _estimate(statistic: Callable[..., np.ndarray], strata: Strata) -> Estimate:
    """SciPy draws from each sample apart, which makes the bootstrap a stratified one."""
    from scipy.stats import bootstrap

    value = float(statistic(*strata))
    if min(map(len, strata)) < 2:
        return Estimate(value, math.nan, math.nan)
    interval = bootstrap(
        strata, lambda *parts, axis: statistic(*parts), n_resamples=RESAMPLES, batch=100,
        vectorized=True, method="percentile", rng=np.random.default_rng(0),
    ).confidence_interval  # fmt: skip
    return Estimate(value, float(interval.low), float(interval.high))
