"""Columns as Arrow holds them. Arrow is an extra, so it is imported at its first use."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from tolman.runtime.errors import import_extra
from tolman.tables.nested import spell


class _Extra:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(import_extra(self._module, "bandit"), name)


if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.compute as pc
else:
    pa, pc = _Extra("pyarrow"), _Extra("pyarrow.compute")

__all__ = ["pa", "pc"]

Array: TypeAlias = "pa.ChunkedArray"

_PADDING = " \t\r\n\0\u00a0\u3000"


def texts_of(values: Sequence[str | None] | np.ndarray) -> Array:
    return pa.chunked_array([pa.array(values, pa.large_string())])


def is_text(cells: Array) -> bool:
    return cells.type in (pa.string(), pa.large_string())


def is_number(cells: Array) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean
    return any(test(cells.type) for test in tests)


def is_list(cells: Array) -> bool:
    tests = pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list
    return any(test(cells.type) for test in tests)


def tidied(cells: Array) -> Array:
    """Text without its outer spaces, and null where that leaves nothing."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    if pa.types.is_decimal(cells.type) or cells.type in (pa.string_view(), pa.null()):
        cells = cells.cast(pa.string())
    if not is_text(cells):
        return cells
    trimmed = pc.utf8_trim(cells, _PADDING)
    is_empty = pc.equal(pc.binary_length(trimmed), 0)
    return pc.if_else(is_empty, None, trimmed) if pc.any(is_empty).as_py() else trimmed


def as_text(cells: Array) -> Array:
    """As a text file would hold them. Objects and lists become JSON."""
    if is_text(cells):
        return cells
    if pa.types.is_integer(cells.type) or pa.types.is_boolean(cells.type):
        return cells.cast(pa.string())
    if pa.types.is_floating(cells.type):
        values, codes = np.unique(cells.to_numpy(), return_inverse=True)
        return pc.if_else(np.isnan(values), None, texts_of(values.astype(str))).take(codes)
    return texts_of([spell(x) for x in cells.to_pylist(maps_as_pydicts="lossy")])


def joined(parts: Sequence[Array]) -> Array:
    """One column from its parts. If their types differ, it is text."""
    kinds = {part.type for part in parts if part.null_count < len(part)} or {pa.string()}
    if len(kinds) > 1:
        parts, kinds = [as_text(x).cast(pa.large_string()) for x in parts], {pa.large_string()}
    (kind,) = kinds
    chunks = (x.chunks if x.type == kind else [pa.nulls(len(x), kind)] for x in parts)
    return pa.chunked_array([chunk for each in chunks for chunk in each], kind)


def distinct(texts: Array) -> tuple[np.ndarray, Array]:
    """`[rows]` indices into the different texts, with -1 for an empty cell, and those texts."""
    coded = pc.dictionary_encode(texts)
    if not coded.num_chunks:
        return np.zeros(0, np.int32), texts
    indices = pa.chunked_array([chunk.indices for chunk in coded.chunks])
    return indices.fill_null(-1).to_numpy(), pa.chunked_array([coded.chunks[-1].dictionary])


def matches(texts: Array, pattern: str) -> np.ndarray:
    """Whether the whole of each text fits `pattern`. An empty cell does not."""
    return pc.match_substring_regex(texts, f"^(?:{pattern})$").fill_null(False).to_numpy()


def is_among(texts: Array, words: Collection[str]) -> np.ndarray:
    """Whether each text, in lower case, is one of `words`."""
    if not words:
        return np.zeros(len(texts), bool)
    return pc.is_in(pc.utf8_lower(texts), pa.array(list(words), texts.type)).to_numpy()


def floats(cells: Array) -> np.ndarray:
    """A new array, with NaN where a cell is empty."""
    return np.require(cells.cast(pa.float64(), safe=False).to_numpy(), np.float64, "W")
