"""Judging a policy from another policy's log."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Unpack

import numpy as np

from tolman.bandit.checks import require, require_count, require_one_of
from tolman.bandit.logs.log import Log, chunks
from tolman.bandit.logs.reading import LogOptions, read_log
from tolman.bandit.offline import diagnostics, estimators, targets
from tolman.bandit.offline.estimators import Estimate
from tolman.bandit.offline.regression import MODELS, encode_contexts, learn
from tolman.bandit.offline.targets import Target, TargetLike
from tolman.bandit.tables.table import Tables
from tolman.runtime.errors import TolmanError

ESTIMATORS = ("ips", "snips", "dm", "dr")
FOLDS = 5
FOLD_ROWS = 50_000
"""Each fold lends at most this many rows to the models. Every row is still judged."""
REPLICATE_ROWS = 2000


@dataclass(frozen=True)
class Evaluation:
    """What a log says of a policy."""

    rows: int
    estimates: dict[str, Estimate]
    """The policy's mean reward, by `"ips"`, `"snips"`, `"dm"` and `"dr"`."""
    logged: Estimate
    """The mean reward that the log itself earned: the figure to beat."""
    effective_sample_size: float
    """Of the weights before any clipping. NaN if the log has no propensities."""
    confidence: float
    warnings: list[str]


class EstimatorSettings(NamedTuple):
    estimators: Sequence[str]
    model: str
    confidence: float
    clip: float | None
    seed: int


def evaluate(
    log: Tables, target: TargetLike, *, estimators: str | Sequence[str] = ESTIMATORS,
    model: str = "linear", confidence: float = 0.95, clip: float | None = None, seed: int = 0,
    **layout: Unpack[LogOptions],
) -> Evaluation:  # fmt: skip
    """Estimate the mean reward that `target` would have earned in `log`.

    Args:
        log: A CSV, TSV, Parquet or JSON Lines file, a folder, a data frame, or a list of those.
        target: `"uniform"`, `"constant:ACTION"`, `"column:COLUMN"`, or a fitted policy or online
            bandit or the path of one. Those are judged by `act`, their best action.
        estimators: Which to compute. Only `"dm"` and `"dr"` train a reward model.
        model: That model: `"linear"`, or `"trees"` to add boosted trees to it.
        confidence: The level of the intervals.
        clip: The largest importance weight. It trades variance for bias.
        seed: Fixes the folds of the reward model.
        layout: The log's columns and format: `action`, `reward`, `propensity`, `candidates`,
            `context`, `categorical`, `encoding`, `decimal_comma`, `wait` and `default_reward`.
    """
    settings = read_settings(estimators, model, confidence, clip, seed)
    reader = targets.read_target(target)
    rows, columns = read_log(log, reader.needs, needs_propensity=True, **layout)
    if reader.policy and not rows.contexts:
        rows = rows._replace(contexts=columns)
    evaluation = estimate_value(rows, reader.build(rows, columns), settings)
    if reader.policy and reader.policy._training_log.is_start_of(rows):
        evaluation.warnings.append(
            "The policy was fitted on these rows, so the estimates flatter it. "
            "Trust the held-out value from fit, or evaluate on a later log."
        )
    return evaluation


def read_settings(
    names: str | Sequence[str], model: str, confidence: float, clip: float | None, seed: int
) -> EstimatorSettings:
    names = [names] if isinstance(names, str) else names
    if not names:
        raise TolmanError(f"No estimator is named. Choose from: {', '.join(ESTIMATORS)}.")
    return EstimatorSettings(
        [require_one_of("estimator", name, ESTIMATORS) for name in names],
        require_one_of("model", model, MODELS),
        require("confidence", confidence, 0.5, 0.9999, ends=True),
        None if clip is None else require("clip", clip, 0, ends=False),
        require_count("seed", seed, 0),
    )


def estimate_value(log: Log, target: Target, settings: EstimatorSettings) -> Evaluation:
    share, unsupported = target.unsupported(log)
    lacking = list(diagnostics.check_support(log, share, unsupported))
    warnings, size, weights = (
        [*log.warnings, *diagnostics.check_contexts(log), *lacking],
        np.nan,
        None,
    )
    if log.propensities is None:
        warnings.append(
            "The log has no propensities, so only the direct method applies, and it is only as "
            "right as its model. Give --propensity for estimates that need no such trust."
        )
    else:
        weights = target.logged(log) / log.propensities
        size = estimators.effective_size(weights)
        warnings += diagnostics.check_weights(weights, log.rewards)
        if not lacking:
            warnings += diagnostics.check_propensities(weights)
        warnings += _clip(weights, settings.clip)
    estimates = _estimates(log, target, weights, settings)
    for name, estimate in estimates.items() if share else ():
        guessed = name != "ips" or not size  # With no row at all, IPS already spans every reward.
        estimates[name] = estimators.widen(estimate, share, log.rewards, guessed=guessed)
    warnings += diagnostics.check_model(estimates)
    logged = estimators.mean(log.rewards, settings.confidence)
    return Evaluation(len(log.rewards), estimates, logged, size, settings.confidence, warnings)


def _clip(weights: np.ndarray, limit: float | None) -> list[str]:
    if limit is None or not (count := np.count_nonzero(weights > limit)):
        return []
    np.minimum(weights, limit, out=weights)
    return [f"Weights clipped to {limit:g}: {count:,}. The intervals leave out the bias of that."]


def _estimates(
    log: Log, target: Target, weights: np.ndarray | None, settings: EstimatorSettings
) -> dict[str, Estimate]:
    found, level = {}, settings.confidence
    for name, estimator in ("ips", estimators.ips), ("snips", estimators.snips):
        if name in settings.estimators and weights is not None:
            found[name] = estimator(weights, log.rewards, level)
    if "dm" in settings.estimators or "dr" in settings.estimators:
        expected, residuals, replicates = cross_fit(log, target, settings)
        found["dm"] = estimators.direct(expected, replicates, level)
        if weights is not None:
            found["dr"] = estimators.doubly_robust(weights, residuals, expected, level)
    return {name: estimate for name, estimate in found.items() if name in settings.estimators}


def cross_fit(log: Log, target: Target, settings: EstimatorSettings) -> tuple[np.ndarray, ...]:
    """Each row's expected reward under the target and its residual, from a model that never saw it.

    Third, each of those models' mean expected reward over one common sample of rows.
    """
    order = np.random.default_rng(settings.seed).permutation(len(log.rewards))
    expected, residuals, replicates = np.full(len(order), np.nan), log.rewards.copy(), []
    encoder, indexed = encode_contexts(log)
    folds = np.array_split(order, min(FOLDS, len(order))) if len(order) > 1 else []
    for index, fold in enumerate(folds):
        others = np.concatenate([each[:FOLD_ROWS] for each in folds[:index] + folds[index + 1 :]])
        model = learn(log, encoder, indexed, others, settings.model)
        for rows in chunks(np.sort(fold), model.row_size):
            values = model.predict(encoder.encode(indexed, rows))
            expected[rows] = target.expect(log, rows, values)
            residuals[rows] -= values[np.arange(len(rows)), log.actions[rows]]
        sample = [
            target.expect(log, rows, model.predict(encoder.encode(indexed, rows)))
            for rows in chunks(order[:REPLICATE_ROWS], model.row_size)
        ]
        replicates.append(np.concatenate(sample).mean())
    return expected, residuals, np.array(replicates)
