"""The reasons to distrust an estimate, in plain words."""

from collections.abc import Iterator

import numpy as np

from tolman.bandit.fitted.encoder import is_uninformative
from tolman.bandit.logs.log import Log
from tolman.bandit.offline.estimators import effective_size
from tolman.bandit.offline.intervals import FEWEST_ROWS, Estimate, RewardRange, normal_quantile
from tolman.runtime.errors import suggest

_FALSE_ALARMS = 2e-4
_ROUNDING = 0.02
"""Weights may be too high by this share, as when 1/3 is logged as 0.33."""


def check_support(log: Log, share: float, names: list[str]) -> Iterator[str]:
    if share:
        listed = ", ".join(f"{name!r:.40}" for name in names[:5])
        if len(names) > 5:
            listed += ", ..."
        hint = "" if names[0] in log.names else f" {suggest(names[0], log.names)}"
        yield (
            f"{100 * share:.3g}% of the target's choices are actions that the log never took, or "
            f"did not offer in that row ({listed}). IPS counts their reward as 0, SNIPS ignores "
            f"them, and the other estimates guess. This makes the intervals wider.{hint}"
        )


def check_log(log: Log) -> Iterator[str]:
    if log.propensities is None:
        yield (
            "The log has no propensities, so only the direct method applies, and it is wrong if "
            "its reward model is wrong. Give --propensity for estimates that do not depend on "
            "that model."
        )
    for name, column in log.contexts.items():
        if is_uninformative(column):
            yield f"The context {name!r:.60} is of no use: it is empty, or text that never repeats."


def check_model(estimates: dict[str, Estimate]) -> Iterator[str]:
    if {"dm", "dr"} <= estimates.keys():
        direct, robust = estimates["dm"], estimates["dr"]
        if direct.value < robust.low or direct.value > robust.high:
            yield (
                "The direct method falls outside the doubly robust interval, so its reward model "
                "is probably biased. Prefer doubly robust."
            )


def check_weights(weights: np.ndarray, rewards: np.ndarray) -> Iterator[str]:
    size, rows = effective_size(weights), len(weights)
    if not size:
        yield "The target never agrees with the log, so no row supports the estimate."
    elif size < 100 or size < min(1000, rows / 10):
        yield (
            f"The estimate depends on few rows: the effective sample size is {size:,.1f} of "
            f"{rows:,}. For narrower intervals, log more decisions, or explore more."
        )
    if size and (rewarded := effective_size(abs(weights * rewards))) < 10:
        yield (
            f"The estimate depends on few rewards: in effect, {rewarded:.1f} rows with a reward "
            "other than 0. For narrower intervals, log more decisions."
        )


def false_propensities(log: Log, weights: np.ndarray) -> str:
    """Why the propensities cannot be true, or nothing.

    With true ones, a target's weights average at most 1. So do those of each action alone, over
    the rows that offered it.
    """
    assert log.propensities is not None
    rows, count, inverse = len(weights), len(log.names), 1 / log.propensities
    sums = np.append(weights.sum(), np.bincount(log.actions, inverse, count))
    squares = np.append(weights @ weights, np.bincount(log.actions, inverse**2, count))
    offers = np.append(rows, log.candidates.offers(count))
    # The variance if they are true, or the observed one if that is larger.
    errors = np.sqrt(np.maximum(squares - np.minimum(sums, sums**2 / offers.clip(1)), 0))
    allowed = np.maximum(normal_quantile(1 - _FALSE_ALARMS / count) * errors, _ROUNDING * offers)
    if not (is_false := sums - offers > allowed).any():
        return ""
    place = int(is_false.argmax())
    which = f" of the action {log.names[place - 1]!r:.60}" if place else ""
    return (
        f"The importance weights{which} average {sums[place] / offers[place]:.3g}, and should "
        "average 1. Either the propensities are not the probabilities with which the actions were "
        "chosen, or rows were filtered. So there are no intervals. Correct the log."
    )


def unknown_range(possible: RewardRange, size: float) -> str:
    """Why the log cannot show how extreme a reward may be, or nothing."""
    if possible.allows_interval(size):
        return ""
    cause = "every reward is the same"
    if possible.least < possible.greatest:
        cause = f"the effective sample size is {size:,.1f}, and they need {FEWEST_ROWS}"
    return (
        "A rare large reward or loss could be missing from this log, so there are no intervals: "
        f"{cause}. Log more decisions, or state the least and the greatest possible reward with "
        "--reward-range (in Python, reward_range=)."
    )


def check_shortfall(missing: float, weights: np.ndarray) -> Iterator[str]:
    if missing >= 0.01 and weights.any():
        yield (
            f"The importance weights average {weights.mean():.3g}, and should average 1. So at "
            f"least {100 * missing:.2g}% of the target's choices have no matching row: the log "
            "seldom made them, or its propensities are too high. The intervals allow for any "
            "reward from those choices."
        )
