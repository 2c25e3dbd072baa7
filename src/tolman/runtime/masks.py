"""Action masks, from the forms that environments use to one flat row of booleans."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tolman.runtime.arrays import Array, namespace
from tolman.runtime.errors import SpaceError
from tolman.runtime.spaces import Box, Choice, RowChoice, Spaces
from tolman.runtime.trees import Tree, leaves


def read_mask(
    spaces: Spaces, mask: Any, batch: tuple[int, ...] = (), obs: Tree = None
) -> np.ndarray:
    """`[*batch, options]` booleans, from a flat mask or from one nested as the action is.

    Given the stored `obs`, a `Pick` may have one entry for each row that its set has.
    """
    if not spaces.options:
        raise SpaceError(
            "An action mask came with continuous actions", "Only discrete ones take one."
        )
    flat = (*batch, spaces.options)
    if isinstance(spaces.action, Choice) or _shape(mask) != flat:
        sets = spaces.set_values(obs) if spaces.picks and obs is not None else {}
        return np.concatenate(list(_parts(spaces.action, mask, batch, "Action mask", sets)), -1)
    return _booleans(mask, "Action mask")


def without_padding(spaces: Spaces, mask: Array, obs: Tree) -> Array:
    """A flat `mask`, in which each `Pick` is also kept to the rows of the stored `obs`."""
    if not spaces.picks:
        return mask
    sets, parts, end = spaces.set_values(obs), [], 0
    for leaf in spaces.choices:
        own, end = mask[..., end : end + leaf.size], end + leaf.size
        if isinstance(leaf, RowChoice):
            own = leaf.allowed(own, sets[leaf.path][..., 0] > 0)
        parts.append(own)
    return namespace(*parts).concat(parts, axis=-1)


def allowed_actions(
    spaces: Spaces, mask: Any, obs: Tree, batch: tuple[int, ...] = ()
) -> np.ndarray:
    """The checked flat mask for a stored observation, from the environment's, or from `None`."""
    if not batch and _is_plainly_right(spaces, mask):
        return mask.astype(bool)
    mask = without_padding(spaces, read_mask(spaces, mask, batch, obs), obs)
    if leaves_no_choice(spaces, mask).any():
        cure = "Allow at least one option of each discrete action, or end the episode."
        raise SpaceError("The action mask allows no action", cure)
    return mask


def _is_plainly_right(spaces: Spaces, mask: object) -> bool:
    """The usual few options are checked several times sooner as a list."""
    if type(mask) is not np.ndarray or mask.shape != (spaces.options,) or spaces.picks:
        return False
    values = mask.tolist() if 0 < mask.size <= 256 and mask.dtype.kind in "biuf" else [None]
    is_binary = values.count(0) + values.count(1) == len(values)
    return is_binary and all(1 in values[part] for part in spaces.option_ranges)


def chosen_options(spaces: Spaces, actions: Tree) -> np.ndarray:
    """`[steps, choices]`: the place in a flat mask of each option that stored actions took."""
    pairs = zip(leaves(spaces.action), leaves(actions, like=spaces.action), strict=True)
    chosen = np.hstack([x.reshape(len(x), -1) for leaf, x in pairs if isinstance(leaf, Choice)])
    return np.asarray(chosen + np.array([part.start for part in spaces.option_ranges]))


def is_allowed(spaces: Spaces, actions: Tree, masks: np.ndarray) -> np.ndarray:
    """Which of the stored actions their `[steps, options]` masks allow."""
    places = chosen_options(spaces, actions)
    return np.asarray(np.take_along_axis(masks, places, axis=1).all(axis=1))


def leaves_no_choice(spaces: Spaces, mask: np.ndarray) -> np.ndarray:
    """Which rows of `mask` forbid every option of some part of the action."""
    offered = np.logical_or.reduceat(mask, [part.start for part in spaces.option_ranges], axis=-1)
    return np.asarray(~offered.all(axis=-1))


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


def _parts(
    space: Tree, mask: Any, batch: tuple[int, ...], name: str, sets: Mapping[str, Array]
) -> Iterator[np.ndarray]:
    if isinstance(space, RowChoice) and mask is not None and space.path in sets:
        yield _rows(space, mask, sets[space.path], name)
    elif isinstance(space, Choice):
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
            yield from _parts(space[key], part, batch, f"{name}[{key!r}]", sets)


def _rows(pick: RowChoice, mask: Any, table: np.ndarray, name: str) -> np.ndarray:
    """A mask with an entry for each option, or only for each of the rows that come first."""
    batch, shape = table.shape[:-2], _shape(mask)
    if shape == (*batch, pick.size) or pick.size > pick.most:
        return _leaf(pick, mask, batch, name)
    if batch and len(mask if shape != () else ()) == batch[0]:
        return np.array([_rows(pick, mask[i], x, f"{name}[{i}]") for i, x in enumerate(table)])
    count = int(np.max(table[..., 0] * np.arange(1, pick.most + 1)))
    if batch or shape != (count,):
        expected = f"Expected an entry for each of the {count} rows, or {pick.size} with padding."
        raise SpaceError(f"{name} {_described(mask)}", expected)
    return np.pad(_booleans(mask, name), (0, pick.size - count))


def _leaf(leaf: Choice, mask: Any, batch: tuple[int, ...], name: str) -> np.ndarray:
    flat, shape = (*batch, leaf.size), _shape(mask)
    if mask is None:
        return np.ones(flat, bool)
    if leaf.shape and isinstance(mask, (tuple, list)) and len(mask) == leaf.shape[0]:
        rows = tuple(Choice(np.asarray(counts), np.asarray(0)) for counts in leaf.counts)
        if isinstance(mask, tuple) or shape is None:  # Gymnasium's form: one array per entry.
            return np.concatenate(list(_parts(rows, mask, batch, name, {})), axis=-1)
    if shape == flat or (shape == (*batch, *leaf.shape, leaf.widest) and leaf.offered.all()):
        return _booleans(mask, name).reshape(flat)
    if shape == batch + leaf.shape and leaf.widest == 2 and np.asarray(mask).dtype == np.int8:
        # Gymnasium's form for MultiBinary: 0 and 1 force that value, 2 leaves the bit free.
        return np.stack([mask != 1, mask != 0], axis=-1).reshape(flat)
    expected = f"Expected shape {flat}: one entry for each option of {leaf}."
    raise SpaceError(f"{name} {_described(mask)}", expected)


def _described(mask: Any) -> str:
    return f"has shape {shape}" if (shape := _shape(mask)) else f"is {mask!r:.60}"
