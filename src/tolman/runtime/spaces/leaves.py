"""The leaves of a space. Each checks, stores, encodes and decodes its own members."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from tolman.runtime.arrays import Array, as_array, clip, namespace
from tolman.runtime.errors import NotFinite, SpaceError, require_range

LIMIT = 10.0
"""Normalised inputs are clipped to this many standard deviations."""
INPUT_LIMIT = 2**26
"""The numbers in one stacked observation or one action, with each discrete option counted."""

MATCH = "Make the value and its space agree."

Statistics = Mapping[str, Array]
"""What training has recorded of a leaf's numbers: their moments, their range, or both."""


class Leaf(ABC):
    """Experience holds each member as one array of `shape` and `stored_dtype`."""

    kind: ClassVar[str]
    """Its name in a policy file."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @property
    @abstractmethod
    def size(self) -> int: ...

    @property
    @abstractmethod
    def stored_dtype(self) -> type: ...

    @property
    def is_image(self) -> bool:
        return False

    @property
    def statistics_shape(self) -> tuple[int, ...]:
        """That of each of its `Statistics`, except their count."""
        return self.shape

    @cached_property
    def given_shape(self) -> tuple[int, ...]:
        """That of a member, as an environment gives it."""
        return self.shape

    def read(self, value: Any, batch: tuple[int, ...], name: str) -> np.ndarray:
        """A checked copy of `value` as experience holds it, with leading axes `batch`."""
        try:
            shape = value.shape if type(value) is np.ndarray else np.shape(value)
            if shape == batch + self.given_shape:
                return self.store(value if type(value) is np.ndarray else as_array(value), name)
        except SpaceError:
            raise
        except (TypeError, ValueError, OverflowError):
            raise SpaceError(f"{name} is {value!r:.60}", f"Expected {self}. {MATCH}") from None
        came = f"has shape {shape}" if shape or np.isscalar(value) else f"is {value!r:.60}"
        raise SpaceError(f"{name} {came}", f"Expected shape {batch + self.given_shape}. {MATCH}")

    def batch_shape(self, value: Any) -> tuple[int, ...]:
        """`(N,)` if `value` is a batch of members, and otherwise `()`."""
        shape = value.shape if type(value) is np.ndarray else np.shape(value)
        return shape[:1] if len(shape) == len(self.given_shape) + 1 else ()

    def member(self, batch: Array, index: int) -> Any:
        """One of a batch of members, as its own copy, in the form that Gymnasium samples it."""
        return np.array(batch[index])

    def unrounded(self, member: Any, given: Any) -> Any:
        """A restored `member`, with the numbers of what was `given` before it was stored."""
        return member

    def numbers(self, stored: Array, valid: Array) -> tuple[Array, Array]:
        """The rows of numbers that statistics describe in a batch, and which of them count."""
        return stored, valid

    def place_name(self, place: tuple[int, ...]) -> str:
        """Where one of those numbers is in a member, as an index."""
        return str(list(place) or "")

    @abstractmethod
    def validated_width(self) -> int:
        """The inputs that one member makes. Raises `ValueError` if a file gave it wrong fields."""

    @abstractmethod
    def store(self, value: Any, name: str) -> np.ndarray:
        """As `read`, for a value that is known to have the right shape."""

    @abstractmethod
    def convert(self, given: Array) -> Array:
        """As `store`, with no check, for code that is traced."""

    @abstractmethod
    def restore(self, stored: Array) -> Array:
        """The inverse of `store`."""

    @abstractmethod
    def encode(self, stored: Array, statistics: Statistics | None) -> Array:
        """A batch as a network's `float32` inputs. A frame stack comes as `[B, frames, *shape]`."""


