"""A policy learned from a log. It needs only NumPy."""

import hashlib
import math
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from tolman.bandit.checks import Mask, read_allowed, require
from tolman.bandit.forking import ForkSafeRandom
from tolman.bandit.logs.log import Log
from tolman.bandit.offline.encoder import Encoder
from tolman.bandit.offline.reward_model import RewardModel, Trees
from tolman.bandit.saving import write_bandit
from tolman.runtime import Categorical, Decision, EpsilonGreedy
from tolman.runtime.trees import leaves


class TrainingLog(NamedTuple):
    """The log that a policy was fitted on."""

    rows: int
    fingerprint: str

    def is_start_of(self, log: Log) -> bool:
        """Whether `log` is that one, perhaps with later rows."""
        return log.fingerprint(self.rows) == self.fingerprint


class FittedPolicy:
    """What `fit` learns. It acts on a mapping of column names to values; threads may share one.

    Actions are text, as the log spells them. A missing value is `None`, and a category that the
    log lacked is fine. `mask` has one boolean for each of `actions`.
    """

    def __init__(
        self, actions: Sequence[str], encoder: Encoder, model: RewardModel, origin: TrainingLog,
        epsilon: float, seed: int | None = None,
    ) -> None:  # fmt: skip
        self.actions, self.features = tuple(actions), tuple(encoder.columns)
        self.epsilon = require("epsilon", epsilon, 0, 1, ends=True)
        self._encoder, self._model, self._training_log = encoder, model, origin
        self._random = ForkSafeRandom(seed)

    @cached_property
    def version(self) -> str:
        """A digest of the model, which a `DecisionLog` records."""
        numbers = b"".join(array.tobytes() for array in leaves(self._model))
        return hashlib.sha256(numbers).hexdigest()[:12]

    def act(self, row: Mapping[str, object], mask: Mask | None = None) -> str:
        """The action with the highest expected reward."""
        allowed, rewards = self._rewards(row, mask)
        return self.actions[allowed[rewards.argmax()]]

    def sample(self, row: Mapping[str, object], mask: Mask | None = None) -> Decision:
        """That action or, with probability `epsilon`, any: a decision that is fit to be logged."""
        allowed, rewards = self._rewards(row, mask)
        uniform = Categorical(np.zeros(len(allowed)))
        distribution = EpsilonGreedy(rewards.argmax(), uniform, self.epsilon)
        position, drawn = distribution.draw(self._random.rng)
        index, log_prob = int(allowed[position]), min(float(distribution.log_prob(position)), 0.0)
        extras = {
            "probability": math.exp(log_prob), "explored": bool(drawn["explored"]),
            "candidates": tuple(self.actions[each] for each in allowed), "version": self.version,
        }  # fmt: skip
        return Decision(self.actions[index], index, log_prob, extras)

    def reset(self, batch: int | None = None, *, done: object = None) -> None:
        """Nothing to forget: it is here so that code written for an `Actor` works unchanged."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the policy, for `tolman.load`."""
        content = {
            "actions": self.actions, "epsilon": self.epsilon, "origin": self._training_log,
            "columns": list(self._encoder.columns.items()), "model": self._model,
        }  # fmt: skip
        write_bandit(path, type(self), content)

    @classmethod
    def _unpack(cls, content: Mapping[str, Any], seed: int | None) -> Self:
        weights, intercepts, trees = content["model"]
        model = RewardModel(weights, intercepts, trees and Trees(*trees))
        encoder, actions = Encoder(dict(content["columns"])), content["actions"]
        trial = model.predict(np.zeros((1, encoder.width)))
        if trial.shape != (1, len(actions)) or not np.isfinite(trial).all():
            raise ValueError("its model does not fit its actions")
        return cls(
            actions, encoder, model, TrainingLog(*content["origin"]), content["epsilon"], seed
        )

    def _rewards(
        self, row: Mapping[str, object], mask: Mask | None
    ) -> tuple[np.ndarray, np.ndarray]:
        count = len(self.actions)
        allowed = np.arange(count) if mask is None else read_allowed(mask, count)
        features = self._encoder.encode(self._encoder.index_row(row), np.zeros(1, int))
        return allowed, self._model.predict(features)[0, allowed]
