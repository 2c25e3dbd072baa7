"""A NumPy function as the bare list of the calls that it makes, to be played again.

On the small arrays of one step, Python and broadcasting cost about as much as a policy's
arithmetic. A tape does the same arithmetic, so it gives the same bits. As under `jax.jit`, the
function may branch on shapes but not on values.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tolman.runtime.trees import Tree, rebuilt


class _Call(NamedTuple):
    """One recorded call. Its arguments and its result are numbered slots in a list of values."""

    function: Callable[..., Any]
    arguments: Callable[[list[Any]], Sequence[Any]]
    result: int


class Tape:
    """`function(fixed, *changing)`, recorded on these examples. Arguments are nests of arrays and
    generators. A tape holds for any others of the same shapes."""

    def __init__(self, function: Callable[..., Tree], fixed: Tree, *changing: Tree) -> None:
        self._values = [fixed, *changing]
        self._varying = set(range(1, len(self._values)))
        self._fixed_calls: list[_Call] = []
        self._varying_calls: list[_Call] = []
        arguments = [self._trace_leaves(slot) for slot in range(len(self._values))]
        self._result = self._slot_of(function(*arguments))
        for slot in (
            *range(len(arguments)),
            *(x.result for x in self._fixed_calls + self._varying_calls),
        ):
            self._values[slot] = None

    def bind(self, fixed: Tree) -> Callable[..., Tree]:
        """The function of `changing` alone. Whatever depends only on `fixed` is computed here."""
        values, calls, result = [fixed, *self._values[1:]], self._varying_calls, self._result
        _replay(self._fixed_calls, values)

        def play(*changing: Tree) -> Tree:
            values[1 : 1 + len(changing)] = changing
            _replay(calls, values)
            return values[result]

        return play

    def _record(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> "_Traced":
        slots = [self._slot_of(argument) for argument in arguments]
        alone = slice(slots[0], slots[0] + 1)
        pick = operator.itemgetter(*slots) if slots[1:] else operator.itemgetter(alone)
        function = functools.partial(function, **options) if options else function
        call = _Call(function, pick, self._new_slot(function(*pick(self._values))))
        if self._varying.isdisjoint(slots):
            self._fixed_calls.append(call)
        else:
            self._varying_calls.append(call)
            self._varying.add(call.result)
        return _Traced(self, call.result)

    def _broadcast_fixed(self, operands: Sequence[Any]) -> Sequence[Any]:
        """Expand fixed operands to the result's shape once. Broadcasting costs more than adding."""
        slots = [self._slot_of(operand) for operand in operands]
        if self._varying.isdisjoint(slots):
            return operands
        values = [self._values[slot] for slot in slots]
        shape = np.broadcast(*values).shape
        full = functools.partial(np.full, shape, dtype=np.result_type(*values))
        pairs = zip(operands, slots, strict=True)
        return [x if slot in self._varying else self._record(full, x) for x, slot in pairs]

    def _trace_leaves(self, slot: int) -> Tree:
        """The nest at `slot`, with each leaf traced."""
        nest, traced = self._values[slot], _Traced(self, slot)
        if not isinstance(nest, (dict, tuple, list)):
            return None if nest is None else traced
        keys = nest if isinstance(nest, dict) else range(len(nest))
        return rebuilt(nest, [self._trace_leaves(traced[key].slot) for key in keys])

    def _slot_of(self, value: Any) -> int:
        if isinstance(value, _Traced):
            return value.slot
        if not (isinstance(value, (dict, tuple, list)) and value):
            return self._new_slot(value)
        items = list(value.values() if isinstance(value, dict) else value)
        like = rebuilt(value, [None] * len(items))
        return self._record(lambda *parts: rebuilt(like, parts), *items).slot

    def _new_slot(self, value: Any) -> int:
        self._values.append(value)
        return len(self._values) - 1


def _replay(calls: list[_Call], values: list[Any]) -> None:
    for function, arguments, result in calls:
        values[result] = function(*arguments(values))


class _Traced(NDArrayOperatorsMixin):
    """An array or a generator, whose every use goes on a tape."""

    def __init__(self, tape: Tape, slot: int) -> None:
        self._tape, self.slot = tape, slot

    def __array_namespace__(self) -> Any:
        return np

    def __array_ufunc__(self, ufunc: Any, method: str, *given: Any, **options: Any) -> Any:
        if method != "__call__":
            return self._tape._record(getattr(ufunc, method), *given, **options)
        operands = given if ufunc.signature else self._tape._broadcast_fixed(given)
        return self._tape._record(ufunc, *operands, **options)

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        return self._tape._record(function, *arguments, **options)

    def __getitem__(self, index: Any) -> "_Traced":
        return self._tape._record(operator.getitem, self, index)

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "ndim", "dtype"):
            return getattr(self._tape._values[self.slot], name)
        if name.startswith("_"):
            raise AttributeError(name)
        record = self._tape._record
        return lambda *given, **named: record(operator.methodcaller(name, *given, **named), self)

    def __len__(self) -> int:
        return self.shape[0]

    def __bool__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("A taped function cannot read the values of its arrays.")

    __array__ = __bool__
