"""What a linear bandit chooses among: fixed actions with a model each, or a catalogue with one.

`inputs` may have leading axes, for the many rows of a log.
"""

from collections.abc import Mapping, Sequence
from typing import TypeAlias, TypeVar

import numpy as np

from tolman.bandit.checks import Action, Items, read_names, require_count
from tolman.bandit.online.ridge import Posterior
from tolman.runtime.errors import TolmanError, suggest

T = TypeVar("T")


class DisjointModels:
    """One model of the context for each action. A choice's inputs are the `[F]` context."""

    def __init__(self, actions: Sequence[Action]) -> None:
        self.names = read_names("actions", actions)
        self.models = require_count("The number of actions", len(self.names), 1)
        self._index = {name: index for index, name in enumerate(self.names)}

    def candidates(self, items: Items | None) -> tuple[Action, ...]:
        if items is not None:
            raise TolmanError(
                "This bandit has fixed actions. To forbid some, use mask=. For a changing "
                "catalogue, build it with action_features= instead of actions=."
            )
        return self.names

    def models_of(self, actions: Sequence[Action]) -> np.ndarray:
        return np.array(look_up(self._index, actions), int)

    def inputs(self, contexts: np.ndarray, items: np.ndarray) -> np.ndarray:
        return contexts

    def means(self, posterior: Posterior, inputs: np.ndarray) -> np.ndarray:
        means = inputs.dot(posterior.slopes)
        means += posterior.intercepts
        return means

    def deviations(self, posterior: Posterior, inputs: np.ndarray) -> np.ndarray:
        roots = posterior.inverse_root
        flat = with_constant(inputs).dot(roots.reshape(-1, roots.shape[-1]).T)
        rows = flat.reshape(*inputs.shape[:-1], *roots.shape[:2])
        return np.sqrt(np.vecdot(rows, rows))

    def errors(
        self, posterior: Posterior, inputs: np.ndarray, draws: int, rng: np.random.Generator
    ) -> np.ndarray:
        """`[draws, A]` posterior samples of the means' errors, which are independent here."""
        noise = rng.standard_normal((*inputs.shape[:-1], draws, self.models))
        return noise * self.deviations(posterior, inputs)[..., None, :]


class SharedModel:
    """One model of every product of a context feature and an action feature, and of each alone.

    A choice's inputs are `[A, D]`.
    """

    models = 1

    def candidates(self, items: Items | None) -> tuple[Action, ...]:
        if not isinstance(items, Mapping) or not items:
            raise TolmanError(
                f"actions is {items!r:.60}. This bandit chooses from a catalogue: "
                "give actions={id: features} with at least one entry."
            )
        return read_names("actions", items)

    def models_of(self, actions: Sequence[Action]) -> np.ndarray:
        return np.zeros(len(actions), int)

    def inputs(self, contexts: np.ndarray, items: np.ndarray) -> np.ndarray:
        return products(contexts[..., None, :], items)

    def means(self, posterior: Posterior, inputs: np.ndarray) -> np.ndarray:
        return inputs @ posterior.weights[0]

    def deviations(self, posterior: Posterior, inputs: np.ndarray) -> np.ndarray:
        return np.linalg.norm(inputs @ posterior.inverse_root[0].T, axis=-1)

    def errors(
        self, posterior: Posterior, inputs: np.ndarray, draws: int, rng: np.random.Generator
    ) -> np.ndarray:
        """`[draws, A]` posterior samples of the means' errors: similar actions err together."""
        noise = rng.standard_normal((*inputs.shape[:-2], draws, inputs.shape[-1]))
        return noise @ (posterior.inverse_root[0] @ inputs.mT)


Arms: TypeAlias = DisjointModels | SharedModel


def products(contexts: np.ndarray, items: np.ndarray) -> np.ndarray:
    """The Kronecker product of the two, each with a constant, along their last axes."""
    pairs = with_constant(contexts)[..., None] * with_constant(items)[..., None, :]
    return pairs.reshape(*pairs.shape[:-2], -1)


def with_constant(rows: np.ndarray) -> np.ndarray:
    ones = _ONE if rows.ndim == 1 else np.ones((*rows.shape[:-1], 1))
    return np.concatenate((rows, ones), axis=-1)


def look_up(known: Mapping[Action, T], actions: Sequence[Action]) -> list[T]:
    try:
        return [known[action] for action in actions]
    except KeyError as error:
        hint = suggest(str(error.args[0]), map(str, known))
        raise TolmanError(f"There is no action {error.args[0]!r:.60}. {hint}") from None
    except TypeError:
        raise TolmanError(f"The action is {actions[0]!r:.60}. Give decision.action.") from None


_ONE = np.ones(1)
