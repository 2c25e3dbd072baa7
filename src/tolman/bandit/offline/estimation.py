"""Every estimate of one target's value, with the reasons to distrust them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tolman.bandit.checks import read_numbers, require, require_count, require_one_of
from tolman.bandit.fitted.regression import MODELS, encode_contexts, learn
from tolman.bandit.logs.log import Log, chunks
from tolman.bandit.offline import diagnostics, estimators
from tolman.bandit.offline.intervals import Estimate, WeightedMean, interval, range_of
from tolman.bandit.offline.targets.kinds import Modelled, Target, Weighted
from tolman.runtime.errors import TolmanError

ESTIMATORS = ("ips", "snips", "dm", "dr")
FOLDS = 5
FOLD_ROWS = 50_000
"""Each fold lends at most this many rows to the models. Every row is still judged."""


@dataclass
class EstimatorSettings:
    """What `evaluate` and `fit` were given, checked."""

    estimators: Sequence[str]
    model: str
    confidence: float
    clip: float | None
    reward_range: tuple[float, float] | None
    seed: int

    def __post_init__(self) -> None:
        names = [self.estimators] if isinstance(self.estimators, str) else self.estimators
        if not names:
            raise TolmanError(f"No estimator is named. Choose from: {', '.join(ESTIMATORS)}.")
        self.estimators = [require_one_of("estimator", name, ESTIMATORS) for name in names]
        require_one_of("model", self.model, MODELS)
        self.confidence = require("confidence", self.confidence, 0.5, 0.9999, ends=True)
        if self.clip is not None:
            self.clip = require("clip", self.clip, 0, ends=False)
        if self.reward_range is not None:
            least, greatest = read_numbers("reward_range", self.reward_range, (2,)).tolist()
            require("The upper end of reward_range", greatest, least, ends=False)
            self.reward_range = least, greatest
        self.seed = require_count("seed", self.seed, 0)


class Predictions(NamedTuple):
    expected: np.ndarray
    """`[rows]`: the expected reward under one target."""
    residuals: np.ndarray
    """`[rows]`: the reward, less what was expected of the logged action."""


class Estimation:
    """The work on one target."""

    def __init__(
        self, log: Log, target: Target, predictions: Predictions | None, settings: EstimatorSettings
    ) -> None:
        self._log, self._predictions, self._settings = log, predictions, settings
        self.possible = range_of(log.rewards, settings.reward_range)
        self._unknown, lacking = target.unsupported(log)
        self.warnings = list(diagnostics.check_support(log, self._unknown, lacking))
        self.effective_size = math.nan
        self.doubt = ""
        """Why the weighted estimates have no intervals, if they have none."""
        self.means: dict[str, WeightedMean] = {}
        if log.propensities is not None:
            self.means = dict(self._means(self._checked(target.logged(log) / log.propensities)))
        found = {name: self.interval(mean) for name, mean in self.means.items()}
        if predictions and "dm" in settings.estimators:  # Nothing shows how biased its model is.
            found["dm"] = Estimate(float(predictions.expected.mean()), math.nan, math.nan)
        self.estimates = {name: found[name] for name in ESTIMATORS if name in found}
        self.warnings += diagnostics.check_model(self.estimates)

    def interval(self, mean: WeightedMean) -> Estimate:
        if self.doubt:
            return Estimate(mean.value, math.nan, math.nan)
        return interval(mean, self.possible, self._settings.confidence)

    def _checked(self, weights: np.ndarray) -> np.ndarray:
        """The weights, clipped if the settings say so."""
        self.effective_size, limit = estimators.effective_size(weights), self._settings.clip
        missing = estimators.missing_share(weights, self._settings.confidence)
        self.warnings += diagnostics.check_weights(weights, self._log.rewards)
        self.doubt = diagnostics.false_propensities(self._log, weights)
        self.doubt = self.doubt or diagnostics.unknown_range(self.possible, self.effective_size)
        if self.doubt:
            self.warnings.append(self.doubt)
        elif not self._unknown:
            self.warnings += diagnostics.check_shortfall(missing, weights)
        if limit is not None and (count := np.count_nonzero(weights > limit)):
            weights = np.minimum(weights, limit)
            missing = max(missing, 1 - weights.mean())
            self.warnings.append(
                f"Weights clipped to {limit:g}: {count:,}. The intervals allow for any reward "
                "from the choices that this leaves out."
            )
        self._unknown = max(self._unknown, missing)
        return weights

    def _means(self, weights: np.ndarray) -> Iterator[tuple[str, WeightedMean]]:
        for name in self._settings.estimators:
            if name == "ips":
                mean = estimators.ips(weights, self._log.rewards)
            elif name == "snips":
                mean = estimators.snips(weights, self._log.rewards)
            elif name == "dr" and self._predictions:
                expected, residuals = self._predictions
                mean = estimators.doubly_robust(weights, residuals, expected)
            else:
                continue
            bias = estimators.possible_bias(self._unknown, mean.baseline, self.possible)
            yield name, mean._replace(bias=bias)


def estimate(log: Log, targets: Sequence[Target], settings: EstimatorSettings) -> list[Estimation]:
    """The targets share one reward model, where the estimators need one."""
    modelled = [target for target in targets if not isinstance(target, Weighted)]
    if len(modelled) < len(targets) and not {"ips", "snips"} & set(settings.estimators):
        raise TolmanError(
            "dm and dr need the target's probability of every action, and probability:COLUMN "
            "gives only that of the logged action. Give --estimators ips,snips."
        )
    found = {}
    if modelled and {"dm", "dr"} & set(settings.estimators):
        predictions = cross_fit(log, modelled, settings.model, settings.seed)
        found = dict(zip(map(id, modelled), predictions, strict=True))
    return [Estimation(log, target, found.get(id(target)), settings) for target in targets]


def cross_fit(log: Log, targets: Sequence[Modelled], kind: str, seed: int) -> list[Predictions]:
    """The predictions for each of `targets`. A row's come from a model that never saw that row."""
    order = np.random.default_rng(seed).permutation(len(log.rewards))
    folds = np.array_split(order, min(FOLDS, len(order))) if len(order) > 1 else []
    expected, residuals = np.full((len(targets), len(order)), np.nan), log.rewards.copy()
    encoder, indexed = encode_contexts(log)
    for index, fold in enumerate(folds):
        others = np.concatenate([each[:FOLD_ROWS] for each in folds[:index] + folds[index + 1 :]])
        model = learn(log, encoder, indexed, others, kind)
        for rows in chunks(np.sort(fold), model.row_size):
            values = model.predict(encoder.encode(indexed, rows))
            expected[:, rows] = [target.expect(log, rows, values) for target in targets]
            residuals[rows] -= values[np.arange(len(rows)), log.actions[rows]]
    return [Predictions(each, residuals) for each in expected]
