"""Distributions over actions, written once for NumPy and JAX.

Parameters have any batch shape, with the event on the last axis. Every score has the batch shape.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np

from tolman.runtime.arrays import Array, as_array, as_floats, namespace, safe_log
from tolman.runtime.errors import TolmanError
from tolman.runtime.layers import log_softmax
from tolman.runtime.trees import Tree, leaves, tree_map

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class Randomness(Protocol):
    """Where draws come from: a `numpy.random.Generator`, or `tolman.ops.KeyStream` under JAX."""

    def random(self, *, size: tuple[int, ...]) -> Array: ...
    def standard_normal(self, *, size: tuple[int, ...]) -> Array: ...
    def gumbel(self, *, size: tuple[int, ...]) -> Array: ...


class Distribution(ABC):
    """What every distribution here offers. Each score has the batch's shape."""

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.log_prob(self.mode()).shape

    @abstractmethod
    def sample(self, rng: Randomness) -> Tree:
        """One draw for each member of the batch."""

    @abstractmethod
    def mode(self) -> Tree:
        """The best action."""

    @abstractmethod
    def log_prob(self, value: Tree) -> Array:
        """The log of the probability of `value`, or of its density."""

    def draw(self, rng: Randomness) -> tuple[Tree, dict[str, Array]]:
        """A sample, and any extra information about how it was drawn."""
        return self.sample(rng), {}

    def entropy(self) -> Array:
        raise NotImplementedError(f"{type(self).__name__} has no entropy in closed form.")

    def kl(self, other: Self) -> Array:
        """KL(self ‖ other)."""
        raise NotImplementedError(f"{type(self).__name__} has no KL divergence in closed form.")

    def cross_entropy(self, other: Self) -> Array:
        return self.entropy() + self.kl(other)

    def ratio(self, other: Self, value: Tree) -> Array:
        """The likelihood of `value` under this distribution, divided by that under `other`."""
        difference = self.log_prob(value) - other.log_prob(value)
        return namespace(difference).exp(difference)


class Categorical(Distribution):
    """A choice among the entries of the last axis. Where `mask` is false, probability is 0."""

    def __init__(
        self, logits: Array | None = None, *, probs: Array | None = None, mask: Array | None = None
    ) -> None:
        if (logits is None) == (probs is None):
            raise TolmanError("Give Categorical either logits or probs.")
        logits = safe_log(as_floats(probs)) if logits is None else as_floats(logits)
        xp = self._xp = namespace(logits, mask)
        self.logits = logits if mask is None else xp.where(as_array(mask), logits, -xp.inf)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.logits.shape[:-1]

    @property
    def dim(self) -> int:
        """The number of options."""
        return self.logits.shape[-1]

    @cached_property
    def log_probs(self) -> Array:
        return log_softmax(self.logits)

    @property
    def probs(self) -> Array:
        return self._xp.exp(self.log_probs)

    def sample(self, rng: Randomness) -> Array:
        return (self.logits + rng.gumbel(size=self.logits.shape)).argmax(axis=-1)

    def mode(self) -> Array:
        if type(self.logits) is np.ndarray:  # The method takes a third of the function's time.
            return self.logits.argmax(axis=-1)
        return self._xp.argmax(self.logits, axis=-1)

    def log_prob(self, value: Array, *, one_hot: bool = False) -> Array:
        """The log-probability of indices or, with `one_hot`, of one-hot rows.

        A value that names no option is an error under NumPy. Traced code cannot raise, and gives
        minus infinity.
        """
        value = as_array(value)
        xp = namespace(self.logits, value)
        chosen, is_option = self._read_rows(value) if one_hot else self._read_indices(value, xp)
        if xp is np and isinstance(is_option, (np.ndarray, np.bool)) and not is_option.all():
            cure = "rows with a single 1" if one_hot else f"whole numbers from 0 to {self.dim - 1}"
            raise TolmanError(
                f"This Categorical has {self.dim} options, and was given {value[~is_option][0]}. "
                f"Give {cure}."
            )
        total = xp.where(chosen, self.log_probs, 0.0).sum(axis=-1)
        return total if xp is np else xp.where(is_option, total, -xp.inf)

    def ratio(self, other: Self, value: Array, *, one_hot: bool = False) -> Array:
        """The probability of indices or of one-hot rows here, divided by that under `other`."""
        difference = self.log_prob(value, one_hot=one_hot) - other.log_prob(value, one_hot=one_hot)
        return namespace(difference).exp(difference)

    def entropy(self) -> Array:
        return -self._xp.sum(self.probs * self._finite_log_probs(), axis=-1)

    def kl(self, other: Self) -> Array:
        xp = namespace(self.logits, other.logits)
        terms = self.probs * (self._finite_log_probs() - other._finite_log_probs())
        unsupported = (self.logits > -xp.inf) & (other.logits == -xp.inf)
        return xp.sum(xp.where(unsupported, xp.inf, terms), axis=-1)

    def _read_indices(self, value: Array, xp: Any) -> tuple[Array, Array]:
        is_option = (value >= 0) & (value <= self.dim - 1) & (value % 1 == 0)
        return value[..., None] == xp.arange(self.dim), is_option

    def _read_rows(self, value: Array) -> tuple[Array, Array]:
        if value.shape[-1:] != (self.dim,):
            raise TolmanError(
                f"This Categorical has {self.dim} options, and was given the shape {value.shape}. "
                f"Give one-hot rows of length {self.dim}, or leave one_hot out to give indices."
            )
        return value != 0, (value != 0).sum(axis=-1) == 1

    def _finite_log_probs(self) -> Array:
        # Replaced before any product: 0 × infinity would be NaN, in the value or the gradient.
        return self._xp.where(self.logits > -self._xp.inf, self.log_probs, 0.0)


