"""Learning a `RewardModel` with scikit-learn, in stages that each fit what the last one left.

The stages are: what the context says whatever the action, each action's own level, its own
slopes, and then trees. Leave-one-out error sets each stage's penalty for all actions together,
so an action with few rows stays near the common model rather than winning by luck.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tolman.bandit.logs.log import Log
from tolman.bandit.offline.encoder import Encoder, fit_encoder
from tolman.bandit.offline.reward_model import DEPTH, RewardModel, Trees
from tolman.runtime.errors import TolmanError, import_extra

MODELS = ("linear", "trees")
PENALTIES = np.logspace(-2, 6, 9)
FIT_CELLS = 2**24
"""One regression holds at most this many numbers. Past it, its rows are a random sample."""
SEARCH_ROWS = 10_000
"""The rows of each group that choose the penalty, whose best value does not grow with them."""
TREE_ROWS = 100_000
"""The rows that all the trees together learn from."""
FEWEST_TREE_ROWS = 200
MOST_ACTIONS, MOST_FEATURES = 10_000, 2_000

Design: TypeAlias = Callable[[np.ndarray], np.ndarray]
"""From row numbers to their features."""


def encode_contexts(log: Log) -> tuple[Encoder, list[np.ndarray]]:
    """An encoder for the log's contexts, and those contexts in its indexed form."""
    if len(log.names) > MOST_ACTIONS:
        raise TolmanError(
            f"The log has {len(log.names):,} actions, past a reward model's limit of "
            f"{MOST_ACTIONS:,}. Check --action, or evaluate with --estimators ips,snips."
        )
    encoder = fit_encoder(log.contexts)
    if encoder.width > MOST_FEATURES:
        raise TolmanError(
            f"The context makes {encoder.width:,} features, past the limit of {MOST_FEATURES:,}. "
            "Give --context fewer columns."
        )
    return encoder, encoder.index(log.contexts)


def learn(
    log: Log, encoder: Encoder, indexed: Sequence[np.ndarray], rows: np.ndarray, model: str
) -> RewardModel:
    """Learn from `rows`, which must be in random order. `model` is one of `MODELS`."""
    limit = FIT_CELLS // (encoder.width + len(PENALTIES))
    order = np.argsort(log.actions[rows], kind="stable")
    counts = np.bincount(log.actions[rows], minlength=len(log.names))
    groups = [group[:limit] for group in np.split(rows[order], np.cumsum(counts)[:-1])]
    left = log.rewards - (mean := log.rewards[rows].mean())

    def features(rows: np.ndarray) -> np.ndarray:
        return encoder.encode(indexed, rows)

    centre = features(rows[:limit]).mean(axis=0)
    centres = np.array([features(g).mean(axis=0) if len(g) else centre for g in groups])

    def centred(rows: np.ndarray) -> np.ndarray:
        return features(rows) - centre

    def within(rows: np.ndarray) -> np.ndarray:
        # An action's level is its mean where the log took it, so its slopes must pivot there.
        return features(rows) - centres[log.actions[rows]]

    common = _ridges(centred, [rows[:limit]], left)
    _subtract(centred, groups, np.repeat(common, len(groups), axis=1), left)
    levels = _ridges(_constant, groups, left)
    _subtract(_constant, groups, levels, left)
    slopes = _ridges(within, groups, left)
    intercepts = mean + levels[0] - centre @ common - np.vecdot(centres, slopes.T)
    linear = RewardModel(common + slopes, intercepts)
    if model == "linear" or not encoder.width:
        return linear
    _subtract(within, groups, slopes, left)
    return linear._replace(trees=_trees(features, groups, left))


def _constant(rows: np.ndarray) -> np.ndarray:
    return np.ones((len(rows), 1))


def _subtract(
    design: Design, groups: list[np.ndarray], weights: np.ndarray, targets: np.ndarray
) -> None:
    for group, column in zip(groups, weights.T, strict=True):
        targets[group] -= design(group) @ column


def _ridges(design: Design, groups: list[np.ndarray], targets: np.ndarray) -> np.ndarray:
    """`[features, groups]` weights, under the one penalty with the least leave-one-out error."""
    linear_model = import_extra("sklearn.linear_model", "bandit")
    weights = np.zeros((design(groups[0][:0]).shape[1], len(groups)))
    used = [index for index, group in enumerate(groups) if len(group) > 1 and len(weights)]
    errors = np.zeros(len(PENALTIES))
    for index in used:
        search = linear_model.RidgeCV(PENALTIES, fit_intercept=False, store_cv_results=True)
        rows = groups[index][:SEARCH_ROWS]
        errors += search.fit(design(rows), targets[rows]).cv_results_.sum(axis=0)
    penalty = PENALTIES[errors.argmin()]
    for index in used:
        inputs, outputs = design(groups[index]), targets[groups[index]]
        weights[:, index] = linear_model.ridge_regression(inputs, outputs, penalty)
    return weights


def _trees(design: Design, groups: list[np.ndarray], targets: np.ndarray) -> Trees | None:
    limit = max(TREE_ROWS // sum(len(group) > 0 for group in groups), FEWEST_TREE_ROWS)
    grown = [
        (action, tree, scale)
        for action, group in enumerate(groups)
        if len(group) >= FEWEST_TREE_ROWS
        for tree, scale in _boost(design(group[:limit]), targets[group[:limit]])
    ]
    return export_trees(grown) if grown else None


def _boost(inputs: np.ndarray, targets: np.ndarray) -> list[tuple[Any, float]]:
    """Boosted trees with their scales, as far as they clearly help on rows kept from them."""
    unit, kept = float(targets.std()) or 1.0, len(targets) // 4
    booster = import_extra("sklearn.ensemble", "bandit").GradientBoostingRegressor(
        init="zero", max_depth=DEPTH, learning_rate=0.25, min_samples_leaf=20, n_estimators=60,
        n_iter_no_change=8, validation_fraction=0.15, random_state=0,
    )  # fmt: skip
    booster.fit(inputs[kept:], targets[kept:] / unit)
    stages = unit * np.array(list(booster.staged_predict(inputs[:kept])))
    gains = targets[:kept] ** 2 - (targets[:kept] - stages) ** 2
    best = int(gains.mean(axis=1).argmax())
    if gains[best].mean() <= 2 * gains[best].std() / kept**0.5:
        return []
    return [
        (each.tree_, unit * booster.learning_rate) for each in booster.estimators_[: best + 1, 0]
    ]


def export_trees(grown: Sequence[tuple[int, Any, float]]) -> Trees:
    """scikit-learn's trees as arrays. Each comes with its action, in order, and its scale."""
    sizes = np.array([tree.node_count for _, tree, _ in grown])
    roots, nodes = np.cumsum(sizes) - sizes, []
    for root, (_, tree, scale) in zip(roots, grown, strict=True):
        children = np.column_stack([tree.children_left, tree.children_right])
        children = root + np.where(children < 0, np.arange(tree.node_count)[:, None], children)
        nodes.append((tree.feature.clip(0), tree.threshold, children, scale * tree.value[:, 0, 0]))
    actions = np.array([action for action, _, _ in grown])
    return Trees(roots, actions, *map(np.concatenate, zip(*nodes, strict=True)))
