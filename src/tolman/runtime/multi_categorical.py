"""The distribution over a discrete space whose entries may have different numbers of options."""

import functools
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from tolman.runtime.arrays import Array, namespace
from tolman.runtime.distributions import Categorical, Randomness
from tolman.runtime.spaces import Choice


def categorical(space: Choice, logits: Array, mask: Array | None) -> Categorical:
    """From `[B, size]` logits and mask. Its samples and its scores are `[B, entries]`."""
    return (_GroupedCategorical if space.is_skewed else _padded)(space, logits, mask)


def _padded(space: Choice, logits: Array, mask: Array | None) -> Categorical:
    """Every entry is made as wide as the widest, and the padding is masked."""
    mask = None if mask is None else space.by_entry(mask)
    if space.size < space.offered.size:
        offered = namespace(logits).asarray(space.offered)
        mask = offered if mask is None else mask & offered
    return Categorical(space.by_entry(logits), mask=mask)


class _Group(NamedTuple):
    space: Choice
    entries: np.ndarray
    options: np.ndarray
    """Where its options are among those of the whole space."""


@functools.lru_cache(maxsize=64)
def _groups(space: Choice) -> list[_Group]:
    """Entries whose numbers of options are within a factor of two of each other."""
    counts, groups = space.counts.ravel(), []
    powers = np.ceil(np.log2(counts.astype(float)))
    for power in np.unique(powers):
        entries = np.flatnonzero(powers == power)
        options = np.flatnonzero(powers[space.option_places[0]] == power)
        groups.append(_Group(Choice(counts[entries], np.zeros_like(entries)), entries, options))
    return groups


class _GroupedCategorical(Categorical):
    """Equal to the padded distribution, but each entry is padded only to its group's widest."""

    def __init__(self, space: Choice, logits: Array, mask: Array | None) -> None:
        self._xp, self._groups = namespace(logits, mask), _groups(space)
        self._arguments = space, logits, mask
        self._parts = [
            _padded(x.space, self._take(logits, x.options), self._take(mask, x.options))
            for x in self._groups
        ]

    @cached_property
    def logits(self) -> Array:
        """These are padded in full, so they are made only if someone asks."""
        return _padded(*self._arguments).logits

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self._parts[0].batch_shape[0], self._arguments[0].counts.size

    def sample(self, rng: Randomness) -> Array:
        return self._in_order(part.sample(rng) for part in self._parts)

    def mode(self) -> Array:
        return self._in_order(part.mode() for part in self._parts)

    def log_prob(self, value: Array, *, one_hot: bool = False) -> Array:
        if one_hot:
            return super().log_prob(value, one_hot=True)
        pairs = zip(self._parts, self._groups, strict=True)
        return self._in_order(part.log_prob(self._take(value, x.entries)) for part, x in pairs)

    def entropy(self) -> Array:
        return self._in_order(part.entropy() for part in self._parts)

    def kl(self, other: Self) -> Array:
        return self._in_order(map(Categorical.kl, self._parts, other._parts))

    def _in_order(self, by_group: Iterable[Array]) -> Array:
        columns = list(by_group)
        order = np.argsort(np.concatenate([group.entries for group in self._groups]))
        return self._take(namespace(*columns).concat(columns, axis=-1), order)

    @staticmethod
    def _take(array: Array | None, columns: np.ndarray) -> Array:
        xp = namespace(array)
        return None if array is None else xp.take(array, xp.asarray(columns), axis=-1)
