"""Spaces as nests of two kinds of leaf, and the check on everything that claims to fit one."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tolman.runtime.arrays import Array, as_array, clip, namespace
from tolman.runtime.errors import SpaceError
from tolman.runtime.trees import Tree, leaves, tree_map

_MATCH = "Make the value and its space agree."


@dataclass(frozen=True, eq=False)
class Box:
    """Numbers between `low` and `high`, which carry the space's shape and dtype."""

    low: np.ndarray
    high: np.ndarray
    is_flat: bool = False
    """Whether it is read as plain numbers even if it looks like an image."""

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
        """Bytes in two or three axes, or floats in three with an image's bounds and size.

        Any axes before the last three are a stack of such images.
        """
        if self.is_flat:
            return False
        frame = sorted(self.shape[-3:])
        if self.low.dtype == np.uint8 and len(frame) > 1:
            return frame[-2] >= 3 and bool((self.high == 255).all())
        scaled = (self.low == 0).all() and np.isin(self.high, (1, 255)).all()
        return len(frame) == 3 and frame[1] >= 16 and bool(scaled)

    @cached_property
    def bounded(self) -> np.ndarray:
        """Where both bounds are real ones, rather than infinity or the dtype's largest value."""
        limit = 1e30 if self.low.dtype.kind == "f" else 2**31 - 1
        return np.maximum(abs(self.low.astype(float)), abs(self.high.astype(float))) < limit

    @cached_property
    def stored_dtype(self) -> type:
        return np.uint8 if self.is_image and self.low.dtype == np.uint8 else np.float32

    def store(self, value: Any, name: str) -> np.ndarray:
        """A checked copy of `value`, as experience holds it."""
        if self.stored_dtype is np.uint8 and (value := np.asarray(value)).dtype != np.uint8:
            whole = (value >= 0) & (value <= 255) & (value % 1 == 0)
            if not whole.all():
                raise SpaceError(
                    f"{name} is not all whole numbers to 255", f"Expected {self}. {_MATCH}"
                )
        array: np.ndarray = np.array(value, dtype=self.stored_dtype)
        if self.stored_dtype is np.float32 and not all_finite(array):
            index = np.argwhere(~np.isfinite(array))[0]
            what = "NaN" if np.isnan(array[tuple(index)]) else "infinite"
            where = index.tolist() if array.ndim else ""
            raise SpaceError(f"{name}{where} is {what}", "Every value must be a finite float32.")
        return array

    def restore(self, stored: Array) -> Array:
        return stored.astype(self.low.dtype)

    def decode(self, sample: Array) -> Array:
        """`[B, size]` numbers, where -1 and 1 mean the bounds, as `[B, *shape]` members."""
        xp = namespace(sample)
        centre, radius, low, high = self._scaling if xp is np else map(xp.asarray, self._scaling)
        action = clip(centre + radius * sample, low, high)
        if self.low.dtype.kind != "f":
            action = xp.round(action)
        if len(self.shape) != 1:
            action = xp.reshape(action, (-1, *self.shape))
        return action.astype(self.low.dtype, copy=False) if xp is np else action

    @cached_property
    def _scaling(self) -> tuple[np.ndarray, ...]:
        low, high, bounded = (x.reshape(-1) for x in (self.low, self.high, self.bounded))
        low, high, whole = low.astype(float), high.astype(float), self.low.dtype.kind != "f"
        if whole:  # Beyond this, a float can round to an integer outside the space.
            low, high = np.maximum(low, -(2.0**53)), np.minimum(high, 2.0**53)
        start, end = np.where(bounded, low, 0), np.where(bounded, high, 0)
        centre = np.where(bounded, (start + end) / 2, np.clip(0, low, high))
        radius = np.where(bounded, (end - start + whole) / 2, 1)
        dtype = np.result_type(self.low.dtype, np.float32)
        return tuple(x.astype(dtype) for x in (centre, radius, low, high))

    def __str__(self) -> str:
        return f"Box({self.low.min():g} to {self.high.max():g}, {self.shape}, {self.low.dtype})"


