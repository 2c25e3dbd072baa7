"""A fitted policy or an online bandit as a target: its best action, or as it explores."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tolman.bandit.contexts import vector_names
from tolman.bandit.fitted.policy import FittedPolicy, model_of
from tolman.bandit.logs.log import Log, chunks
from tolman.bandit.offline.targets.kinds import Modelled, Stochastic, choosing
from tolman.bandit.online.arms import Arms, DisjointModels
from tolman.bandit.online.exploration import greedy
from tolman.bandit.online.linear import Snapshot
from tolman.bandit.online.model import OnlineEncoder
from tolman.runtime.errors import TolmanError
from tolman.tables.columns import Categories, Column, as_values, column_key, read_column, take
from tolman.tables.named import NamedColumns


class Trained(NamedTuple):
    """A learned model, ready for the rows of one log."""

    actions: Sequence[str]
    rewards: Callable[[np.ndarray], np.ndarray]
    """From rows to `[rows, actions]` expected rewards."""
    shares: Callable[[np.ndarray, np.ndarray], np.ndarray]
    """From rows and their allowed actions to how often it takes each, apart from `epsilon`."""
    epsilon: float
    row_size: int

    def target(self, log: Log, explore: bool) -> Modelled:
        """It chooses among a row's candidates, if the row lists any that it knows."""
        codes, names = log.recode(self.actions)

        def allowed(rows: np.ndarray) -> np.ndarray:
            mask = log.candidates.mask(rows, len(names))[:, codes]
            mask[(log.candidates.sets[rows] == 0) | ~mask.any(axis=1)] = True
            return mask

        def probabilities(rows: np.ndarray) -> np.ndarray:
            uniform = (mask := allowed(rows)) / mask.sum(axis=1, keepdims=True)
            return (1 - self.epsilon) * self.shares(rows, mask) + self.epsilon * uniform

        if explore:
            return Stochastic(log, self.actions, probabilities, self.row_size)
        pieces = chunks(np.arange(len(log.actions)), self.row_size + len(names))
        best = [np.where(allowed(x), self.rewards(x), -np.inf).argmax(axis=1) for x in pieces]
        return choosing(log, self.actions, np.concatenate(best))


def policy_chooser(policy: FittedPolicy, log: Log | None, columns: Mapping[str, Column]) -> Trained:
    """If the policy knows items and a `log` has some, it chooses among those."""
    actions: Sequence[str] = policy.actions
    model, features = model_of(policy), None
    if model.items and log and log.items:
        actions, given = _listed_items(log)
        reader = model.items.encoder
        indexed = reader.index(_item_columns(given, reader.numeric))
        features = reader.encode(indexed, np.arange(len(actions)))
    predict, contexts = model.predictor(actions, features), model.encoder.index(columns)

    def rewards(rows: np.ndarray) -> np.ndarray:
        return predict(model.encoder.encode(contexts, rows))

    size, epsilon = model.rewards.row_size + len(actions), policy.epsilon
    return Trained(actions, rewards, lambda rows, mask: greedy(rewards(rows), mask), epsilon, size)


def bandit_columns(encoder: OnlineEncoder, columns: NamedColumns) -> dict[str, str]:
    """The log's column for each value that a bandit reads. Vectors are logged as `x0`, `x1`..."""
    numbered = dict(zip(encoder.names, vector_names(len(encoder.names)), strict=True))
    has_vectors = all(name in columns.usable for name in numbered.values())
    by_place = has_vectors and not any(map(columns.offers, encoder.names))
    return {name: numbered.get(name, name) if by_place else name for name in encoder.numeric}


def bandit_chooser(bandit: Snapshot, log: Log, columns: NamedColumns, seed: int) -> Trained:
    model, arms = bandit.model, bandit.arms
    contexts = {
        name: columns.read(column, model.contexts.numeric[name])
        for name, column in bandit_columns(model.contexts, columns).items()
    }
    _require_complete(model.contexts, contexts, "the log")
    actions, items = _bandit_actions(arms, model.items, log)

    def inputs(rows: np.ndarray) -> np.ndarray:
        return arms.inputs(_encode(model.contexts, contexts, rows), items)

    def rewards(rows: np.ndarray) -> np.ndarray:
        return arms.means(model.posterior, inputs(rows))

    def shares(rows: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        rng = np.random.default_rng([seed, rows[0]])
        return bandit.best_shares(model.posterior, inputs(rows), allowed, rng)

    size = len(actions) * (model.posterior.factor.shape[1] + bandit.draws)
    return Trained(actions, rewards, shares, bandit.epsilon, size)


def _bandit_actions(arms: Arms, encoder: OnlineEncoder, log: Log) -> tuple[list[str], np.ndarray]:
    """What the bandit chooses among, with each one's encoded features."""
    if isinstance(arms, DisjointModels):
        return [str(action).strip() for action in arms.names], np.zeros((1, 0))
    if log.items is None:
        raise TolmanError(
            "A catalogue bandit needs each action's features, and a log does not have them. Give "
            "them with --items FILE, or with items= in Python."
        )
    actions, given = _listed_items(log)
    names = encoder.names
    is_vector = len(given) == len(names) and vector_names(len(names)) in (names, tuple(given))
    if is_vector and set(given) != set(names):  # One side has no names, so they pair by place.
        given = dict(zip(names, given.values(), strict=True))
    columns = _item_columns(given, encoder.numeric)
    _require_complete(encoder, columns, "the items")
    return actions, _encode(encoder, columns, np.arange(len(actions)))


def _listed_items(log: Log) -> tuple[list[str], dict[str, Column]]:
    assert log.items is not None
    rows = np.flatnonzero(log.items.listed)
    return [log.names[row] for row in rows], log.items.take(rows).columns


def _item_columns(given: Mapping[str, Column], numeric: Mapping[str, bool]) -> dict[str, Column]:
    """The columns that a model reads, each as the kind that it learned."""
    by_key = {column_key(name): column for name, column in given.items()}
    if lacking := [name for name in numeric if column_key(name) not in by_key]:
        raise TolmanError(f"The items have no {lacking[0]!r}. The target reads {list(numeric)}.")
    return {
        name: read_column(name, as_values(by_key[column_key(name)]), kind, "items")
        for name, kind in numeric.items()
    }


def _require_complete(encoder: OnlineEncoder, columns: Mapping[str, Column], source: str) -> None:
    if encoder.adapts:
        return
    for name, column in columns.items():
        if not isinstance(column, Categories) and (empty := np.isnan(column)).any():
            raise TolmanError(
                f"{name!r} is empty in row {empty.argmax() + 1:,} of {source}. "
                "The bandit needs a number there."
            )


def _encode(encoder: OnlineEncoder, columns: Mapping[str, Column], rows: np.ndarray) -> np.ndarray:
    """`[rows, width]`, by the code that serves."""
    values: list[Any] = [take(column, rows) for column in columns.values()]
    if not encoder.adapts:
        return np.array(values).reshape(-1, len(rows)).T
    cells = zip(rows, *map(as_values, values), strict=True)
    return encoder.encode([dict(zip(columns, row[1:], strict=True)) for row in cells])
