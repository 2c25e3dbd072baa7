"""The action that picks one row of a set."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tolman.runtime.arrays import Array, namespace
from tolman.runtime.spaces.leaves import Choice


@dataclass(frozen=True, eq=False)
class RowChoice(Choice):
    """The leaf that a user's `Pick` becomes. Its options are the rows of the set at `path`.

    It may also have ordinary options, such as waiting, `before` and `after` those.
    """

    kind = "pick"

    path: str = ""
    before: int = 0
    after: int = 0

    @property
    def most(self) -> int:
        return self.size - self.before - self.after

    def with_room(self, most: int) -> Self:
        return replace(self, counts=np.array(self.before + most + self.after))

    def allowed(self, mask: Array, present: Array) -> Array:
        """`mask` without the absent rows. If that is all there is, option 0 stands for nothing."""
        xp, end = namespace(mask, present), self.before + self.most
        rows = mask[..., self.before : end] & present
        if self.before or self.after:
            return xp.concat([mask[..., : self.before], rows, mask[..., end:]], axis=-1)
        return xp.where(xp.any(present, axis=-1, keepdims=True), rows, xp.arange(end) == 0)

    def __str__(self) -> str:
        rows = f"one of {self.most} rows of Observation{self.path}"
        if self.size == self.most:
            return f"Pick({rows})"
        return f"Pick({rows}, {self.before} options before and {self.after} after)"
