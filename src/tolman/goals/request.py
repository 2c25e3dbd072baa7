"""What a sampler is asked for: the goal space as one flat row, and the inputs of one draw."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from types import ModuleType
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from tolman.runtime.arrays import Array, namespace
from tolman.runtime.distributions import Randomness
from tolman.runtime.errors import TolmanError
from tolman.runtime.spaces import Box

Numbers = float | tuple[float, ...]
"""One number for every coordinate of a goal, or one for each."""


class ArraySpace(Protocol):
    """The space of one array, such as Gymnasium's `Box` or `MultiDiscrete`."""

    @property
    def shape(self) -> tuple[int, ...] | None: ...

    @property
    def dtype(self) -> np.dtype[Any] | None: ...


class GoalSpace(NamedTuple):
    """The bounds of each coordinate of a goal."""

    low: np.ndarray
    high: np.ndarray
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, space: ArraySpace) -> "GoalSpace":
        if getattr(space, "shape", None) is None or getattr(space, "dtype", None) is None:
            raise TolmanError(
                f"{space!r:.60} is not a goal space. Give the space of a single array, such as a "
                "Box."
            )
        shape = space.shape or ()
        low, high = (np.broadcast_to(x, shape).astype(float).ravel() for x in _bounds(space))
        return cls(low, high, np.dtype(space.dtype))

    @property
    def size(self) -> int:
        return len(self.low)

    @property
    def is_whole(self) -> bool:
        return self.dtype.kind != "f"

    def part(self, coordinates: slice | Sequence[int]) -> "GoalSpace":
        chosen = coordinates if isinstance(coordinates, slice) else list(coordinates)
        return self._replace(low=self.low[chosen], high=self.high[chosen])

    def row(self, name: str, numbers: Numbers) -> np.ndarray:
        """`numbers` as one goal, which must be a member."""
        if isinstance(numbers, tuple) and len(numbers) != self.size:
            raise TolmanError(
                f"{name} has {len(numbers)} numbers, and the goal has {self.size} coordinates. "
                "Give one number for each, or a single one for all."
            )
        row = np.broadcast_to(np.asarray(numbers, float), self.size)
        if self.is_whole and (row % 1).any():
            raise TolmanError(
                f"{name} is {numbers}, and goals are {self.dtype}. Give whole numbers."
            )
        slack = 0 if self.is_whole else 1e-6 * np.abs(row)  # A float32 bound is rounded.
        if (is_outside := (row + slack < self.low) | (row - slack > self.high)).any():
            i = is_outside.argmax()
            raise TolmanError(
                f"{name} is {row[i]:g} in coordinate {i}, outside the goal space. "
                f"Keep it from {self.low[i]:g} to {self.high[i]:g}."
            )
        return row

    def within(self, low: Numbers | None, high: Numbers | None) -> "GoalSpace":
        """The bounded range from `low` to `high`, each by default this space's own."""
        start = self.low if low is None else self.row("low", low)
        end = self.high if high is None else self.row("high", high)
        if not (is_bounded := Box(start, end).bounded).all():
            i = is_bounded.argmin()
            raise TolmanError(f"The goal's coordinate {i} has no bounds. Give low and high.")
        if (start > end).any():
            i = (start > end).argmax()
            raise TolmanError(
                f"low is {start[i]:g} and high is {end[i]:g} in coordinate {i}. Swap them."
            )
        return self._replace(low=start, high=end)


@dataclass(frozen=True, eq=False)
class GoalRequest:
    """What `Sampler.draw` is given. Inside compiled code, its arrays are JAX's."""

    rng: Randomness
    """It has `random(size=)` and `standard_normal(size=)`."""
    space: GoalSpace
    """It has the number of coordinates, `size`, and their bounds, `low` and `high`."""
    batch: int
    """How many goals to draw."""
    states: Array | None = None
    """The `[batch, D]` states in which the goals are set."""
    next_states: Array | None = None
    """The states one step later. They equal `states` where that step is still to come."""
    count: Array = 0
    """The number of the first of these goals. Consecutive goals have consecutive numbers."""
    visited: Array | None = None
    """`[batch, D]` random states from earlier in training, once there are any."""
    achieved: np.ndarray | None = None
    """For each coordinate of the goal, the coordinate of the state that it is compared with, if
    any.
    """
    offsets: bool = False
    """Whether every goal is read as an offset from `states`, as HIRO's subgoals are."""

    @cached_property
    def xp(self) -> ModuleType:
        """The array library to compute with: `numpy` or `jax.numpy`."""
        return namespace(self.rng.random(size=(0,)), self.states, self.next_states, self.count)

    def uniform(self, space: GoalSpace | None = None) -> Array:
        """`[batch, size]` goals anywhere in the space. Whole numbers reach both bounds."""
        space = self.space.within(None, None) if space is None else space
        shares = self.rng.random(size=(self.batch, space.size))
        steps = shares * (space.high - space.low + space.is_whole)
        steps = self.xp.floor(steps) if space.is_whole else steps
        return self.xp.minimum(space.low + steps, space.high)  # Rounding may overshoot.

    def fill(self, row: Array) -> Array:
        """A batch in which every goal is `row`."""
        return self.xp.broadcast_to(self.xp.asarray(row), (self.batch, len(row)))

    def positions(self, states: Array) -> Array:
        """The coordinates of `states` that the goal is compared with; by default the first ones."""
        return states[:, : self.space.size] if self.achieved is None else states[:, self.achieved]

    def cast(self, goal: Array) -> Array:
        """`goal` in the space's dtype; under JAX, in `float32` or `int32`."""
        compiled = np.int32 if self.space.is_whole else np.float32
        return self.xp.astype(goal, self.space.dtype if self.xp is np else compiled)

    def part(self, stretch: slice) -> Self:
        """The request for some of the goal's coordinates."""
        achieved = None if self.achieved is None else self.achieved[stretch]
        return replace(self, space=self.space.part(stretch), achieved=achieved)


def require_inside(name: str, indices: Sequence[int], size: int, of: str) -> None:
    if outside := [index for index in indices if index >= size]:
        raise TolmanError(
            f"{name} has {outside[0]}, outside the {size} coordinates of {of}. "
            f"Give indices from 0 to {size - 1}."
        )


def _bounds(space: Any) -> tuple[Array, Array]:
    if hasattr(space, "low"):
        return space.low, space.high
    if hasattr(space, "start"):  # Choice, MultiDiscrete or Discrete.
        counts = next(getattr(space, x) for x in ("counts", "nvec", "n") if hasattr(space, x))
        return space.start, space.start + counts - 1
    return (0, 1) if hasattr(space, "n") else (-np.inf, np.inf)  # MultiBinary has only `n`.
