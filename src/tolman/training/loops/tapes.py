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
    function: Callable[..., Any]
    arguments: Callable[[list[Any]], Sequence[Any]]
    result: int


class Tape:
    """`function(fixed, *changing)`, recorded on these examples. Arguments are nests of arrays and
    generators. A tape holds for any others of the same shapes."""

    def __init__(self, function: Callable[..., Tree], fixed: Tree, *changing: Tree) -> None:
        self._values = [fixed, *changing]
        self._varying = set(range(1, len(self._values)))
        self._once: list[_Call] = []
        self._each: list[_Call] = []
        arguments = [self._opened(place) for place in range(len(self._values))]
        self._result = self._place(function(*arguments))
        for place in (*range(len(arguments)), *(x.result for x in self._once + self._each)):
            self._values[place] = None

    def given(self, fixed: Tree) -> Callable[..., Tree]:
        """The function of `changing`. Whatever depends on `fixed` alone is worked out here."""
        values, calls, result = [fixed, *self._values[1:]], self._each, self._result
        _play(self._once, values)

        def play(*changing: Tree) -> Tree:
            values[1 : 1 + len(changing)] = changing
            _play(calls, values)
            return values[result]

        return play

    def _record(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> "_Traced":
        places = [self._place(argument) for argument in arguments]
        alone = slice(places[0], places[0] + 1)
        pick = operator.itemgetter(*places) if places[1:] else operator.itemgetter(alone)
        function = functools.partial(function, **options) if options else function
        call = _Call(function, pick, self._keep(function(*pick(self._values))))
        if self._varying.isdisjoint(places):
            self._once.append(call)
        else:
            self._each.append(call)
            self._varying.add(call.result)
        return _Traced(self, call.result)

    def _spread(self, operands: Sequence[Any]) -> Sequence[Any]:
        """Fixed operands at the result's full shape: to broadcast one costs more than to add it."""
        places = [self._place(operand) for operand in operands]
        if self._varying.isdisjoint(places):
            return operands
        values = [self._values[place] for place in places]
        shape = np.broadcast(*values).shape
        full = functools.partial(np.full, shape, dtype=np.result_type(*values))
        pairs = zip(operands, places, strict=True)
        return [x if place in self._varying else self._record(full, x) for x, place in pairs]

    def _opened(self, place: int) -> Tree:
        """The nest at `place`, with each leaf traced."""
        nest, traced = self._values[place], _Traced(self, place)
        if not isinstance(nest, (dict, tuple, list)):
            return None if nest is None else traced
        keys = nest if isinstance(nest, dict) else range(len(nest))
        return rebuilt(nest, [self._opened(traced[key].place) for key in keys])

    def _place(self, value: Any) -> int:
        if isinstance(value, _Traced):
            return value.place
        if not (isinstance(value, (dict, tuple, list)) and value):
            return self._keep(value)
        items = list(value.values() if isinstance(value, dict) else value)
        like = rebuilt(value, [None] * len(items))
        return self._record(lambda *parts: rebuilt(like, parts), *items).place

    def _keep(self, value: Any) -> int:
        self._values.append(value)
        return len(self._values) - 1


def _play(calls: list[_Call], values: list[Any]) -> None:
    for function, arguments, result in calls:
        values[result] = function(*arguments(values))


class _Traced(NDArrayOperatorsMixin):
    """An array or a generator, whose every use goes on a tape."""

    def __init__(self, tape: Tape, place: int) -> None:
        self._tape, self.place = tape, place

    def __array_namespace__(self) -> Any:
        return np

    def __array_ufunc__(self, ufunc: Any, method: str, *given: Any, **options: Any) -> Any:
        if method != "__call__":
            return self._tape._record(getattr(ufunc, method), *given, **options)
        operands = given if ufunc.signature else self._tape._spread(given)
        return self._tape._record(ufunc, *operands, **options)

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        return self._tape._record(function, *arguments, **options)

    def __getitem__(self, index: Any) -> "_Traced":
        return self._tape._record(operator.getitem, self, index)

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "ndim", "dtype"):
            return getattr(self._tape._values[self.place], name)
        if name.startswith("_"):
            raise AttributeError(name)
        record = self._tape._record
        return lambda *given, **named: record(operator.methodcaller(name, *given, **named), self)

    def __len__(self) -> int:
        return self.shape[0]

    def __bool__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("A taped function cannot read the values of its arrays.")

    __array__ = __bool__