@dataclass(frozen=True, eq=False)
class Box(Leaf):
    """Numbers between `low` and `high`, which carry the space's shape and dtype."""

    kind = "box"

    low: np.ndarray
    high: np.ndarray
    is_flat: bool = False
    """Whether it is read as plain numbers even if it looks like an image."""
    offset: np.ndarray | None = None
    """What is taken from each number, in 64 bits, before it is stored as `float32`."""
    scale: np.ndarray | None = None
    """In an action, what a sample of 1 stands for in each number that has no bounds."""

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return self.low.shape

    @cached_property
    def size(self) -> int:
        return self.low.size

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.low.dtype

    @cached_property
    def is_image(self) -> bool:
        """A grid, bytes in two or three axes, or floats in three with an image's bounds and size.

        Any axes before the last three are a stack of such images.
        """
        if self.is_flat:
            return False
        if self.is_grid:
            return True
        frame = sorted(self.shape[-3:])
        if self.low.dtype == np.uint8 and len(frame) > 1:
            return frame[-2] >= 3 and bool((self.high == 255).all())
        scaled = (self.low == 0).all() and np.isin(self.high, (1, 255)).all()
        return len(frame) == 3 and frame[1] >= 16 and bool(scaled)

    @property
    def statistics_shape(self) -> tuple[int, ...]:
        return channels_last(self, self.low).shape[-1:] if self.is_image else self.shape

    @cached_property
    def is_grid(self) -> bool:
        """Whole numbers from 0 to 1, as `[H, W, planes]`, with at least 8 cells on each side."""
        if len(self.shape) != 3 or self.low.dtype.kind == "f":
            return False
        is_binary = (self.low == 0).all() and (self.high == 1).all()
        return bool(is_binary and min(self.shape[:2]) >= max(8, self.shape[2]))

    @cached_property
    def bounded(self) -> np.ndarray:
        """Where both bounds are real ones, rather than infinity or the dtype's largest value."""
        limit = 1e30 if self.low.dtype.kind == "f" else 2**31 - 1
        return np.maximum(abs(self.low.astype(float)), abs(self.high.astype(float))) < limit

    @cached_property
    def stored_dtype(self) -> type:
        return np.uint8 if self.is_image and self.low.dtype == np.uint8 else np.float32

    def validated_width(self) -> int:
        _require_pair(self.low, self.high, kinds="biuf")
        if not (self.low <= self.high).all():
            raise ValueError("one of its spaces has bounds that are NaN, or in the wrong order")
        if self.offset is not None:
            _require_pair(self.low, self.offset, kinds="iuf")
            if self.is_image or not np.isfinite(self.offset).all():
                raise ValueError("one of its spaces has an offset that does not fit it")
        if self.scale is not None:
            _require_pair(self.low, self.scale, kinds="biuf")
        return self.size

    def store(self, value: Any, name: str) -> np.ndarray:
        if self.stored_dtype is np.uint8 and (value := np.asarray(value)).dtype != np.uint8:
            whole = (value >= 0) & (value <= 255) & (value % 1 == 0)
            if not whole.all():
                raise SpaceError(
                    f"{name} is not all whole numbers from 0 to 255", f"Expected {self}. {MATCH}"
                )
        if self.offset is not None:
            value = self._without_offset(np.asarray(value))
        array: np.ndarray = np.array(value, dtype=self.stored_dtype)
        if self.stored_dtype is np.float32 and not all_finite(array):
            index = np.argwhere(~np.isfinite(array))[0]
            what = "NaN" if np.isnan(array[tuple(index)]) else "infinite"
            where = index.tolist() if array.ndim else ""
            raise NotFinite(f"{name}{where} is {what}", "Every value must be a finite float32.")
        return array

    def convert(self, given: Array) -> Array:
        xp = namespace(given)
        if self.offset is not None:
            given = self._without_offset(given)
        return xp.astype(given, xp.uint8 if self.stored_dtype is np.uint8 else xp.float32)

    def _without_offset(self, given: Array) -> Array:
        xp = namespace(given)
        if given.dtype == xp.uint64:  # With a signed offset it would become a float.
            given = xp.astype(given, xp.int64)
        return given - xp.asarray(self.offset)

    def restore(self, stored: Array) -> Array:
        if self.offset is None:
            return stored.astype(self.low.dtype)
        offset = namespace(stored).asarray(self.offset)
        return (stored.astype(offset.dtype) + offset).astype(self.low.dtype)

    def unrounded(self, member: np.ndarray, given: Any) -> np.ndarray:
        numbers = np.asarray(given)
        return numbers.astype(np.result_type(numbers, member) if numbers.dtype != object else float)

    def encode(self, stored: Array, statistics: Statistics | None) -> Array:
        """Images leave as `[B, H, W, frames × C]`, and other numbers in the shape they came in."""
        if not self.is_image:
            return standardise(stored, statistics)
        xp = namespace(stored)
        images = xp.astype(channels_last(self, stored), xp.float32)
        if statistics is None:
            images = images * (1 / float(self.high.max()))
        images = standardise(images, statistics)
        if images.ndim == 4:
            return images
        _, frames, height, width, channels = images.shape
        return xp.reshape(xp.moveaxis(images, 1, 3), (-1, height, width, frames * channels))

    def decode(self, sample: Array) -> Array:
        """`[B, size]` numbers, where -1 and 1 mean the bounds, as `[B, *shape]` members."""
        xp = namespace(sample)
        centre, radius, low, high = self.scaling if xp is np else map(xp.asarray, self.scaling)
        action = clip(centre + radius * sample, low, high)
        if self.low.dtype.kind != "f":
            action = xp.round(action)
        if len(self.shape) != 1:
            action = xp.reshape(action, (-1, *self.shape))
        return action.astype(self.low.dtype, copy=False) if xp is np else action

    @cached_property
    def scaling(self) -> tuple[np.ndarray, ...]:
        """The flat centre, radius, least and most of the actions that `decode` gives."""
        low, high, bounded = (x.reshape(-1) for x in (self.low, self.high, self.bounded))
        low, high, whole = low.astype(float), high.astype(float), self.low.dtype.kind != "f"
        if whole:  # Beyond this, a float can round to an integer outside the space.
            low, high = np.maximum(low, -(2.0**53)), np.minimum(high, 2.0**53)
        start, end = np.where(bounded, low, 0), np.where(bounded, high, 0)
        centre = np.where(bounded, (start + end) / 2, np.clip(0, low, high))
        scale = 1 if self.scale is None else self.scale.reshape(-1)
        radius = np.where(bounded, (end - start + whole) / 2, scale)
        dtype = np.result_type(self.low.dtype, np.float32)
        return tuple(x.astype(dtype) for x in (centre, radius, low, high))

    def __str__(self) -> str:
        return f"Box({self.low.min():g} to {self.high.max():g}, {self.shape}, {self.low.dtype})"


