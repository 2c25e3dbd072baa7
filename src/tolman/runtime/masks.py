"""Action masks, from the forms that environments use to one flat row of booleans."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tolman.runtime.errors import SpaceError
from tolman.runtime.spaces import Box, Choice, Spaces
from tolman.runtime.trees import Tree


def read_mask(spaces: Spaces, mask: Any, batch: tuple[int, ...] = ()) -> np.ndarray:
    """`[*batch, options]` booleans, from a flat mask or from one nested as the action is."""
    if not spaces.options:
        raise SpaceError(
            "An action mask came with continuous actions", "Only discrete ones take one."
        )
    flat = (*batch, spaces.options)
    if isinstance(spaces.action, Choice) or _shape(mask) != flat:
        return np.concatenate(list(_parts(spaces.action, mask, batch, "Action mask")), axis=-1)
    return _booleans(mask, "Action mask")


def leaves_no_choice(spaces: Spaces, mask: np.ndarray) -> np.ndarray:
    """Which rows of `mask` forbid every option of some part of the action."""
    counts = np.concatenate([leaf.counts.reshape(-1) for leaf in spaces.choices])
    offered = np.logical_or.reduceat(mask, np.cumsum(counts) - counts, axis=-1)
    return np.asarray(~offered.all(axis=-1))


def require_choice(spaces: Spaces, mask: np.ndarray) -> np.ndarray:
    if leaves_no_choice(spaces, mask).any():
        cure = "Allow at least one option of each discrete action, or end the episode."
        raise SpaceError("The action mask allows no action", cure)
    return mask


def _shape(mask: Any) -> tuple[int, ...] | None:
    try:
        return np.shape(mask)
    except ValueError:  # Parts of different lengths.
        return None


def _booleans(mask: Any, name: str) -> np.ndarray:
    array = np.asarray(mask)
    if array.dtype != bool and not ((array == 0) | (array == 1)).all():
        raise SpaceError(f"{name} is {mask!r:.60}", "Expected only 1 (allowed) and 0 (forbidden).")
    return array.astype(bool)


def _parts(space: Tree, mask: Any, batch: tuple[int, ...], name: str) -> Iterator[np.ndarray]:
    if isinstance(space, Choice):
        yield _leaf(space, mask, batch, name)
    elif not isinstance(space, Box):
        keys = list(space) if isinstance(space, dict) else list(range(len(space)))
        given = dict(enumerate(mask)) if isinstance(mask, (tuple, list)) else mask
        if mask is not None and not (isinstance(given, Mapping) and given.keys() <= set(keys)):
            came = f"has the keys {list(mask)}" if isinstance(mask, Mapping) else _described(mask)
            expected = f"Expected the action's parts {keys}, or one flat array of every option."
            raise SpaceError(f"{name} {came}", expected)
        for key in keys:
            part = None if mask is None else given.get(key)
            yield from _parts(space[key], part, batch, f"{name}[{key!r}]")


def _leaf(leaf: Choice, mask: Any, batch: tuple[int, ...], name: str) -> np.ndarray:
    flat, shape = (*batch, leaf.size), _shape(mask)
    if mask is None:
        return np.ones(flat, bool)
    if leaf.shape and isinstance(mask, (tuple, list)) and len(mask) == leaf.shape[0]:
        rows = tuple(Choice(np.asarray(counts), np.asarray(0)) for counts in leaf.counts)
        if isinstance(mask, tuple) or shape is None:  # Gymnasium's form: one array per entry.
            return np.concatenate(list(_parts(rows, mask, batch, name)), axis=-1)
    if shape == flat or (shape == (*batch, *leaf.shape, leaf.widest) and leaf.offered.all()):
        return _booleans(mask, name).reshape(flat)
    if shape == batch + leaf.shape and leaf.widest == 2 and np.asarray(mask).dtype == np.int8:
        # Gymnasium's form for MultiBinary: 0 and 1 force that value, 2 leaves the bit free.
        return np.stack([mask != 1, mask != 0], axis=-1).reshape(flat)
    expected = f"Expected shape {flat}: one entry for each option of {leaf}."
    raise SpaceError(f"{name} {_described(mask)}", expected)


def _described(mask: Any) -> str:
    return f"has shape {shape}" if (shape := _shape(mask)) else f"is {mask!r:.60}"