@dataclass(frozen=True, eq=False)
class Choice:
    """Whole numbers, each one of `counts` values from `start` up. `start` carries the dtype.

    This is `Discrete` (no axes), `MultiDiscrete` and `MultiBinary`.
    """

    counts: np.ndarray
    start: np.ndarray

    stored_dtype = np.int32
    is_image = False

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

    def store(self, value: Any, name: str) -> np.ndarray:
        """The checked distance of `value` from `start`, as experience holds it."""
        index = np.asarray(value) - self.start.astype(np.int64)
        if not ((index >= 0) & (index < self.counts) & (index % 1 == 0)).all():
            raise SpaceError(f"{name} is {value}", f"Expected a member of {self}. {_MATCH}")
        return np.asarray(index, dtype=np.int32)

    def restore(self, stored: Array) -> Array:
        return (stored + self.start).astype(self.start.dtype, copy=False)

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


@dataclass(frozen=True, eq=False)
class Spaces:
    """What an environment gives and takes. An agent's `init` receives it."""

    observation: Tree
    """It nests as the Gymnasium space does. Each leaf has a `shape`, a `dtype` and a `size`. A
    continuous leaf also has `low` and `high`, and a discrete one has `counts` and `start`."""
    action: Tree
    """In the same form."""
    masked: bool = False
    """Whether some actions may be forbidden. Masks are then `[..., options]` booleans."""
    goals: Any = None
    """In training on goals, the environment's `tolman.core.protocols.GoalTask`. Never stored."""

    @cached_property
    def choices(self) -> list[Choice]:
        """The discrete leaves of the action, in the order that a mask lists their options."""
        return [leaf for leaf in leaves(self.action) if isinstance(leaf, Choice)]

    @cached_property
    def options(self) -> int:
        """The number of options over all the discrete parts of the action."""
        return sum(leaf.size for leaf in self.choices)

    @cached_property
    def action_size(self) -> int:
        """`options`, plus the number of continuous numbers in the action."""
        return sum(leaf.size for leaf in leaves(self.action))

    @cached_property
    def mask_in_observation(self) -> bool:
        return isinstance(self.observation, dict) and "action_mask" in self.observation


def all_finite(array: np.ndarray) -> bool:
    # Searching the bytes costs a quarter of `.all()` on one small observation.
    return b"\0" not in np.isfinite(array).tobytes()


def read(space: Tree, value: Any, batch: tuple[int, ...] = (), name: str = "Observation") -> Tree:
    """A checked copy of `value` in the form that experience holds, with leading axes `batch`."""
    if isinstance(space, (dict, tuple)):
        return _read_nest(space, value, batch, name)
    try:
        shape = value.shape if type(value) is np.ndarray else np.shape(value)
        if shape == batch + space.shape:
            return space.store(value if type(value) is np.ndarray else as_array(value), name)
    except SpaceError:
        raise
    except (TypeError, ValueError, OverflowError):
        raise SpaceError(f"{name} is {value!r:.60}", f"Expected {space}. {_MATCH}") from None
    came = f"has shape {shape}" if shape or np.isscalar(value) else f"is {value!r:.60}"
    raise SpaceError(f"{name} {came}", f"Expected shape {batch + space.shape}. {_MATCH}")


def _read_nest(space: Tree, value: Any, batch: tuple[int, ...], name: str) -> Tree:
    if isinstance(space, tuple):
        if not hasattr(value, "__len__") or isinstance(value, dict) or len(value) != len(space):
            raise SpaceError(
                f"{name} is {value!r:.60}", f"Expected a tuple of {len(space)}. {_MATCH}"
            )
        return tuple(read(part, value[i], batch, f"{name}[{i}]") for i, part in enumerate(space))
    if not hasattr(value, "keys"):
        problem = f"{name} is {value!r:.60}"
    elif missing := [key for key in space if key not in value]:
        problem = f"{name} has the keys {list(value)} but no {missing[0]!r}"
    else:
        return {key: read(x, value[key], batch, f"{name}[{key!r}]") for key, x in space.items()}
    raise SpaceError(problem, f"Expected a dictionary with the keys {list(space)}. {_MATCH}")


def member(space: Tree, batch: Tree, index: int) -> Tree:
    """One of a batch of members, as its own copy, in the form that Gymnasium samples it."""
    if isinstance(space, (dict, tuple)):
        return tree_map(lambda leaf, values: member(leaf, values, index), space, batch)
    return np.array(batch[index]) if space.shape or isinstance(space, Box) else batch[index]
