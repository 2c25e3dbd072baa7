"""Features that are plain numbers, and are the model's inputs as they are.

The prior suits numbers of about unit size. It follows the mean and the spread of any other number.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from tolman.bandit.checks import Context, read_numbers
from tolman.bandit.contexts import read_fields
from tolman.bandit.online.moments import Spreads
from tolman.runtime.trees import Tree
from tolman.tables.columns import LARGEST

_LARGEST_USUAL_SIZE, _LEAST_USUAL_SPREAD = 8, 2**-7


class VectorEncoder:
    """It has the methods of `AdaptiveEncoder`. Without `moments`, its prior never moves."""

    adapts = False

    def __init__(self, names: Sequence[str], moments: Spreads | None = None) -> None:
        self._moments, self.moves_prior = moments, moments is not None
        self.names, self.width = tuple(names), len(names)
        self.numeric = dict.fromkeys(self.names, True)
        self._shape = (self.width,)

    def read(self, context: Context, label: str = "context") -> np.ndarray:
        if type(context) is np.ndarray:
            plain = context.dtype == np.float64 and context.shape == self._shape
            if plain and context.dot(context) < LARGEST:
                return context
        elif isinstance(context, Mapping):
            values = read_fields(context, self.names, (), label)
            for name, value in zip(self.names, values, strict=True):
                if not (isinstance(value, (int, float)) and abs(value) < LARGEST):
                    read_numbers(f"{label}[{name!r}]", value, ())
            return np.array(values, float)
        return read_numbers(label, context, self._shape)

    def read_many(self, contexts: Any, count: int, label: str = "context") -> np.ndarray:
        if hasattr(contexts, "keys"):  # A data frame, or a mapping of columns.
            contexts = list(zip(*read_fields(contexts, self.names), strict=False))
        elif isinstance(contexts, Sequence) and contexts and isinstance(contexts[0], Mapping):
            contexts = [self.read(context, label) for context in contexts]
        if not self.names and not np.size(contexts):
            return np.zeros((count, 0))
        return read_numbers(label, contexts, (count, *self._shape))

    def encode_one(self, context: Context) -> np.ndarray:
        return self.read(context)

    def encode(self, rows: Any) -> np.ndarray:
        return np.asarray(rows)

    def with_kinds(self, rows: object) -> Self:
        return self

    def extended(self, rows: object, observations: int) -> Self:
        return self

    def measured(self, rows: ArrayLike) -> Self:
        if self._moments is None:
            return self
        return type(self)(self.names, self._moments.add(np.asarray(rows)))

    def is_like(self, other: Any) -> bool:
        return other is self or np.array_equal(self._standard, other._standard)

    def basis(self) -> np.ndarray:
        centres, scales = self._standard
        basis = np.diag(np.append(scales, 1))
        basis[:-1, -1] = centres
        return basis

    def columns_from(self, earlier: object) -> np.ndarray:
        return np.eye(self.width + 1)

    def pack(self) -> Tree:
        return None if self._moments is None else np.array(self._moments)

    def unpack(self, content: Tree) -> Self:
        moments = None if content is None else Spreads(*content.reshape(3, self.width))
        return type(self)(self.names, moments)

    @cached_property
    def _standard(self) -> np.ndarray:
        """`[2, width]` centres and scales."""
        plain = np.array([np.zeros(self.width), np.ones(self.width)])
        if self._moments is None:
            return plain
        counts, means, squares = self._moments
        spreads = np.sqrt(squares / np.maximum(counts, 1))
        is_large = np.hypot(means, spreads) > _LARGEST_USUAL_SIZE
        is_faint = (spreads < _LEAST_USUAL_SPREAD) & (spreads > 1e-13 * abs(means))
        is_unusual = is_large | is_faint
        return (
            np.where(is_unusual, self._moments.standardisation(), plain)
            if is_unusual.any()
            else plain
        )
