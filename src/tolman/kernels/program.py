"""Writing programs for the interpreter in `native/interpreter.h`.

An array of a program is an array of addresses in the interpreter's memory. So slicing, reshaping,
joining and broadcasting are done to the addresses, once, and cost nothing when the program runs.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

UNARY = (
    "copy",
    "negative",
    "absolute",
    "sqrt",
    "exp",
    "expm1",
    "log",
    "log1p",
    "tanh",
    "rint",
    "isfinite",
    "logical_not",
)
BINARY = (
    "add",
    "subtract",
    "multiply",
    "divide",
    "maximum",
    "minimum",
    "remainder",
    "less",
    "less_equal",
    "greater",
    "greater_equal",
    "equal",
    "not_equal",
    "logical_and",
    "logical_or",
)
REDUCTIONS = ("sum", "max", "min", "any", "all", "argmax")
_OPERATIONS = ("gather", "dense", "matmul", "where", *UNARY, *BINARY, *REDUCTIONS)
_DOUBLE, _FLOAT, _INTEGER, _BOOLEAN = range(4)
_MOST_NUMBERS = 2**20
"""Past this size NumPy's own costs no longer matter, and its memory is half as large."""


class Unsupported(Exception):
    """The interpreter cannot do this, so NumPy must."""


class Symbol(NamedTuple):
    addresses: np.ndarray
    dtype: np.dtype[np.generic]


Port = tuple[int, np.ndarray]
"""An address, and an array that is put there or has the form of what is taken from there."""


class Program:
    def __init__(self) -> None:
        self._code: list[Sequence[int]] = []
        self._indices: list[int] = []
        self._size = 0
        self._inputs: list[Port] = []
        self._outputs: list[Port] = []
        self._constants: list[int] = []

    def input(self, example: np.ndarray) -> Symbol:
        symbol = self._new(example.shape, example.dtype)
        self._inputs.append((int(symbol.addresses.flat[0]), example.copy()))
        return symbol

    def constant(self, example: np.ndarray) -> Symbol:
        if example.dtype.kind in "iu" and abs(example.astype(float)).max(initial=0) > 2**52:
            raise Unsupported
        symbol = self._new(example.shape, example.dtype)
        self._constants.append(int(symbol.addresses.flat[0]))
        return symbol

    def output(self, x: Symbol) -> None:
        self._outputs.append((self._start(x.addresses), np.zeros(x.addresses.shape, x.dtype)))

    def each(self, name: str, operands: Sequence[Symbol], like: np.ndarray) -> Symbol:
        """An element-wise operation, whose result has the shape and the type of `like`."""
        starts = [self._start(np.broadcast_to(x.addresses, like.shape)) for x in operands]
        return self._emit(name, like, (starts * 3)[:3], 1, like.size)

    def reduce(self, name: str, x: Symbol, axis: int | None, like: np.ndarray) -> Symbol:
        rows = x.addresses if axis is None else np.moveaxis(x.addresses, axis, -1)
        return self._emit(
            name, like, [self._start(rows), 0, 0], 1, like.size, rows.size // like.size
        )

    def dense(self, x: Symbol, weight: int, like: np.ndarray) -> Symbol:
        """`x` times the weight of that number."""
        sizes = like.size // like.shape[-1], like.shape[-1], x.addresses.shape[-1]
        return self._emit("dense", like, [self._start(x.addresses), weight, 0], *sizes)

    def matmul(self, x: Symbol, y: Symbol, like: np.ndarray) -> Symbol:
        *batch, rows, columns = like.shape
        left, right = (np.broadcast_to(a, (*batch, *a.shape[-2:])) for a in (x[0], y[0]))
        parts = [
            self._emit(
                "matmul",
                like[at],
                [self._start(left[at]), self._start(right[at]), 0],
                rows,
                columns,
                left.shape[-1],
            ).addresses
            for at in np.ndindex(*batch)
        ]
        return Symbol(np.reshape(parts, like.shape), like.dtype)

    def finish(self) -> Callable[..., Callable[..., tuple[object, ...]]]:
        """A function from the constants and then the weights to the program as a function."""
        from tolman import _native

        code, indices = np.array(self._code, np.int64), np.array(self._indices, np.int32)
        addresses, size, ports = self._constants, self._size, (self._inputs, self._outputs)

        def bind(*arrays: np.ndarray) -> Callable[..., tuple[object, ...]]:
            constants = list(zip(addresses, map(np.asarray, arrays), strict=False))
            weights = [np.ascontiguousarray(x) for x in arrays[len(addresses) :]]
            return _native.bind(code, indices, size, constants, weights, *ports)

        return bind

    def _new(self, shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> Symbol:
        first, self._size = self._size, self._size + math.prod(shape)
        if not first < self._size <= _MOST_NUMBERS or dtype.char not in "fd?bBhHiIlLqQ":
            raise Unsupported
        return Symbol(np.arange(first, self._size).reshape(shape), dtype)

    def _start(self, addresses: np.ndarray) -> int:
        """The first address of these numbers, after gathering them if they are not in a row."""
        flat = addresses.ravel()
        if flat.size and (np.diff(flat) == 1).all():
            return int(flat[0])
        place = len(self._indices)
        gathered = self._emit("gather", np.empty(flat.size), [place, 0, 0], 1, flat.size)
        self._indices += flat.tolist()
        return int(gathered.addresses[0])

    def _emit(
        self,
        name: str,
        like: np.ndarray,
        operands: list[int],
        rows: int,
        columns: int,
        inner: int = 1,
    ) -> Symbol:
        out, cast = self._new(like.shape, like.dtype), _cast(name, like.dtype)
        first = int(out.addresses.flat[0])
        self._code.append([_OPERATIONS.index(name), cast, first, *operands, rows, columns, inner])
        return out


def _cast(name: str, dtype: np.dtype[np.generic]) -> int:
    if dtype.kind == "f":
        return _FLOAT if dtype.itemsize == 4 and name != "dense" else _DOUBLE
    if dtype.kind == "b":
        return _BOOLEAN if name in ("copy", "add", "matmul") else _DOUBLE
    return _INTEGER if name == "copy" else _DOUBLE
