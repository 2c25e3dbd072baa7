"""Features that are already plain numbers of about unit size, and are used as they are."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from tolman.bandit.checks import Context, read_numbers
from tolman.bandit.contexts import read_fields
from tolman.runtime.trees import Tree
from tolman.tables.columns import LARGEST


class VectorEncoder:
    """It has the methods of `AdaptiveEncoder`, and learns nothing. Its rows are its inputs."""

    adapts = False

    def __init__(self, names: Sequence[str]) -> None:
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

    def measured(self, rows: object) -> Self:
        return self

    def is_like(self, other: object) -> bool:
        return True

    def basis(self) -> np.ndarray:
        return np.eye(self.width + 1)

    def columns_from(self, earlier: object) -> np.ndarray:
        return np.eye(self.width + 1)

    def pack(self) -> Tree:
        return None

    def unpack(self, content: Tree) -> Self:
        return self
