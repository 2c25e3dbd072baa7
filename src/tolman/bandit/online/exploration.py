"""Three ways to explore with a linear model."""

from collections.abc import Sequence
from typing import TypedDict, Unpack

import numpy as np

from tolman.bandit.checks import Action, require, require_count
from tolman.bandit.online.linear import LinearBandit
from tolman.bandit.online.ridge import Posterior
from tolman.runtime import Categorical


class Settings(TypedDict, total=False):
    """The keywords of `LinearBandit`."""

    features: int | Sequence[str]
    action_features: int | None
    epsilon: float
    ridge: float
    seed: int | None


class LinearEpsilonGreedy(LinearBandit):
    """The action with the highest expected reward or, with probability `epsilon`, any action."""

    def _draw(
        self, posterior: Posterior, inputs: np.ndarray, allowed: np.ndarray | None
    ) -> tuple[int, float, bool]:
        return self._epsilon_greedy(self._arms.means(posterior, inputs), allowed)


class LinUCB(LinearBandit):
    """The highest expected reward plus `alpha` standard deviations (Li et al. 2010).

    With probability `epsilon` it takes any action instead: a log with no such floor says nothing
    about other policies.
    """

    _SETTINGS = (*LinearBandit._SETTINGS, "alpha")

    def __init__(
        self, actions: int | Sequence[Action] | None = None, *, alpha: float = 0.5,
        **settings: Unpack[Settings],
    ) -> None:  # fmt: skip
        super().__init__(actions, **settings)
        self.alpha = require("alpha", alpha, 0, ends=True)

    def _draw(
        self, posterior: Posterior, inputs: np.ndarray, allowed: np.ndarray | None
    ) -> tuple[int, float, bool]:
        bonus = self.alpha * self._arms.deviations(posterior, inputs)
        return self._epsilon_greedy(self._arms.means(posterior, inputs) + bonus, allowed)


class LinearThompson(LinearBandit):
    """Each action as often as it wins among `draws` posterior samples (Agrawal and Goyal 2013).

    The winning frequencies are smoothed by `epsilon`, and the action is drawn from *them*, so
    its probability is exact for any number of draws. `noise` is the reward's standard deviation.
    A choice has `explored` if it is not the action with the highest expected reward.
    """

    _SETTINGS = (*LinearBandit._SETTINGS, "noise", "draws")

    def __init__(
        self, actions: int | Sequence[Action] | None = None, *, noise: float = 0.25,
        draws: int = 128, **settings: Unpack[Settings],
    ) -> None:  # fmt: skip
        super().__init__(actions, **settings)
        self.noise = require("noise", noise, 0, ends=False)
        self.draws = require_count("draws", draws, 1)

    def _draw(
        self, posterior: Posterior, inputs: np.ndarray, allowed: np.ndarray | None
    ) -> tuple[int, float, bool]:
        rng, means = self._random.rng, self._arms.means(posterior, inputs)
        samples = means + self.noise * self._arms.errors(posterior, inputs, self.draws, rng)
        if allowed is not None:
            means, samples = means[allowed], samples[:, allowed]
        wins = np.bincount(samples.argmax(axis=1), minlength=len(means))
        probs = (1 - self.epsilon) * wins / self.draws + self.epsilon / len(means)
        index = int(Categorical(probs=probs).sample(rng))
        return index, min(float(probs[index]), 1.0), index != int(means.argmax())
