"""Three ways to explore with a linear model."""

from dataclasses import dataclass

import numpy as np

from tolman.bandit.checks import require, require_count
from tolman.bandit.online.linear import LinearBandit
from tolman.bandit.online.ridge import Posterior
from tolman.runtime import Categorical


class LinearEpsilonGreedy(LinearBandit):
    """The action with the highest expected reward or, with probability `epsilon`, any action."""

    def _scores(self, posterior: Posterior, inputs: np.ndarray) -> np.ndarray:
        return self._arms.means(posterior, inputs)

    def _draw(
        self, posterior: Posterior, inputs: np.ndarray, allowed: np.ndarray | None
    ) -> tuple[int, float, bool]:
        # `tolman.runtime.EpsilonGreedy` in scalars: its arrays cost ten times the whole choice.
        scores = self._scores(posterior, inputs)
        if allowed is not None:
            scores = scores[allowed]
        rng, epsilon, count = self._random.rng, self.epsilon, len(scores)
        best, explored = int(scores.argmax()), rng.random() < epsilon
        index = int(rng.integers(count)) if explored else best
        return index, 1 - epsilon * (1 - 1 / count) if index == best else epsilon / count, explored

    def _best_shares(
        self, posterior: Posterior, inputs: np.ndarray, mask: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        return greedy(self._scores(posterior, inputs), mask)


@dataclass(eq=False, repr=False, kw_only=True)
class LinUCB(LinearEpsilonGreedy):
    """The highest expected reward plus `alpha` standard deviations (Li et al. 2010).

    With probability `epsilon` it takes a random action instead. Without that exploration, its log
    could not be used to evaluate other policies.
    """

    alpha: float = 0.5

    def __post_init__(self, seed: int | None) -> None:
        super().__post_init__(seed)
        self.alpha = require("alpha", self.alpha, 0, ends=True)

    def _scores(self, posterior: Posterior, inputs: np.ndarray) -> np.ndarray:
        bonus = self.alpha * self._arms.deviations(posterior, inputs)
        return self._arms.means(posterior, inputs) + bonus


@dataclass(eq=False, repr=False, kw_only=True)
class LinearThompson(LinearBandit):
    """Thompson sampling: each action is chosen as often as it is best in `draws` posterior samples
    (Agrawal and Goyal 2013).

    The winning frequencies are smoothed by `epsilon`, and the action is drawn from *them*, so
    its probability is exact for any number of draws. `noise` is the reward's standard deviation.
    A choice has `explored` if it is not the action with the highest expected reward.
    """

    noise: float = 0.25
    draws: int = 128

    def __post_init__(self, seed: int | None) -> None:
        super().__post_init__(seed)
        self.noise = require("noise", self.noise, 0, ends=False)
        self.draws = require_count("draws", self.draws, 1)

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

    def _best_shares(
        self, posterior: Posterior, inputs: np.ndarray, mask: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        errors = self.noise * self._arms.errors(posterior, inputs, self.draws, rng)
        samples = self._arms.means(posterior, inputs)[:, None] + errors
        return greedy(samples, mask[:, None]).mean(axis=1)


def greedy(scores: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """True for the allowed action with the highest score, along the last axis."""
    best = np.where(allowed, scores, -np.inf).argmax(axis=-1)
    return best[..., None] == np.arange(scores.shape[-1])
