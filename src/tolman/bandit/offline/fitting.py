"""Learning a policy from a log."""

from collections.abc import Iterator
from typing import Unpack

import numpy as np

from tolman.bandit.checks import require, require_one_of
from tolman.bandit.fitted.policy import FittedModel, FittedPolicy, KnownItems, TrainingLog
from tolman.bandit.fitted.regression import encode_contexts, encode_items, learn
from tolman.bandit.logs.candidates import action_order
from tolman.bandit.logs.join import served_features
from tolman.bandit.logs.log import Log
from tolman.bandit.logs.options import LogOptions
from tolman.bandit.logs.overlap import SeenRows, row_keys
from tolman.bandit.logs.reading import OpenLog, open_log
from tolman.bandit.offline.estimation import ESTIMATORS, EstimatorSettings
from tolman.bandit.offline.evaluation import Evaluation, evaluate_targets
from tolman.bandit.offline.privacy import default_context
from tolman.bandit.offline.targets.learned import policy_chooser
from tolman.bandit.offline.targets.reading import ReadTarget
from tolman.runtime.errors import TolmanError, warn
from tolman.tables.columns import LARGEST
from tolman.tables.opening import Tables

SPLITS = ("random", "latest")


def fit(
    log: Tables,
    *,
    model: str = "trees",
    held_out: float = 0.25,
    split: str = "random",
    time: str | None = None,
    refit: bool = False,
    epsilon: float = 0.05,
    confidence: float = 0.95,
    reward_range: tuple[float, float] | None = None,
    seed: int = 0,
    **layout: Unpack[LogOptions],
) -> tuple[FittedPolicy, Evaluation]:
    """Learn which action earns most in each context. Returns the policy and its held-out value.

    Args:
        log: As for `evaluate`, and so is `layout`. Propensities are optional: without them,
            the value comes from the direct method alone, and has no interval. By default, the
            policy reads what the bandit of a `DecisionLog` read, and any other key that clearly
            predicts the reward and identifies nobody.
        model: `"linear"`, or `"trees"` to add boosted trees wherever they clearly help.
        held_out: The share of rows that judge the policy and do not train it.
        split: Which rows those are: `"random"`, or the `"latest"`.
        time: The column that says which rows are the latest. A `DecisionLog` needs none.
        refit: Whether to learn again from all the rows, after the held-out value is measured.
        epsilon: How often the policy's `sample` explores.
        confidence: The level of the intervals.
        reward_range: As for `evaluate`.
        seed: Fixes the split, and the policy's random choices.
    """
    settings = EstimatorSettings(ESTIMATORS, model, confidence, None, reward_range, seed)
    require("held_out", held_out, 0, 1, ends=False)
    require("epsilon", epsilon, 0, 1, ends=True)
    if require_one_of("split", split, SPLITS) == "random" and time is not None:
        raise TolmanError("--time says which rows are the latest. Give it with --split latest.")
    with open_log(log, layout, [lambda _: [time] if time else []], for_fitting=True) as opened:
        rows, times = opened.log, opened.columns[time].times() if time else None
        warnings = list(_check_options(opened, layout, split == "latest" and not time))
        served = [
            *served_features(opened.columns.table),
            *opened.columns.split(layout.get("categorical")),
        ]
    order = np.random.default_rng(seed).permutation(len(rows.rewards))
    is_held_out = _held_out(order, held_out, split, times)
    if rows.decisions is not None and layout.get("context") is None:
        kept, withheld = default_context(rows.take(order[~is_held_out]), served)
        rows = rows._replace(contexts={name: rows.contexts[name] for name in kept})
        if withheld:
            warnings.append(
                f"The policy does not read {withheld!r:.200}, because its file would hold values "
                "that may identify people. They predict the reward. To read them, give --context."
            )
    policy = _learn_policy(rows, order[~is_held_out], model, epsilon, seed)
    testing = rows.take(order[is_held_out])
    chooser = policy_chooser(policy, None, testing.contexts)
    target = chooser.target(testing, explore=False)
    evaluation = evaluate_targets(testing, [ReadTarget(target, warnings)], settings)
    for warning in evaluation.warnings:
        warn(warning)
    return _learn_policy(rows, order, model, epsilon, seed) if refit else policy, evaluation


def _check_options(opened: OpenLog, layout: LogOptions, needs_order: bool) -> Iterator[str]:
    log, unused = opened.log, opened.columns.usable
    if layout.get("context") is None and not log.contexts and unused:
        yield (
            "The policy reads no context, so it always takes the same action. Use --context to "
            f"name the columns that were known before each choice. The log has {unused!r:.200}."
        )
    if needs_order and log.decisions is None:
        yield "The last rows are assumed to be the latest. If they are not, give --time COL."
    if log.items and (new := [log.names[index] for index in np.flatnonzero(~log.taken)]):
        yield (
            f"Items that the log never took: {len(new):,}, such as {new[0]!r:.60}. The policy "
            "values them by their features alone, which the held-out rows cannot confirm."
        )
    if log.items is None and not action_order(log.candidates, log.names)[1]:
        yield (
            "The logged candidates do not determine a single order of the actions. Give the "
            "policy its masks as sets of names, or build them from policy.actions."
        )


def _held_out(order: np.ndarray, share: float, split: str, times: np.ndarray | None) -> np.ndarray:
    """For each row of the shuffled `order`, whether it is held out."""
    count = round(share * len(order))
    if min(count, len(order) - count) < 2:
        raise TolmanError(
            f"Holding out {share:g} of {len(order):,} rows leaves {len(order) - count:,} to learn "
            f"from and {count:,} to evaluate on. Both need at least 2: give a longer log."
        )
    if split == "random":
        return np.arange(len(order)) < count
    oldest_first = np.arange(len(order)) if times is None else np.argsort(times, kind="stable")
    return np.isin(order, oldest_first[-count:])


def _learn_policy(
    whole: Log, rows: np.ndarray, kind: str, epsilon: float, seed: int
) -> FittedPolicy:
    """The policy has each action that `rows` took or that any row lists, in the lists' order."""
    log = whole.take(rows)
    listed = np.isin(np.arange(len(log.names)), log.candidates.members[log.candidates.sizes[0] :])
    kept = log.taken | listed | (log.items is not None)
    log = log.with_actions([x for x in action_order(log.candidates, log.names)[0] if kept[x]])
    encoder, indexed = encode_contexts(log)
    learned = learn(log, encoder, indexed, np.arange(len(rows)), kind)
    if log.items is None:  # Nothing speaks for an action never taken, so it is the last resort.
        learned.intercepts[~log.taken] = -LARGEST
    items = log.items and KnownItems(*encode_items(log))
    count = len(whole.rewards)
    keys = row_keys(whole.names, whole.actions, whole.rewards, encoder.index(whole.contexts))
    seen = SeenRows(keys, np.isin(np.arange(count), rows))
    origin = TrainingLog(count, whole.fingerprint(count), seen, log.decisions)
    model = FittedModel(tuple(log.names), encoder, learned, items, origin)
    return FittedPolicy(model, epsilon, seed)
