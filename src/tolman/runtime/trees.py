"""Nests of dictionaries, tuples and lists, walked without JAX. `None` is an empty nest."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from tolman.runtime.arrays import Array, as_array, namespace

Tree: TypeAlias = Any


def tree_map(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """Apply `function` to each leaf of `tree` and to what `others` hold at the same place."""
    if not isinstance(tree, (dict, tuple, list)):
        return None if tree is None else function(tree, *others)
    if isinstance(tree, dict):
        return {
            key: tree_map(function, item, *[other[key] for other in others])
            for key, item in tree.items()
        }
    return rebuilt(tree, [tree_map(function, *group) for group in zip(tree, *others, strict=True)])


def rebuilt(like: Tree, items: Sequence[Any]) -> Tree:
    """A dictionary, tuple or list of the kind of `like`, with `items` in place of its own."""
    if isinstance(like, dict):
        return dict(zip(like, items, strict=True))
    return type(like)(*items) if hasattr(like, "_fields") else type(like)(items)


def named_leaves(tree: Tree, path: str = "", form: str = "[{!r}]") -> Iterator[tuple[str, Any]]:
    """Each leaf with its path, such as `['arm'][0]`, in the order that `tree_map` visits them."""
    if isinstance(tree, (dict, tuple, list)):
        for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from named_leaves(item, path + form.format(key), form)
    elif tree is not None:
        yield path, tree


def leaves(tree: Tree, like: Tree = None) -> list[Any]:
    """The leaves of `tree`, in the order of `like` if that is given: JAX reorders dictionaries."""
    if type(tree) is np.ndarray and not isinstance(like, (dict, tuple, list)):
        return [tree]
    found: list[Any] = []
    tree_map(lambda _, leaf: found.append(leaf), tree if like is None else like, tree)
    return found


def unflatten(like: Tree, items: Sequence[Any]) -> Tree:
    """The inverse of `leaves`: `items`, nested as `like` is."""
    remaining = iter(items)
    return tree_map(lambda _: next(remaining), like)


def stack(trees: Sequence[Tree]) -> Tree:
    """One tree of new NumPy arrays, with a leading axis that runs over `trees`."""
    first = trees[0]
    if type(first) is np.ndarray:
        return np.array(trees)
    if isinstance(first, dict):
        return {key: stack([tree[key] for tree in trees]) for key in first}
    if isinstance(first, (tuple, list)):
        return rebuilt(first, [stack(column) for column in zip(*trees, strict=True)])
    return None if first is None else np.array(trees)


def joined(trees: Sequence[Tree], axis: int = 0) -> Tree:
    """One tree of new NumPy arrays, in which those of `trees` follow each other along `axis`."""
    return tree_map(lambda *pieces: np.concatenate(pieces, axis), *trees)


def same_form(like: np.ndarray, given: Any) -> np.ndarray:
    """`given` in the dtype of `like`. Raises `ValueError` unless it has that shape too."""
    if np.shape(given) != like.shape:
        raise ValueError(f"an array has the shape {np.shape(given)}, not {like.shape}")
    return np.asarray(given, like.dtype)


def merge_steps(tree: Tree) -> Tree:
    """Leaves of `[A, B, ...]` as `[A × B, ...]`."""
    return tree_map(lambda x: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]), tree)


def split_steps(tree: Tree, shape: tuple[int, ...]) -> Tree:
    """The inverse of `merge_steps`."""
    return tree_map(lambda x: x.reshape(*shape, *x.shape[1:]), tree)


def where(condition: Array, if_true: Tree, if_false: Tree) -> Tree:
    """Choose between two trees. `condition` lines up with the *leading* axes of every leaf."""
    condition = as_array(condition)

    def choose(first: Array, second: Array) -> Array:
        first, second = as_array(first), as_array(second)
        trailing = (None,) * (max(first.ndim, second.ndim) - condition.ndim)
        return namespace(condition, first, second).where(condition[(..., *trailing)], first, second)

    # A list of plain numbers is one array, as it is everywhere else in the runtime.
    if isinstance(if_true, list) and set(map(np.isscalar, leaves(if_true))) == {True}:
        return choose(if_true, if_false)
    return tree_map(choose, if_true, if_false)
