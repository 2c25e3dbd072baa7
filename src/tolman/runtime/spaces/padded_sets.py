"""A set that its environment gives as an array of fixed size, in which some rows are padding."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tolman.runtime.arrays import Array, namespace
from tolman.runtime.errors import SpaceError
from tolman.runtime.spaces.leaves import Choice, Leaf
from tolman.runtime.spaces.sets import Set, in_one_axis


@dataclass(frozen=True, eq=False)
class PaddedSet(Set):
    """A `Box` of `most` rows, which the user has declared to be a set. Its `row` is a `Box` too."""

    kind = "padded_set"

    padding: float | None = None
    """A row whose numbers all equal this is absent."""
    present: int | str | None = None
    """In place of that, the column that is 0 in absent rows, or the key that says which are."""

    # A member is one array, as a `Box`'s is.
    read, batch_shape = Leaf.read, Leaf.batch_shape

    @property
    def marker(self) -> str | None:
        return self.present if isinstance(self.present, str) else None

    @cached_property
    def given_shape(self) -> tuple[int, ...]:
        return self.most, *self.row.shape

    def room_for(self, value: Any, batch: tuple[int, ...]) -> int:
        return max(1, np.shape(value)[len(batch)])

    def store(self, value: Any, name: str) -> np.ndarray:
        self.row.store(value, name)  # This checks the numbers.
        return self.convert(np.asarray(value))

    def convert(self, given: Array) -> Array:
        xp = namespace(given)
        numbers = in_one_axis(self.row, xp.astype(given, xp.float32))
        if isinstance(self.present, int):
            present = numbers[..., self.present : self.present + 1] != 0
        elif self.padding is None:
            present = xp.ones_like(numbers[..., :1])
        else:
            present = xp.any(numbers != self.padding, axis=-1, keepdims=True)
        if self.row.offset is not None:
            numbers = in_one_axis(self.row, self.row.convert(given))
        return xp.concat([xp.astype(present, xp.float32), numbers], axis=-1)

    def marked(self, stored: Array, marker: Leaf, marks: Array) -> Array:
        """`stored`, with the rows that the `marker` key flags or counts as the present ones."""
        xp = namespace(stored, marks)
        if isinstance(marker, Set):
            if xp is np and marks.shape[-2] != self.most:
                raise SpaceError(
                    f"Observation[{self.marker!r}] has {marks.shape[-2]} flags",
                    f"Expected one for each of the {self.most} rows.",
                )
            present = marks[..., 1:] != 0
        else:
            count = xp.astype(in_one_axis(marker, marks), xp.float32)[..., None]
            count = count + (marker.start.item() if isinstance(marker, Choice) else 0)
            present = xp.cumulative_sum(stored[..., :1], axis=-2) <= count
        return xp.concat([xp.astype(present, xp.float32), stored[..., 1:]], axis=-1)

    def restore(self, stored: Array) -> Array:
        return self.rows_of(stored)

    def rows_of(self, stored: np.ndarray) -> np.ndarray:
        rows = super().rows_of(stored)
        if self.row.offset is not None:  # Padding is far from the offset, so it was rounded.
            rows[stored[..., 0] == 0] = self.padding or 0
        return rows

    def unrounded(self, restored: Array, given: Any) -> Array:
        return self.row.unrounded(restored, given)

    def __str__(self) -> str:
        return f"Set({self.most} padded rows of {self.row_name})"
