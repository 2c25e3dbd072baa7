"""Observations and actions as rows of numbers. Each place in such a row is a *channel*."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tolman.data.members import Part, assign, dotted_names
from tolman.runtime.arrays import Array, clip, namespace
from tolman.runtime.labels import Labelled
from tolman.runtime.spaces import Box, Choice
from tolman.runtime.trees import Tree, leaves, unflatten

Shapes = dict[str, tuple[int, ...]]


class Channel(NamedTuple):
    name: str
    column: str
    entry: str
    """The number or the choice that it stands for. A column of lists has several."""


@dataclass(frozen=True, eq=False)
class Layout:
    """A number has one channel, and a choice has a 0 or 1 for each option but its first.

    Members are as a compiled environment has them, so a label is its position.
    """

    space: Tree
    shapes: Shapes
    """The log's columns, which fill the space."""
    part: Part

    @classmethod
    def of(cls, space: Tree, shapes: Shapes | None, part: Part) -> "Layout":
        own = zip(dotted_names(space), leaves(space), strict=True)
        return cls(space, shapes or {name or part: leaf.shape for name, leaf in own}, part)

    @cached_property
    def channels(self) -> list[Channel]:
        found = []
        for names, leaf in assign(list(self.shapes), self.space, self.part):
            for place, (column, entry) in enumerate(self._entries(names)):
                if isinstance(leaf, Box):
                    found.append(Channel(entry, column, entry))
                    continue
                options = leaf.start.flat[place] + np.arange(leaf.counts.flat[place])
                labels = leaf.labels if isinstance(leaf, Labelled) else options
                found += [Channel(f"{entry}={x}", column, entry) for x in labels[1:]]
        return found

    def encode(self, members: Tree) -> Array:
        """`[B, channels]` from a batch of members."""
        parts = []
        for leaf, given in zip(leaves(self.space), leaves(members, like=self.space), strict=True):
            xp = namespace(given)
            flat = xp.reshape(given, (len(given), -1))
            if isinstance(leaf, Choice):
                flat = leaf.one_hot(flat - leaf.start.ravel())[:, leaf.option_places[1] > 0]
            parts.append(xp.astype(flat, xp.float32))
        return xp.concat(parts, axis=1)

    def decode(self, rows: Array) -> Tree:
        """The members that are nearest to `[B, channels]` rows."""
        xp, members, end = namespace(rows), [], 0
        for leaf in leaves(self.space):
            if isinstance(leaf, Box):
                start, end = end, end + math.prod(leaf.shape)
                flat = clip(rows[:, start:end], leaf.low.ravel(), leaf.high.ravel())
                flat = flat if leaf.dtype.kind == "f" else xp.round(flat)
            else:
                chosen = []
                for count, first in zip(leaf.counts.flat, leaf.start.flat, strict=True):
                    start, end = end, end + int(count) - 1
                    later = rows[:, start:end]
                    shares = xp.concat([1 - later.sum(axis=1, keepdims=True), later], axis=1)
                    chosen.append(shares.argmax(axis=1) + int(first))
                flat = xp.stack(chosen, axis=1)
            members.append(xp.reshape(flat, (len(rows), *leaf.shape)))
        return unflatten(self.space, members)

    def columns(self, rows: Array) -> dict[str, Array]:
        """`[B, channels]` rows as the log's columns, which a reward function takes."""
        xp, found = namespace(rows), {}
        members = leaves(self.decode(rows), like=self.space)
        groups = assign(list(self.shapes), self.space, self.part)
        for (names, leaf), values in zip(groups, members, strict=True):
            named = xp.asarray(leaf.labels)[values] if isinstance(leaf, Labelled) else values
            flat, end = xp.reshape(named, (len(rows), -1)), 0
            for name in names:
                start, end = end, end + math.prod(self.shapes[name])
                found[name] = xp.reshape(flat[:, start:end], (len(rows), *self.shapes[name]))
        return found

    def _entries(self, names: list[str]) -> Iterator[tuple[str, str]]:
        for name in names:
            size = math.prod(self.shapes[name])
            yield from ((name, name if size == 1 else f"{name}[{i}]") for i in range(size))