@dataclass(frozen=True, eq=False)
class Choice(Leaf):
    """Whole numbers, each one of `counts` values from `start` up. `start` carries the dtype.

    This is `Discrete` (no axes), `MultiDiscrete` and `MultiBinary`.
    """

    kind = "choice"

    counts: np.ndarray
    start: np.ndarray

    stored_dtype = np.int32

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return self.counts.shape

    @cached_property
    def size(self) -> int:
        """The number of options, over all entries."""
        return int(self.counts.sum())

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.start.dtype

    @cached_property
    def widest(self) -> int:
        return int(self.counts.max())

    @cached_property
    def offered(self) -> np.ndarray:
        """`[entries, widest]`: true where an entry has that option, false where it is padding."""
        return np.arange(self.widest) < self.counts.reshape(-1, 1)

    @cached_property
    def is_skewed(self) -> bool:
        """Whether to pad every entry to the widest would be mostly waste, and a lot of it."""
        return self.counts.size * self.widest > max(4 * self.size, 1024)

    @cached_property
    def option_places(self) -> tuple[np.ndarray, np.ndarray]:
        """For each of the `size` options, its entry and its index in that entry."""
        counts = self.counts.ravel()
        entries = np.repeat(np.arange(len(counts)), counts)
        return entries, np.arange(self.size) - (np.cumsum(counts) - counts)[entries]

    def one_hot(self, indices: Array) -> Array:
        """`[..., entries]` indices as `[..., size]` rows, with a 1 for each entry's option."""
        xp = namespace(indices)
        entries, options = map(xp.asarray, self.option_places)
        return xp.astype(xp.take(indices, entries, axis=-1) == options, xp.float32)

    def validated_width(self) -> int:
        _require_pair(self.counts, self.start, kinds="biu")
        require_range("number of options", self.counts.min().item(), INPUT_LIMIT)
        return self.counts.size * self.widest

    def store(self, value: Any, name: str) -> np.ndarray:
        """The checked distance of `value` from `start`, as experience holds it."""
        index = np.asarray(value) - self.start.astype(np.int64)
        if not ((index >= 0) & (index < self.counts) & (index % 1 == 0)).all():
            raise SpaceError(f"{name} is {value}", f"Expected a member of {self}. {MATCH}")
        return np.asarray(index, dtype=np.int32)

    def convert(self, given: Array) -> Array:
        xp = namespace(given)
        return xp.astype(given, xp.int32) - self.start.astype(np.int32)

    def restore(self, stored: Array) -> Array:
        return (stored + self.start).astype(self.start.dtype, copy=False)

    def member(self, batch: Array, index: int) -> Any:
        return np.array(batch[index]) if self.shape else batch[index]

    def encode(self, stored: Array, statistics: Statistics | None) -> Array:
        """One-hot rows on a new last axis."""
        xp = namespace(stored)
        return xp.astype(stored[..., None] == xp.arange(self.widest), xp.float32)

    def decode(self, sample: Array) -> Array:
        """`[B]` or `[B, entries]` indices as `[B, *shape]` members."""
        xp = namespace(sample)
        if len(self.shape) > 1:
            sample = xp.reshape(sample, (-1, *self.shape))
        return self.restore(sample) if xp is np else sample + self.start

    def by_entry(self, options: Array) -> Array:
        """`[B, size]` as `[B, entries, widest]`, with arbitrary padding; `Discrete` stays flat."""
        if not self.shape:
            return options
        xp = namespace(options)
        if self.size < self.offered.size:
            options = xp.take(options, xp.asarray(np.cumsum(self.offered) - 1), axis=1)
        return xp.reshape(options, (-1, *self.offered.shape))

    def __str__(self) -> str:
        start = f", start={self.start.tolist()}" if self.start.any() else ""
        return f"{'Multi' if self.shape else ''}Discrete({self.counts.tolist()}{start})"


