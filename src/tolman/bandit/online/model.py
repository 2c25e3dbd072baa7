"""All that a linear bandit knows, as one value that its settings make and learning replaces."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tolman.bandit.checks import Action, Items, read_names, require_count
from tolman.bandit.contexts import is_within, vector_names
from tolman.bandit.logs.overlap import row_keys
from tolman.bandit.online.adaptive import AdaptiveEncoder
from tolman.bandit.online.arms import Arms, DisjointModels, SharedModel, look_up, products
from tolman.bandit.online.moments import Spreads
from tolman.bandit.online.ridge import Posterior, from_factor, prior_rows
from tolman.bandit.online.vectors import VectorEncoder
from tolman.runtime.errors import TolmanError, suggest
from tolman.runtime.trees import Tree

OnlineEncoder: TypeAlias = VectorEncoder | AdaptiveEncoder

STATE_LIMIT = 2**30
"""The bytes that a bandit's matrices may take."""
BATCH_CELLS = 2**22
"""A long batch is learned in pieces whose inputs hold about this many numbers."""


class Examples(NamedTuple):
    """Rewards to learn from. All but `items` have one entry for each."""

    contexts: Any
    """As the context encoder's `read` gives them."""
    actions: Sequence[Action]
    models: np.ndarray
    rewards: np.ndarray
    items: Items | None


