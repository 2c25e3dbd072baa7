"""Learning a policy from a log."""

from typing import Unpack

import numpy as np

from tolman.bandit.checks import require
from tolman.bandit.logs.log import Log
from tolman.bandit.logs.reading import LogOptions, read_log
from tolman.bandit.offline.evaluation import ESTIMATORS, Evaluation, estimate_value, read_settings
from tolman.bandit.offline.policy import FittedPolicy, TrainingLog
from tolman.bandit.offline.regression import encode_contexts, learn
from tolman.bandit.offline.targets import from_policy
from tolman.bandit.tables.table import Tables
from tolman.runtime.errors import TolmanError


def fit(
    log: Tables, *, model: str = "trees", held_out: float = 0.25, epsilon: float = 0.05,
    confidence: float = 0.95, seed: int = 0, **layout: Unpack[LogOptions],
) -> tuple[FittedPolicy, Evaluation]:  # fmt: skip
    """Learn which action earns most in each context. Returns the policy and its held-out value.

    Args:
        log: As for `evaluate`, and so is `layout`. Propensities are optional: without them,
            the value comes from the direct method alone.
        model: `"linear"`, or `"trees"` to add boosted trees wherever they clearly help.
        held_out: The share of rows, drawn at random, that judge the policy and do not train it.
        epsilon: How often the policy's `sample` explores.
        confidence: The level of the intervals.
        seed: Fixes the split, and the policy's random choices.
    """
    settings = read_settings(ESTIMATORS, model, confidence, None, seed)
    require("held_out", held_out, 0, 1, ends=False)
    require("epsilon", epsilon, 0, 1, ends=True)
    rows, _ = read_log(log, {}, needs_propensity=False, **layout)
    training, testing = _split(rows, held_out, seed)
    origin = TrainingLog(len(rows.rewards), rows.fingerprint(len(rows.rewards)))
    policy = _learn_policy(training, origin, model, epsilon, seed)
    return policy, estimate_value(testing, from_policy(testing, policy, testing.contexts), settings)


def _split(log: Log, held_out: float, seed: int) -> tuple[Log, Log]:
    order = np.random.default_rng(seed).permutation(len(log.rewards))
    count = round(held_out * len(order))
    if min(count, len(order) - count) < 2:
        raise TolmanError(
            f"Holding out {held_out:g} of {len(order):,} rows leaves {len(order) - count:,} to "
            f"learn from and {count:,} to judge by. Both need at least 2: give a longer log."
        )
    return log.take(order[count:]), log.take(order[:count])


def _learn_policy(
    log: Log, origin: TrainingLog, model: str, epsilon: float, seed: int
) -> FittedPolicy:
    # An action that was only ever offered has no evidence for it, so the policy leaves it out.
    taken, actions = np.unique(log.actions, return_inverse=True)
    log = log._replace(names=[log.names[index] for index in taken], actions=actions)
    encoder, indexed = encode_contexts(log)
    learned = learn(log, encoder, indexed, np.arange(len(actions)), model)
    return FittedPolicy(log.names, encoder, learned, origin, epsilon, seed)
