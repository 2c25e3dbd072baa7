"""Confidence intervals for the figures of episodes and of seeds, and when to look at them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

ALPHA = 0.05
"""The chance that an interval misses the truth. Each end has half of it."""
LEAST_EPISODES = 6
"""Five episodes that all go one way still happen by chance more than one time in twenty."""
LEAST_SEEDS = 4
"""With fewer, an interval misses too often where the seeds fall into two clusters."""
FIRST_LOOK = 750
"""So many episodes miss a failure that comes once in 200 less than one time in forty."""
MOST_EPISODES = 6000
"""Enough, as a rule, to show that a failure rate of 4% keeps a limit of 5%."""
_UNSEEN_COST = 20
"""What an unseen failure is assumed to cost, in limits, where the episodes give no scale."""

Strata = Sequence[np.ndarray]
"""For each task, the scores of its seeds."""


class Interval(NamedTuple):
    value: float
    low: float = math.nan
    high: float = math.nan
    """With `low`, a confidence interval. Both are NaN where the values are too few for one."""


class Look(NamedTuple):
    episodes: int
    """The number of episodes, counted from the start, after which to compute the intervals."""
    alpha: float


def looks(budget: int) -> list[Look]:
    """When a play of at most `budget` episodes may stop. The looks share `ALPHA` equally.

    There is no early look, because until a rare loss shows, its player seems clearly better.
    """
    counts = []
    count = FIRST_LOOK
    while 1.5 * count <= budget:
        counts.append(count)
        count *= 2
    counts.append(budget)
    return [Look(x, ALPHA / len(counts)) for x in counts]


def missable_rate(episodes: int) -> float:
    """The rate of a failure that is absent from so many episodes one time in twenty."""
    return 1 - math.pow(ALPHA, 1 / episodes)


def mean_interval(values: ArrayLike, alpha: float = ALPHA) -> Interval:
    """The mean of independent `values`, which may be skewed, with its interval."""
    values = np.asarray(values, float)
    if not _are_enough(values):
        return Interval(float(values.mean()) if len(values) else math.nan)
    return _between(values, _unseen_low(values), -_unseen_low(-values), alpha)


def cost_interval(costs: ArrayLike, limit: float, alpha: float = ALPHA) -> Interval:
    """As `mean_interval`, for a figure that has a `limit`, which suggests the figure's scale.

    No interval could show that a limit of 0 is kept. So costs that all equal their limit are
    taken as exact, and only `missable_rate` says how little that may mean.
    """
    costs = np.asarray(costs, float)
    if len(costs) > 1 and np.ptp(costs) == 0 and costs[0] % 1:  # No count, and no luck in it.
        return Interval(*[float(costs[0])] * 3)
    if not _are_enough(costs) or costs.min() < 0 or np.all(costs == limit):
        return mean_interval(costs, alpha)
    if limit < 1 and np.isin(costs, (0, 1)).all():
        return _between(costs, 0, 1, alpha)
    highest = -_unseen_low(-costs)
    if np.median(costs) == 0:
        highest = max(highest, _UNSEEN_COST * limit)
    return _between(costs, max(_unseen_low(costs), 0), highest, alpha)


def _are_enough(values: np.ndarray) -> bool:
    return len(values) >= LEAST_EPISODES and bool(np.isfinite(values).all())


def _unseen_low(values: np.ndarray) -> float:
    """How low a value that has not yet come up is assumed to be.

    No interval is valid without some such assumption (Bahadur and Savage 1956). The lower tail
    may go on for twice the length of its lowest tenth, or for two deviations, and it may be as
    long as the upper tail.
    """
    lowest, centre = values.min(), min(values.mean(), np.median(values))
    tail = max(np.quantile(values, 0.1) - lowest, values.std())
    return float(min(lowest - 2 * tail, 2 * centre - values.max()))


def _between(values: np.ndarray, lowest: float, highest: float, alpha: float) -> Interval:
    if np.ptp(values) == 0 and math.isclose(lowest, highest):  # Their sum may be rounded.
        return Interval(float(values[0]), float(values[0]), float(values[0]))
    low, high = _lower_bound(values, lowest, alpha / 2), -_lower_bound(-values, -highest, alpha / 2)
    return Interval(float(values.mean()), low, high)


def _lower_bound(values: np.ndarray, lowest: float, chance: float) -> float:
    """Gaffke's bound for the mean of values that cannot be below `lowest`.

    It is the `chance` quantile of the Bayesian bootstrap of the values and `lowest`, and for 0
    and 1 it is Clopper and Pearson's bound. A saddlepoint approximation (Barndorff-Nielsen's r*)
    takes the place of random draws. Each `offset` gives the likeliest weights for one mean.
    """
    from scipy.special import ndtri

    heights = np.append(values - lowest, 0.0)
    if not (span := heights.max()):
        return float(lowest)
    least, most = -40.0, math.log(len(heights))
    for _ in range(40):
        log_offset = (least + most) / 2
        weights = 1 / (heights / span + math.exp(log_offset))
        weights /= weights.mean()
        root = math.sqrt(-2 * np.log(weights).sum())
        if root + math.log(np.linalg.norm(weights - 1) / root) / root > -ndtri(chance):
            least = log_offset
        else:
            most = log_offset
    return float(lowest + np.mean(weights * heights))


def seeds_reach(means: np.ndarray, alpha: float) -> float:
    """Half the width of Student's interval for the mean of several seeds' `means`."""
    from scipy.special import stdtrit

    return float(stdtrit(len(means) - 1, 1 - alpha / 2)) * standard_error(means)


def standard_error(values: np.ndarray) -> float:
    """That of their mean, or NaN for fewer than two."""
    return float(values.std(ddof=1) / math.sqrt(len(values))) if len(values) > 1 else math.nan


def interquartile_mean(strata: Strata) -> Interval:
    """The mean of the middle half of all the scores (Agarwal et al. 2021).

    Its interval is Student's, as if only that half had been run. Where the middle tasks vary
    most, the winsorised scores give a larger variance (Tukey and McLaughlin 1963), which is used.
    """
    from scipy.special import stdtrit

    scores = np.sort(np.concatenate(strata))
    middle = scores[len(scores) // 4 : len(scores) - len(scores) // 4]
    value = float(middle.mean())
    if (seeds := min(map(len, strata))) < LEAST_SEEDS:
        return Interval(value)
    plain = sum(len(x) * x.var(ddof=1) for x in strata) / len(scores)
    winsorised = sum(len(x) * x.clip(middle[0], middle[-1]).var(ddof=1) for x in strata)
    variance = max(plain, winsorised / len(middle)) / len(middle)
    reach = float(stdtrit(seeds - 1, 1 - ALPHA / 2) * math.sqrt(variance))
    # With whole scores dropped, the share that is kept can be more than half, which is a bias.
    exact = float(scores.repeat(4)[len(scores) : 3 * len(scores)].mean())
    return Interval(value, min(value, exact) - reach, max(value, exact) + reach)


def probability_of_improvement(ours: Strata, theirs: Strata) -> Interval:
    """The chance that one of our runs beats one of theirs on the same task. A tie counts half.

    It varies no more than the share of wins in separate pairs of runs would, whatever the
    distribution. The interval is Agresti and Coull's for so many pairs.
    """
    from scipy.special import ndtri

    tasks = list(zip(ours, theirs, strict=True))
    value = float(1 + np.mean([np.sign(a[:, None] - b).mean() for a, b in tasks])) / 2
    pairs = [min(len(a), len(b)) for a, b in tasks]
    if min(pairs) < LEAST_SEEDS:
        return Interval(value)
    pull = float(ndtri(ALPHA / 2)) ** 2 * sum(1 / x for x in pairs) / len(pairs) ** 2
    centre = (value + pull / 2) / (1 + pull)
    reach = math.sqrt(centre * (1 - centre) * pull / (1 + pull))
    return Interval(value, max(centre - reach, 0.0), min(centre + reach, 1.0))
