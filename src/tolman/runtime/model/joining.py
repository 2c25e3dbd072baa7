"""An observation of many small parts, as one array of numbers and one array of choices.

XLA compiles separate code for each array that it normalises, shuffles or stores, so hundreds of
arrays take minutes. Joined first, they cost what a single `Box` does.
"""

from collections.abc import Sequence

import numpy as np

from tolman.runtime.arrays import Array, namespace
from tolman.runtime.spaces import Box, Choice, Set
from tolman.runtime.spaces.leaves import Statistics
from tolman.runtime.spaces.offsets import GOALS
from tolman.runtime.trees import Tree, leaves, named_leaves

MOST_SEPARATE = 32
"""An observation with more parts than this is joined."""

_NUMBERS, _CHOICES = "(numbers)", "(choices)"
_GOALS = {f"[{key!r}]": key for key in GOALS}


class JoinedChoice(Choice):
    """Its one-hot form has no padding, however much its entries differ."""

    def encode(self, stored: Array, statistics: Statistics | None) -> Array:
        return self.one_hot(stored)


def is_wide(space: Tree) -> bool:
    """Whether it has many parts, or one whose padded one-hot form would be mostly waste."""
    parts = leaves(space)
    return len(parts) > MOST_SEPARATE or any(isinstance(x, Choice) and x.is_skewed for x in parts)


class Joiner:
    """Images and sets stay apart, and so do the two goals that hindsight reads."""

    def __init__(self, nest: Tree) -> None:
        self._nest, self._leaves = nest, leaves(nest)
        self._groups: dict[str, list[int]] = {}
        for index, (path, leaf) in enumerate(named_leaves(nest)):
            is_apart = leaf.is_image or isinstance(leaf, Set)
            joined = path if is_apart else _NUMBERS if isinstance(leaf, Box) else _CHOICES
            self._groups.setdefault(_GOALS.get(path, joined), []).append(index)
        self.space = {
            key: _joined_space(key, [self._leaves[index] for index in indices])
            for key, indices in self._groups.items()
        }

    def join(self, obs: Tree) -> Tree:
        """Stored observations as members of `space`. Any that are already joined stay so."""
        if isinstance(obs, dict) and obs.keys() == self.space.keys():
            return obs
        parts = leaves(obs, like=self._nest)
        return {
            key: _side_by_side([(self._leaves[i], parts[i]) for i in indices])
            if key in (_NUMBERS, _CHOICES)
            else parts[indices[0]]
            for key, indices in self._groups.items()
        }

    def split(self, normaliser: Sequence[Tree]) -> list[Tree]:
        """The statistics of each of the original parts, from those of the joined ones."""
        found: dict[int, Tree] = {}
        for (key, indices), moments in zip(self._groups.items(), normaliser, strict=True):
            found |= dict.fromkeys(indices, moments)
            if key != _NUMBERS or not moments:
                continue
            end = 0
            for index in indices:
                leaf = self._leaves[index]
                start, end = end, end + leaf.size
                found[index] = {
                    name: x[start:end].reshape(leaf.shape) if x.ndim else x
                    for name, x in moments.items()
                }
        return [found[index] for index in range(len(self._leaves))]


def _joined_space(key: str, parts: list[Tree]) -> Box | Choice:
    def row(name: str, dtype: type) -> np.ndarray:
        return np.concatenate([getattr(part, name).astype(dtype).ravel() for part in parts])

    if key == _CHOICES:
        return JoinedChoice(row("counts", np.int64), row("start", np.int64))
    return Box(row("low", float), row("high", float)) if key == _NUMBERS else parts[0]


def _side_by_side(parts: list[tuple[Box | Choice, Array]]) -> Array:
    xp = namespace(*(x for _, x in parts))

    def row(leaf: Box | Choice, x: Array) -> Array:
        if len(leaf.shape) == 1:
            return x
        inner = x.shape[1 : x.ndim - len(leaf.shape)]
        return xp.reshape(x, (-1, *inner, int(np.prod(leaf.shape))))

    return xp.concat([row(*part) for part in parts], axis=-1)