class LinearModel(NamedTuple):
    contexts: OnlineEncoder
    items: OnlineEncoder
    """With fixed actions, it reads nothing."""
    ridge: float
    posterior: Posterior
    learned: np.ndarray
    """The keys of the logged decisions that it has learned from."""
    paid: np.ndarray
    """The reward that it has learned for each of those, or NaN if an older file did not say."""
    seen: tuple[np.ndarray, ...] = (np.zeros(0, np.uint64),)
    """The `row_keys` of its examples in their order, in pieces."""

    def read_items(self, items: Items, names: Sequence[Action]) -> Any:
        described = look_up(items, names)
        try:
            return self.items.read_many(described, len(names), "actions")
        except TolmanError:
            for name, features in zip(names, described, strict=True):
                self.items.read(features, f"actions[{name!r}]")
            raise

    def learn(self, examples: Examples) -> "LinearModel":
        count, before = len(examples.rewards), self.posterior.observations
        chosen: Any = np.zeros((count, 0))
        items = self.items
        if examples.items is not None:
            chosen = self.read_items(examples.items, examples.actions)
            if items.adapts:  # Items never chosen need inputs too, or nothing would explore them.
                offered = self.read_items(examples.items, list(examples.items))
                items = items.extended(offered, before)
        contexts = self.contexts.extended(examples.contexts, before).measured(examples.contexts)
        model = self._encoding_with(contexts, items.measured(chosen))
        posterior, step = model.posterior, max(BATCH_CELLS // model.posterior.factor.shape[1], 1)
        for start in range(0, count, step):
            rows = slice(start, start + step)
            inputs = products(contexts.encode(examples.contexts[rows]), items.encode(chosen[rows]))
            posterior = posterior.learn(examples.models[rows], inputs, examples.rewards[rows])
        keys = row_keys(examples.actions, np.arange(count), examples.rewards)
        return model._replace(posterior=posterior, seen=_appended(self.seen, keys))

    def amend(self, changes: Examples) -> "LinearModel":
        """As if examples that it has learned had earned so much more."""
        chosen: Any = np.zeros((len(changes.rewards), 0))
        if changes.items is not None:
            chosen = self.read_items(changes.items, changes.actions)
        inputs = products(self.contexts.encode(changes.contexts), self.items.encode(chosen))
        return self._replace(
            posterior=self.posterior.amend(changes.models, inputs, changes.rewards)
        )

    def pack(self) -> Tree:
        return {
            "factor": self.posterior.factor,
            "rewards": self.posterior.observations,
            "contexts": self.contexts.pack(),
            "items": self.items.pack(),
            "learned": self.learned,
            "paid": self.paid,
            "seen": np.concatenate(self.seen),
        }

    def unpack(self, content: Tree) -> "LinearModel":
        """This untrained model, with what `pack` stored. The first release stored only evidence."""
        contexts = self.contexts.unpack(content.get("contexts"))
        items, factor = self.items.unpack(content.get("items")), content["factor"]
        width = (contexts.width + 1) * (items.width + 1)
        shape = len(self.posterior.factor), width, width + 1
        if factor.shape != shape or not np.isfinite(factor).all():
            raise ValueError("its matrices do not fit its settings")
        prior = _prior(contexts, items, self.ridge)
        if not (contexts.moves_prior or items.moves_prior):
            prior = prior[:0]
        posterior = from_factor(factor, prior, int(content["rewards"]))
        learned, seen = content.get("learned", self.learned), content.get("seen", self.seen[0])
        paid = content.get("paid", np.full(len(learned), np.nan)).reshape(learned.shape)
        return LinearModel(contexts, items, self.ridge, posterior, learned, paid, (seen,))

    def _encoding_with(self, contexts: OnlineEncoder, items: OnlineEncoder) -> "LinearModel":
        posterior = self.posterior
        if not (contexts.is_like(self.contexts) and items.is_like(self.items)):
            _require_room(len(posterior.factor), (contexts.width + 1) * (items.width + 1))
            columns = np.kron(contexts.columns_from(self.contexts), items.columns_from(self.items))
            posterior = posterior.rebase(columns, _prior(contexts, items, self.ridge))
        return self._replace(contexts=contexts, items=items, posterior=posterior)


def read_arms(actions: int | Sequence[Action] | None, action_features: object) -> Arms:
    if (actions is None) == (action_features is None):
        raise TolmanError(
            "Give either actions (a count or names) or, for a changing catalogue, action_features."
        )
    if isinstance(actions, (int, Integral)):
        _require_room(count := require_count("actions", actions, 1), 1)
        return DisjointModels(range(count))
    return SharedModel() if actions is None else DisjointModels(actions)


def read_encoders(
    features: int | Sequence[str],
    action_features: int | Sequence[str] | None,
    categorical: str | Sequence[str],
    normalise: bool | None,
) -> tuple[OnlineEncoder, OnlineEncoder, tuple[str, ...]]:
    """The encoders of contexts and of items, and the names that are declared categorical."""
    if normalise not in (None, True, False):
        raise TolmanError(f"normalise is {normalise!r:.60}. Give True or False.")
    given = [categorical] if isinstance(categorical, str) else categorical
    declared = tuple(map(str, read_names("categorical", given)))
    contexts = _encoder("features", features, 0, declared, normalise)
    items: OnlineEncoder = VectorEncoder(())
    if action_features is not None:
        is_plain = normalise is False and isinstance(action_features, Integral)
        items = _encoder(
            "action_features", action_features, 1, declared, False if is_plain else None
        )
    named = [name for each in (contexts, items) if each.adapts for name in each.names]
    for name in declared:
        if not any(is_within(name, each) for each in named):
            cure = suggest(name, named) if named else "Give features= as names."
            raise TolmanError(f"categorical names {name!r}, which is not a named feature. {cure}")
    return contexts, items, declared


def _encoder(
    setting: str,
    given: int | Sequence[str],
    least: int,
    categorical: tuple[str, ...],
    normalise: bool | None,
) -> OnlineEncoder:
    if isinstance(given, (int, Integral)):
        _require_room(1, count := require_count(setting, given, least))
        names, adapts = vector_names(count), bool(normalise)
    else:
        names, adapts = tuple(map(str, read_names(setting, given))), normalise is not False
        require_count(f"The number of {setting}", len(names), least)
    if not names or normalise is False:
        return VectorEncoder(names)
    if adapts:
        return AdaptiveEncoder(names, categorical)
    return VectorEncoder(names, Spreads(*np.zeros((3, len(names)))))


def untrained(
    contexts: OnlineEncoder, items: OnlineEncoder, models: int, ridge: float
) -> LinearModel:
    """A prior that can never move goes into the factor, which halves the work of learning."""
    _require_room(models, (contexts.width + 1) * (items.width + 1))
    prior = _prior(contexts, items, ridge)
    if contexts.moves_prior or items.moves_prior:
        factor = 0 * prior
    else:
        factor, prior = prior, prior[:0]
    posterior = from_factor(np.tile(factor, (models, 1, 1)), prior, 0)
    return LinearModel(contexts, items, ridge, posterior, np.zeros(0, np.uint64), np.zeros(0))


def _require_room(models: int, width: int) -> None:
    if (size := 16 * models * (width + 2) ** 2) > STATE_LIMIT:
        raise TolmanError(
            f"{models:,} models of {width:,} inputs need {size / 2**30:,.1f} GiB, past the "
            "limit of 1 GiB. Use fewer features, or use one shared model by giving "
            "action_features= instead of actions=."
        )


def _appended(pieces: tuple[np.ndarray, ...], keys: np.ndarray) -> tuple[np.ndarray, ...]:
    """Pieces of like size are joined. So they stay few, and an update seldom copies a long one."""
    while pieces and len(pieces[-1]) <= 2 * len(keys):
        pieces, keys = pieces[:-1], np.append(pieces[-1], keys)
    return (*pieces, keys)


def _prior(contexts: OnlineEncoder, items: OnlineEncoder, ridge: float) -> np.ndarray:
    return prior_rows(np.kron(contexts.basis(), items.basis()), ridge)