def _require_pair(first: np.ndarray, second: np.ndarray, kinds: str) -> None:
    if first.shape != second.shape or {first.dtype.kind, second.dtype.kind} - set(kinds):
        raise ValueError("one of its spaces is not a space")


def all_finite(array: np.ndarray) -> bool:
    # Searching the bytes costs a quarter of `.all()` on one small observation.
    return b"\0" not in np.isfinite(array).tobytes()


def standardise(numbers: Array, statistics: Statistics | None) -> Array:
    if statistics is None or "scale" not in statistics:
        return numbers
    return clip((numbers - statistics["mean"]) * statistics["scale"], -LIMIT, LIMIT)


def channels_last(leaf: Leaf, images: Array) -> Array:
    """`[..., *shape]` images as `[..., H, W, C]`. The shorter outer axis holds the channels."""
    if len(leaf.shape) == 2:
        return images[..., None]
    xp = namespace(images)
    images = xp.moveaxis(images, -3, -1) if leaf.shape[-3] < leaf.shape[-1] else images
    for _ in leaf.shape[:-3]:  # Each frame of a stack brings its own channels.
        images = xp.moveaxis(images, -4, -2)
        _, *inner, frames, channels = images.shape
        images = xp.reshape(images, (-1, *inner, frames * channels))
    return images