class Gaussian(Distribution):
    """Independent normal variables along the last axis. `log_std` broadcasts against `mean`."""

    def __init__(self, mean: Array, log_std: Array) -> None:
        self.mean, self.log_std = as_floats(mean), as_floats(log_std)
        self._xp = namespace(self.mean, self.log_std)
        self.std = self._xp.exp(self.log_std)

    def sample(self, rng: Randomness) -> Array:
        noise = rng.standard_normal(size=self.mean.shape).astype(self.mean.dtype)
        return self.mean + self.std * noise

    def mode(self) -> Array:
        return self.mean

    def log_prob(self, value: Array) -> Array:
        score = (as_array(value) - self.mean) / self.std
        return (-0.5 * score * score - (self.log_std + _HALF_LOG_TWO_PI)).sum(axis=-1)

    def entropy(self) -> Array:
        terms = self._xp.zeros_like(self.mean) + self.log_std + (_HALF_LOG_TWO_PI + 0.5)
        return self._xp.sum(terms, axis=-1)

    def kl(self, other: Self) -> Array:
        xp = namespace(self.mean, other.mean)
        log_ratio, shift = self.log_std - other.log_std, (self.mean - other.mean) / other.std
        return xp.sum(0.5 * (xp.expm1(2 * log_ratio) + shift * shift) - log_ratio, axis=-1)


class TanhGaussian(Distribution):
    """The tanh of a Gaussian (Haarnoja et al. 2018).

    Values are the draws *before* squashing, because tanh cannot be undone once it rounds to ±1.
    `squash` turns one into the action, and `log_prob` is the density of that action.
    """

    def __init__(self, mean: Array, log_std: Array) -> None:
        self.gaussian = Gaussian(mean, log_std)

    def sample(self, rng: Randomness) -> Array:
        return self.gaussian.sample(rng)

    def mode(self) -> Array:
        return self.gaussian.mode()

    def squash(self, value: Array) -> Array:
        return namespace(value).tanh(as_floats(value))

    def log_prob(self, value: Array) -> Array:
        return self.gaussian.log_prob(value) - _log_slope(as_floats(value))

    def entropy(self) -> Array:
        """By Gauss-Hermite quadrature on three points, as it has no closed form. For each number
        whose deviation is at most 1, that is right to within 0.04."""
        mean, reach = self.gaussian.mean, math.sqrt(3) * self.gaussian.std
        slopes = _log_slope(mean - reach) + 4 * _log_slope(mean) + _log_slope(mean + reach)
        return self.gaussian.entropy() + slopes / 6

    def kl(self, other: Self) -> Array:
        return self.gaussian.kl(other.gaussian)


def _log_slope(value: Array) -> Array:
    """That of tanh, summed over the last axis."""
    xp = namespace(value)
    return xp.sum(2 * (math.log(2) - xp.logaddexp(value, -value)), axis=-1)


class Joint(Distribution):
    """A nest of independent distributions, whose first `rank` axes are the batch."""

    def __init__(self, parts: Tree, rank: int) -> None:
        self.parts, self.rank = parts, rank

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return leaves(self.parts)[0].batch_shape[: self.rank]

    def sample(self, rng: Randomness) -> Tree:
        return tree_map(lambda part: part.sample(rng), self.parts)

    def mode(self) -> Tree:
        return tree_map(lambda part: part.mode(), self.parts)

    def log_prob(self, value: Tree) -> Array:
        return self._total(part.log_prob(leaf) for part, leaf in self._pairs(value))

    def entropy(self) -> Array:
        return self._total(part.entropy() for part in leaves(self.parts))

    def kl(self, other: Self) -> Array:
        return self._total(part.kl(theirs) for part, theirs in self._pairs(other.parts))

    def _pairs(self, tree: Tree) -> Iterable[tuple[Distribution, Any]]:
        return zip(leaves(self.parts), leaves(tree, like=self.parts), strict=True)

    def _total(self, scores: Iterable[Array]) -> Array:
        first, *rest = (
            namespace(score).sum(score, axis=tuple(range(self.rank, score.ndim)))
            if score.ndim > self.rank
            else score
            for score in scores
        )
        return sum(rest, first)
