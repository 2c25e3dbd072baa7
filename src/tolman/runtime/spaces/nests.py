"""Members of a space that is any nest of dictionaries, tuples and leaves."""

from typing import Any

import numpy as np

from tolman.runtime.errors import SpaceError
from tolman.runtime.spaces.leaves import MATCH, Choice
from tolman.runtime.trees import Tree, rebuilt, tree_map


def read(space: Tree, value: Any, batch: tuple[int, ...] = (), name: str = "Observation") -> Tree:
    """A checked copy of `value` in the form that experience holds, with leading axes `batch`."""
    if isinstance(space, dict):
        return _read_dict(space, value, batch, name)
    if not isinstance(space, tuple):
        return space.read(value, batch, name)
    if not hasattr(value, "__len__") or isinstance(value, dict) or len(value) != len(space):
        raise SpaceError(f"{name} is {value!r:.60}", f"Expected a tuple of {len(space)}. {MATCH}")
    return tuple(read(part, value[i], batch, f"{name}[{i}]") for i, part in enumerate(space))


def convert(space: Tree, given: Tree) -> Tree:
    """As `read`, with no check, for code that is traced."""
    if isinstance(space, dict):
        return _marked(space, {key: convert(part, given[key]) for key, part in space.items()})
    return tuple(map(convert, space, given)) if isinstance(space, tuple) else space.convert(given)


def member(space: Tree, batch: Tree, index: int) -> Tree:
    """One of a batch of members, as its own copy, in the form that Gymnasium samples it."""
    if isinstance(space, (dict, tuple)):
        return tree_map(lambda leaf, values: leaf.member(values, index), space, batch)
    return space.member(batch, index)


def members(space: Tree, batch: Tree, count: int) -> list[Tree] | np.ndarray:
    """Each `member` of a batch of `count` actions. They share one new copy of its arrays."""
    if isinstance(space, (dict, tuple)):
        keys = space if isinstance(space, dict) else range(len(space))
        parts = [members(space[key], batch[key], count) for key in keys]
        return [rebuilt(space, [part[row] for part in parts]) for row in range(count)]
    if space.shape or type(space) is Choice:
        return np.array(batch, order="C")
    return [space.member(batch, row) for row in range(count)]


def unrounded(space: Tree, restored: Tree, given: Any) -> Tree:
    """A `restored` member with the numbers that were `given`, some of which float32 cannot hold."""
    if isinstance(space, dict):
        return {key: unrounded(part, restored[key], given[key]) for key, part in space.items()}
    if isinstance(space, tuple):
        return tuple(map(unrounded, space, restored, given))
    return space.unrounded(restored, given)


def batch_shape(space: Tree, value: Any) -> tuple[int, ...]:
    """`(N,)` if `value` is a batch of members, going by its first leaf, and otherwise `()`."""
    try:
        while isinstance(space, (dict, tuple)):
            first = next(iter(space)) if isinstance(space, dict) else 0
            space, value = space[first], value[first]
        return space.batch_shape(value)
    except (LookupError, TypeError, ValueError):
        return ()  # `read` says what is wrong.


def _read_dict(space: dict[str, Tree], value: Any, batch: tuple[int, ...], name: str) -> Tree:
    if not hasattr(value, "keys"):
        problem = f"{name} is {value!r:.60}"
    elif missing := [key for key in space if key not in value]:
        problem = f"{name} has the keys {list(value)} but no {missing[0]!r}"
    else:
        parts = {key: read(x, value[key], batch, f"{name}[{key!r}]") for key, x in space.items()}
        return _marked(space, parts)
    raise SpaceError(problem, f"Expected a dictionary with the keys {list(space)}. {MATCH}")


def _marked(space: dict[str, Tree], stored: dict[str, Tree]) -> dict[str, Tree]:
    """A padded set may need another key of its dictionary in order to know its rows."""
    for key, part in space.items():
        if (marker := getattr(part, "marker", None)) is not None:
            stored[key] = part.marked(stored[key], space[marker], stored[marker])
    return stored
