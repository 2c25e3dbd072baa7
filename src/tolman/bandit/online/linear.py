"""Linear bandits that learn as they serve. They need only NumPy, and threads may share one."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from tolman.bandit import checks
from tolman.bandit.checks import Action, Context, Mask
from tolman.bandit.contexts import read_fields
from tolman.bandit.forking import ForkSafeLock, ForkSafeRandom
from tolman.bandit.online.arms import DisjointModels, Items, SharedModel
from tolman.bandit.online.ridge import Posterior, from_factor, prior
from tolman.bandit.saving import write_bandit
from tolman.bandit.tables.columns import LARGEST
from tolman.runtime import Decision
from tolman.runtime.errors import TolmanError

STATE_LIMIT = 2**30
"""The bytes that a bandit's matrices may take."""

_UPDATING = ForkSafeLock()  # One for all bandits, so that each can be copied and pickled.


class LinearBandit(ABC):
    """A ridge model of the reward, with an intercept, and a rule that chooses by it.

    Args:
        actions: How many actions there are, or their names. Leave it out for a catalogue.
        features: How many numbers a context has, or their names. With names, a context may
            also be a mapping.
        action_features: For a changing catalogue, how many numbers describe each action.
        epsilon: The share of probability that is spread evenly over the actions on offer.
        ridge: The penalty on the weights, which is the precision of their prior.
        seed: Fixes the random choices.
    """

    _SETTINGS: tuple[str, ...] = ("features", "actions", "action_features", "epsilon", "ridge")

    def __init__(
        self, actions: int | Sequence[Action] | None = None, *, features: int | Sequence[str] = 0,
        action_features: int | None = None, epsilon: float = 0.05, ridge: float = 1.0,
        seed: int | None = None,
    ) -> None:  # fmt: skip
        self.features = _feature_names(features)
        self._arms = arms = _arms(actions, action_features, len(self.features))
        self.actions = arms.names if isinstance(arms, DisjointModels) else None
        self.action_features = action_features and int(action_features)
        self.epsilon = checks.require("epsilon", epsilon, 0, 1, ends=True)
        self.ridge = checks.require("ridge", ridge, 0, ends=False)
        self._shape, self._random = (len(self.features),), ForkSafeRandom(seed)
        self._posterior = prior(arms.models, arms.width, self.ridge)

    @property
    def version(self) -> int:
        """How many rewards the model has learned from."""
        return self._posterior.observations

    def choose(
        self, context: Context = (), mask: Mask | None = None, actions: Items | None = None
    ) -> Decision:
        """Draw an action: one that `mask` allows or, for a catalogue, one of `actions`.

        `extras` holds its `probability`, whether it `explored`, the `candidates` on offer and
        the model's `version`.
        """
        posterior = self._posterior  # Read once: another thread may replace it.
        names, inputs = self._arms.offer(self._context(context), actions)
        allowed = None if mask is None else checks.read_allowed(mask, len(names))
        index, probability, explored = self._draw(posterior, inputs, allowed)
        offered = names
        if allowed is not None:
            index, offered = int(allowed[index]), tuple([names[i] for i in allowed.tolist()])
        extras = {
            "probability": probability, "explored": explored,
            "candidates": offered, "version": posterior.observations,
        }  # fmt: skip
        return Decision(names[index], index, math.log(probability), extras)

    def act(
        self, context: Context = (), mask: Mask | None = None, actions: Items | None = None
    ) -> Action:
        """The action with the highest expected reward, with no exploration."""
        names, inputs = self._arms.offer(self._context(context), actions)
        allowed = np.arange(len(names)) if mask is None else checks.read_allowed(mask, len(names))
        return names[allowed[self._arms.means(self._posterior, inputs)[allowed].argmax()]]

    def update(
        self, context: Context, action: Any, reward: ArrayLike, actions: Items | None = None
    ) -> None:
        """Learn from one reward, or from equally long sequences of contexts, actions and rewards.

        Order and batching do not change the result. A catalogue needs `actions`, with the
        features of each action named. If anything is refused, nothing is learned.
        """
        if isinstance(action, Decision):
            raise TolmanError("The action is a whole Decision. Give decision.action.")
        if isinstance(action, str) or not hasattr(action, "__len__"):
            rewards = checks.read_numbers("reward", reward, ())[None]
            contexts, action = self._context(context)[None], [action]
        else:
            rewards = checks.read_numbers("reward", reward, (len(action),))
            if not len(rewards):
                return
            contexts, action = self._contexts(context, len(rewards)), list(action)
        models, inputs = self._arms.examples(contexts, action, actions)
        with _UPDATING.lock:
            self._posterior = self._posterior.learn(models, inputs, rewards)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the settings and all that was learned, for `tolman.load`."""
        posterior = self._posterior
        settings = {name: getattr(self, name) for name in self._SETTINGS}
        state = {"factor": posterior.factor, "rewards": posterior.observations}
        write_bandit(path, type(self), {"settings": settings, **state})

    @classmethod
    def _unpack(cls, content: Mapping[str, Any], seed: int | None) -> Self:
        bandit, factor = cls(**content["settings"], seed=seed), content["factor"]
        if factor.shape != bandit._posterior.factor.shape or not np.isfinite(factor).all():
            raise ValueError("its matrices do not fit its settings")
        bandit._posterior = from_factor(factor, int(content["rewards"]))
        return bandit

    @abstractmethod
    def _draw(
        self, posterior: Posterior, inputs: np.ndarray, allowed: np.ndarray | None
    ) -> tuple[int, float, bool]:
        """A position among the allowed actions, its probability, and whether it explored."""

    def _epsilon_greedy(
        self, scores: np.ndarray, allowed: np.ndarray | None
    ) -> tuple[int, float, bool]:
        # `tolman.runtime.EpsilonGreedy` in scalars: its arrays cost ten times the whole choice.
        if allowed is not None:
            scores = scores[allowed]
        rng, epsilon, count = self._random.rng, self.epsilon, len(scores)
        best, explored = int(scores.argmax()), rng.random() < epsilon
        index = int(rng.integers(count)) if explored else best
        return index, 1 - epsilon * (1 - 1 / count) if index == best else epsilon / count, explored

    def _context(self, context: Context) -> np.ndarray:
        if type(context) is np.ndarray:
            plain = context.dtype == np.float64 and context.shape == self._shape
            if plain and context.dot(context) < LARGEST:
                return context
        elif isinstance(context, Mapping):
            values = read_fields(context, self.features)
            for name, value in zip(self.features, values, strict=True):
                if not (isinstance(value, (int, float)) and abs(value) < LARGEST):
                    checks.read_numbers(f"context[{name!r}]", value, ())
            return np.array(values, float)
        return checks.read_numbers("context", context, self._shape)

    def _contexts(self, contexts: Any, count: int) -> np.ndarray:
        if hasattr(contexts, "keys"):  # A data frame, or a mapping of columns.
            contexts = list(zip(*read_fields(contexts, self.features), strict=False))
        elif isinstance(contexts, Sequence) and contexts and isinstance(contexts[0], Mapping):
            contexts = [self._context(context) for context in contexts]
        if not self.features and not np.size(contexts):
            return np.zeros((count, 0))
        return checks.read_numbers("context", contexts, (count, *self._shape))


def _feature_names(features: int | Sequence[str]) -> tuple[str, ...]:
    if isinstance(features, (int, Integral)):
        _require_room(1, checks.require_count("features", features, 0))
        return tuple(f"x{index}" for index in range(features))
    return tuple(map(str, checks.read_names("features", features)))


def _arms(
    actions: int | Sequence[Action] | None, action_features: int | None, features: int
) -> DisjointModels | SharedModel:
    arms: DisjointModels | SharedModel
    if actions is not None and action_features is None:
        if isinstance(actions, int):
            _require_room(actions, features + 1)
        arms = DisjointModels(actions, features)
    elif actions is None and action_features is not None:
        arms = SharedModel(action_features, features)
    else:
        raise TolmanError(
            "Give either actions (a count or names) or, for a changing catalogue, action_features."
        )
    _require_room(arms.models, arms.width)
    return arms


def _require_room(models: int, width: int) -> None:
    if (size := 16 * models * (width + 2) ** 2) > STATE_LIMIT:
        raise TolmanError(
            f"{models:,} models of {width:,} inputs need {size / 2**30:,.1f} GiB, past the limit "
            "of 1 GiB. Use fewer features, or one shared model: action_features= for actions=."
        )
