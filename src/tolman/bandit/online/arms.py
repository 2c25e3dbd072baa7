"""What a linear bandit chooses among: fixed actions with a model each, or a catalogue with one."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from tolman.bandit.checks import Action, read_names, read_numbers, require_count
from tolman.bandit.online.ridge import Posterior
from tolman.runtime.errors import TolmanError, suggest

Items: TypeAlias = Mapping[Any, Any]
"""Each action on offer, with its features."""


class DisjointModels:
    """One model of the context for each action. An offer's inputs are the `[F]` context."""

    def __init__(self, actions: int | Sequence[Action], features: int) -> None:
        if isinstance(actions, (int, Integral)):
            actions = range(require_count("actions", actions, 1))
        self.names = read_names("actions", actions)
        self.models = require_count("The number of actions", len(self.names), 1)
        self.width = features + 1
        self._index = {name: index for index, name in enumerate(self.names)}

    def offer(
        self, context: np.ndarray, items: Items | None
    ) -> tuple[tuple[Action, ...], np.ndarray]:
        if items is not None:
            raise _no_catalogue()
        return self.names, context

    def examples(
        self, contexts: np.ndarray, actions: Sequence[Action], items: Items | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each reward, the model that learns from it and that model's inputs."""
        if items is not None:
            raise _no_catalogue()
        return np.array(_look_up(self._index, actions), int), _with_constant(contexts)

    def means(self, posterior: Posterior, inputs: np.ndarray) -> np.ndarray:
        means = posterior.slopes.dot(inputs)
        means += posterior.intercepts
        return means

    def deviations(self, posterior: Posterior, inputs: np.ndarray) -> np.ndarray:
        flat = posterior.inverse_root.reshape(-1, self.width).dot(np.concatenate((inputs, _ONE)))
        rows = flat.reshape(-1, self.width)
        return np.sqrt(np.vecdot(rows, rows))

    def errors(
        self, posterior: Posterior, inputs: np.ndarray, draws: int, rng: np.random.Generator
    ) -> np.ndarray:
        """`[draws, A]` posterior samples of the means' errors, which are independent here."""
        return rng.standard_normal((draws, self.models)) * self.deviations(posterior, inputs)


class SharedModel:
    """One model of every product of a context feature and an action feature, and of each alone.

    An offer's inputs are `[A, D]`.
    """

    models = 1

    def __init__(self, action_features: int, features: int) -> None:
        self.action_features = require_count("action_features", action_features, 1)
        self.width = (features + 1) * (action_features + 1)

    def offer(
        self, context: np.ndarray, items: Items | None
    ) -> tuple[tuple[Action, ...], np.ndarray]:
        names = read_names("actions", items := _catalogue(items))
        return names, self._inputs(context, names, list(items.values()))

    def examples(
        self, contexts: np.ndarray, actions: Sequence[Action], items: Items | None
    ) -> tuple[np.ndarray, np.ndarray]:
        described = _look_up(_catalogue(items), actions)
        return np.zeros(len(actions), int), self._inputs(contexts, actions, described)

    def means(self, posterior: Posterior, inputs: np.ndarray) -> np.ndarray:
        return inputs[:, :-1] @ posterior.slopes[0] + posterior.intercepts

    def deviations(self, posterior: Posterior, inputs: np.ndarray) -> np.ndarray:
        return np.linalg.norm(inputs @ posterior.inverse_root[0].T, axis=1)

    def errors(
        self, posterior: Posterior, inputs: np.ndarray, draws: int, rng: np.random.Generator
    ) -> np.ndarray:
        """`[draws, A]` posterior samples of the means' errors: similar actions err together."""
        return rng.standard_normal((draws, self.width)) @ (posterior.inverse_root[0] @ inputs.T)

    def _inputs(self, contexts: np.ndarray, names: Sequence[Action], rows: list[Any]) -> np.ndarray:
        try:
            features = read_numbers("actions", rows, (len(rows), self.action_features))
        except TolmanError:
            for name, row in zip(names, rows, strict=True):
                read_numbers(f"actions[{name!r}]", row, (self.action_features,))
            raise
        products = _with_constant(contexts)[..., None] * _with_constant(features)[:, None]
        return products.reshape(len(rows), self.width)


_ONE = np.ones(1)


def _with_constant(rows: np.ndarray) -> np.ndarray:
    return np.concatenate([rows, np.ones((*rows.shape[:-1], 1))], axis=-1)


def _look_up(known: Mapping[Any, Any], actions: Sequence[Action]) -> list[Any]:
    try:
        return [known[action] for action in actions]
    except KeyError as error:
        hint = suggest(str(error.args[0]), map(str, known))
        raise TolmanError(f"There is no action {error.args[0]!r:.60}. {hint}") from None
    except TypeError:
        raise TolmanError(f"The action is {actions[0]!r:.60}. Give decision.action.") from None


def _catalogue(items: Items | None) -> Items:
    if not isinstance(items, Mapping) or not items:
        raise TolmanError(
            f"actions is {items!r:.60}. This bandit chooses from a catalogue: "
            "give actions={id: features} with at least one entry."
        )
    return items


def _no_catalogue() -> TolmanError:
    return TolmanError(
        "This bandit has fixed actions: rule some out with mask=. For a changing catalogue, "
        "build it with action_features= instead of actions=."
    )
