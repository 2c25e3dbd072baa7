"""Checking and storing what an environment gives, in one call of the compiled code.

A *form* says what a plainly right value looks like, and which `[T, N, ...]` arrays its numbers go
to. A reader only declines any other value. Its caller then reads that in Python, which accepts more
and can explain a fault. On the plain path, a reader declines everything.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tolman import kernels
from tolman.runtime.spaces import Box, Choice, Spaces
from tolman.runtime.trees import Tree, leaves

Reader = Callable[[object, int, int], bool]
"""It stores a value at a time and a row, and says whether it stored all of it."""

_LARGEST = float(np.finfo(np.float32).max)


class Numbers(NamedTuple):
    """A number, an array, or lists of those. They must be whole unless `target` holds floats."""

    target: np.ndarray
    offsets: np.ndarray
    """They are taken off in float64, before anything is checked."""
    least: np.ndarray
    most: np.ndarray
    groups: np.ndarray
    """Where each group of neighbours ends that may not be all 0."""


class Keys(NamedTuple):
    """A dictionary. Its other keys are ignored."""

    parts: list[tuple[Hashable, "Form"]]
    needs_all: bool = True


class Items(NamedTuple):
    """A tuple."""

    parts: list["Form"]


Form: TypeAlias = Numbers | Keys | Items


def reader(form: Form | None) -> Reader:
    if form is None or kernels.INSTRUCTION_SET == kernels.PLAIN:
        return _decline
    from tolman import _native

    return _native.reader(form, np.ndarray, np.generic)


def finite(target: np.ndarray, offsets: ArrayLike = 0) -> Numbers:
    """Numbers that float32 can hold."""
    return _numbers(target, offsets, -_LARGEST, _LARGEST)


def flags(target: np.ndarray, groups: Sequence[int] = ()) -> Numbers:
    return _numbers(target, 0, 0, 1, groups)


def member_form(space: Tree, targets: Tree) -> Form | None:
    """As `runtime.spaces.read`. There is none for a space that has images, sets or labels."""
    if all(type(leaf) in (Box, Choice) and not leaf.is_image for leaf in leaves(space)):
        return _member_form(space, targets)
    return None


def mask_form(spaces: Spaces, target: np.ndarray) -> Form | None:
    """As `runtime.masks.allowed_actions`, for a flat mask. There is none if a set has a say."""
    return None if spaces.picks else flags(target, [part.stop for part in spaces.option_ranges])


def _member_form(space: Tree, targets: Tree) -> Form:
    if isinstance(space, dict):
        return Keys([(key, _member_form(part, targets[key])) for key, part in space.items()])
    if isinstance(space, tuple):
        return Items(list(map(_member_form, space, targets)))
    if isinstance(space, Choice):
        return _numbers(targets, space.start, 0, space.counts - 1)
    return finite(targets, 0 if space.offset is None else space.offset)


def _numbers(
    target: np.ndarray,
    offsets: ArrayLike,
    least: ArrayLike,
    most: ArrayLike,
    groups: Sequence[int] = (),
) -> Numbers:
    offsets, least, most = (np.full(target.shape[2:], x, float) for x in (offsets, least, most))
    return Numbers(target, offsets, least, most, np.array(groups, np.int64))


def _decline(value: object, time: int, row: int) -> bool:
    return False
