"""Sets of rows in an observation, and the action that picks one row.

Experience holds a set as one table of `most` rows, so nothing that stores or moves observations
needs to know about sets. Its first column is 1 where a row is present. Then come the row's numbers,
and then the indices of its choices.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from tolman.runtime.arrays import Array, namespace
from tolman.runtime.errors import SpaceError
from tolman.runtime.spaces.leaves import MATCH, Box, Choice, Leaf, Statistics, standardise
from tolman.runtime.spaces.nests import convert, member, read
from tolman.runtime.trees import Tree, leaves, named_leaves, stack, tree_map, unflatten

ROW_LIMIT = 4096
"""The most rows that a set may be declared to have. Attention costs the square of this."""


@dataclass(frozen=True, eq=False)
class Set(Leaf):
    """Gymnasium's `Sequence`: up to `most` members of the space `row`, in any order."""

    kind = "set"
    stored_dtype = np.float32

    row: Tree
    most: int
    is_stacked: bool = True
    """Whether a member is arrays with a leading axis of rows, rather than a tuple of rows."""
    is_seen: bool = True
    """Whether the network reads it. A mask with an entry for each row is only carried along."""

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return self.most, max(columns.stop for _, columns in self._columns)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.stored_dtype)

    @cached_property
    def numbers_in_row(self) -> int:
        return sum(leaf.size for leaf in leaves(self.row) if isinstance(leaf, Box))

    def read(self, value: Any, batch: tuple[int, ...], name: str) -> np.ndarray:
        if not batch:
            return self.store(value, name)
        if _length(value) != batch[0] or hasattr(value, "keys"):
            expected = f"Expected a sequence of {batch[0]} sets. {MATCH}"
            raise SpaceError(f"{name} is {value!r:.60}", expected)
        tables = [self.read(x, batch[1:], f"{name}[{i}]") for i, x in enumerate(value)]
        return np.array(tables, np.float32).reshape(*batch, *self.shape)

    def batch_shape(self, value: Any) -> tuple[int, ...]:
        is_batch = not hasattr(value, "keys") and not self._is_member(value)
        return (len(value),) if is_batch and self._is_member(value[0]) else ()

    def room_for(self, value: Any, batch: tuple[int, ...]) -> int:
        """The `most` that holds `value`."""
        return max([self.most, *map(self._count, value if batch else [value])])

    def store(self, value: Any, name: str) -> np.ndarray:
        if (count := self._count(value)) > self.most:
            raise SpaceError(
                f"{name} has {count} rows",
                f"The limit is {self.most}. Raise it with most=, in the tolman.envs.Pick that "
                "chooses from this set, or else in tolman.envs.as_set.",
            )
        table = np.zeros(self.shape, np.float32)
        if count or not self._is_empty(value):
            rows = self._read_rows(value, count, name)
            table[:count] = self._table(rows, np.ones(count, bool))
        return table

    def convert(self, given: tuple[Tree, Array]) -> Array:
        """`given` is the stacked rows, padding included, and the booleans that say which count."""
        return self._table(convert(self.row, given[0]), given[1])

    def restore(self, stored: Array) -> Any:
        """A batch of sets is an array of objects, because their lengths differ."""
        if stored.ndim == 2:
            count = int(stored[:, 0].sum())
            rows = self.rows_of(stored[:count])
            return (
                rows if self.is_stacked else tuple(member(self.row, rows, i) for i in range(count))
            )
        members = np.empty(stored.shape[:-2], object)
        for index in np.ndindex(members.shape):
            members[index] = self.restore(stored[index])
        return members

    def rows_of(self, stored: np.ndarray) -> Tree:
        """Every row of a table, padding included, stacked and in its own dtypes."""
        parts = [stored[..., at].reshape(*stored.shape[:-1], *x.shape) for x, at in self._columns]
        return tree_map(
            lambda leaf, x: leaf.restore(x.astype(leaf.stored_dtype)),
            self.row, unflatten(self.row, parts),
        )  # fmt: skip

    def member(self, batch: Array, index: int) -> Any:
        return tree_map(lambda x: x.copy(), batch[index])

    def encode(self, stored: Array, statistics: Statistics | None) -> Array:
        """`[..., rows, 1 + inputs]`, where the first column is presence and padding is all 0."""
        xp, end = namespace(stored), 1 + self.numbers_in_row
        parts = [stored[..., :1], standardise(stored[..., 1:end], statistics)]
        for leaf, columns in self._columns:
            if isinstance(leaf, Choice):
                parts.append(leaf.one_hot(xp.astype(stored[..., columns], xp.int32)))
        return xp.concat(parts, axis=-1) * parts[0]

    def numbers(self, stored: Array, valid: Array) -> tuple[Array, Array]:
        """All rows share their statistics, and padding does not count."""
        rows = stored[..., 1 : 1 + self.numbers_in_row].reshape(-1, self.numbers_in_row)
        return rows, ((stored[..., 0] > 0) & namespace(valid).asarray(valid)[..., None]).ravel()

    def statistics_of_row(self, statistics: Statistics | None) -> list[Statistics | None]:
        """The share of each leaf of `row`."""

        def share(leaf: Box | Choice, at: slice) -> Statistics | None:
            if statistics is None or isinstance(leaf, Choice):
                return None
            own = slice(at.start - 1, at.stop - 1)
            return {name: x[own].reshape(leaf.shape) for name, x in statistics.items() if x.ndim}

        return [share(*pair) for pair in self._columns]

    def place_name(self, place: tuple[int, ...]) -> str:
        names = [
            f"[:]{path}{leaf.place_name(index)}"
            for path, leaf in named_leaves(self.row)
            if isinstance(leaf, Box)
            for index in np.ndindex(leaf.shape)
        ]
        return names[place[0]]

    def __str__(self) -> str:
        return f"Set(at most {self.most} rows of {self.row_name})"

    @property
    def row_name(self) -> str:
        return ", ".join(f"{path} {leaf}".strip() for path, leaf in named_leaves(self.row))

    @cached_property
    def _columns(self) -> list[tuple[Box | Choice, slice]]:
        """Each leaf of a row, and where it is in the table."""
        found, ends = [], {Box.kind: 1, Choice.kind: 1 + self.numbers_in_row}
        for leaf in leaves(self.row):
            start = ends[leaf.kind]
            ends[leaf.kind] += math.prod(leaf.shape)
            found.append((leaf, slice(start, ends[leaf.kind])))
        return found

    def _table(self, rows: Tree, present: Array) -> Array:
        pairs = zip(self._columns, leaves(rows, like=self.row), strict=True)
        ordered = sorted(pairs, key=lambda pair: pair[0][1].start)
        parts = [present[..., None], *(_in_one_axis(leaf, x) for (leaf, _), x in ordered)]
        xp = namespace(*parts)
        return xp.concat([xp.astype(x, xp.float32) for x in parts], axis=-1)

    def _comes_stacked(self, value: Any) -> bool:
        """Only for rows that are tuples do the two forms look alike. Otherwise either is taken."""
        if isinstance(self.row, dict):
            return hasattr(value, "keys")
        return self.is_stacked or not isinstance(self.row, tuple)

    def _count(self, value: Any) -> int:
        """The number of rows, or 0 if `value` is no set."""
        space = self.row if self._comes_stacked(value) else None
        try:
            while isinstance(space, (dict, tuple)):
                first = next(iter(space)) if isinstance(space, dict) else 0
                space, value = space[first], value[first]
        except (LookupError, TypeError):
            return 0
        return _length(value) or 0

    def _is_empty(self, value: Any) -> bool:
        """An empty list or array has no shape or dtype worth checking."""
        if not self._comes_stacked(value) or _length(value) == 0:
            return _length(value) == 0
        try:
            return all(_length(x) == 0 for x in leaves(value, like=self.row))
        except (LookupError, TypeError, ValueError):
            return False

    def _read_rows(self, value: Any, count: int, name: str) -> Tree:
        if _length(value) is None or isinstance(value, (str, set)):
            raise SpaceError(f"{name} is {value!r:.60}", f"Expected a {self}. {MATCH}")
        if self._comes_stacked(value):
            return read(self.row, value, (count,), name)
        return stack([read(self.row, x, (), f"{name}[{i}]") for i, x in enumerate(value)])

    def _is_member(self, value: Any) -> bool:
        try:
            return (
                self._is_empty(value) or self._read_rows(value, self._count(value), "") is not None
            )
        except SpaceError:
            return False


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
        return self.convert(self.row.store(value, name))

    def convert(self, given: Array) -> Array:
        xp = namespace(given)
        numbers = _in_one_axis(self.row, self.row.convert(given))
        if isinstance(self.present, int):
            present = numbers[..., self.present : self.present + 1] != 0
        elif self.padding is None:
            present = xp.ones_like(numbers[..., :1])
        else:
            present = xp.any(numbers != self.padding, axis=-1, keepdims=True)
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
            count = xp.astype(_in_one_axis(marker, marks), xp.float32)[..., None]
            count = count + (marker.start.item() if isinstance(marker, Choice) else 0)
            present = xp.cumulative_sum(stored[..., :1], axis=-2) <= count
        return xp.concat([xp.astype(present, xp.float32), stored[..., 1:]], axis=-1)

    def restore(self, stored: Array) -> Array:
        return self.rows_of(stored)

    def __str__(self) -> str:
        return f"Set({self.most} padded rows of {self.row_name})"


@dataclass(frozen=True, eq=False)
class Pick(Choice):
    """A `Discrete` whose options are the rows of the set at `path`.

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
        others = f", {self.before} options before and {self.after} after" * (self.size > self.most)
        return f"Pick(one of {self.most} rows of Observation{self.path}{others})"


def _in_one_axis(leaf: Leaf, values: Array) -> Array:
    """`[..., *shape]` as `[..., size]`. ONNX cannot reshape while two leading sizes are unknown."""
    for length in reversed(leaf.shape[:-1]):
        values = namespace(values).concat([values[..., i, :] for i in range(length)], axis=-1)
    return values if leaf.shape else values[..., None]


def _length(value: Any) -> int | None:
    try:
        return len(value)
    except TypeError:
        return None
