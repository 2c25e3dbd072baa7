"""Named columns as members of a space, with every value checked."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Literal

import numpy as np

from tolman.data.episodes import Episodes, Stored, as_stored, observation_rows
from tolman.runtime.errors import TolmanError, suggest, warn
from tolman.runtime.labels import Labelled
from tolman.runtime.masks import is_allowed, leaves_no_choice, read_mask, without_padding
from tolman.runtime.spaces import Box, Choice, Set, Spaces
from tolman.runtime.spaces.offsets import with_offsets_of
from tolman.runtime.trees import Tree, leaves, unflatten
from tolman.tables.columns import Categories, Column, column_key

Part = Literal["observation", "action"]
Require = Callable[[str, np.ndarray, str], None]
"""Given a column's name, which of its rows are sound, and a cure, it stops at the first bad row."""

_ROUNDING = 1e-4
"""An action may pass a bound by this share of its range, as a number that was printed may."""


class Ordered(Categories):
    """Text whose order the user has given."""


def fit_columns(columns: Mapping[str, Column], space: Tree, part: Part, require: Require) -> Tree:
    """The stored members of `space`. A dictionary takes columns by name, and all else in order."""
    groups = _assign(list(columns), space, part)
    stored = [
        _fit_leaf({name: columns[name] for name in names}, leaf, part, require)
        for names, leaf in zip(groups, leaves(space), strict=True)
    ]
    return unflatten(space, stored)


def in_spaces(episodes: Episodes, spaces: Spaces) -> Episodes:
    """`episodes` as an environment with these spaces would have given them."""
    observed = as_columns(episodes.spaces.observation, as_stored(episodes).obs)
    if spaces.mask_in_observation and episodes.masks is not None:
        observed.setdefault("action_mask", episodes.masks)
    taken = as_columns(episodes.spaces.action, as_stored(episodes).actions)
    seen = with_offsets_of(episodes.spaces.observation, spaces.observation)
    spaces = replace(spaces, observation=seen)
    obs = fit_columns(observed, spaces.observation, "observation", by_step(episodes.lengths + 1))
    actions = fit_columns(taken, spaces.action, "action", by_step(episodes.lengths))
    outcomes = episodes.rewards, episodes.lengths, episodes.terminated
    fitted = Episodes(spaces, Stored(obs, actions), *outcomes, costs=episodes.costs)
    return with_masks(fitted, episodes.masks if episodes.spaces.needs_mask else None)


def with_masks(episodes: Episodes, masks: Tree) -> Episodes:
    """With checked masks, in any form that an environment gives. By default, the observation's."""
    spaces, rows = episodes.spaces, episodes.steps + len(episodes)
    if masks is None and spaces.mask_in_observation:
        masks = episodes.observations["action_mask"]
    if (spaces := spaces.with_masks(masks is not None)).masked:
        obs, actions = as_stored(episodes)
        masks = without_padding(spaces, read_mask(spaces, masks, (rows,)), obs)
        own = masks[observation_rows(episodes.lengths, np.arange(episodes.steps))]
        cure = "Its mask forbids it. Correct the mask or the action."
        by_step(episodes.lengths)("action", is_allowed(spaces, actions, own), cure)
        masks[leaves_no_choice(spaces, masks)] = True  # No action follows a last observation.
    return replace(episodes, spaces=spaces, masks=masks)


def by_step(lengths: np.ndarray) -> Require:
    """For rows that run through episodes of these lengths."""

    def require(name: str, sound: np.ndarray, cure: str) -> None:
        if sound.all():
            return
        row, ends = int(sound.argmin()), np.cumsum(lengths)
        episode = int(np.searchsorted(ends, row, side="right"))
        place = f"step {row - ends[episode] + lengths[episode]:,} of episode {episode:,}"
        what = f"{name!r}" if name else "value"
        raise TolmanError(f"The data's {what} cannot be used at {place}, counting from 0. {cure}")

    return require


def as_columns(space: Tree, stored: Tree) -> dict[str, Column]:
    """Each leaf's members, under its dotted name."""

    def column(leaf: Box | Choice, x: np.ndarray) -> Column:
        if isinstance(leaf, Labelled) and leaf.is_text:
            names = leaf.labels.tolist()
            return (Categories if names == sorted(names) else Ordered)(x, names)
        is_as_given = isinstance(leaf, Set) or (isinstance(leaf, Box) and leaf.offset is None)
        return x if is_as_given else leaf.restore(x)

    values = map(column, leaves(space), leaves(stored, like=space))
    return dict(zip(dotted_names(space), values, strict=True))


def dotted_names(space: Tree, prefix: str = "") -> Iterator[str]:
    """The name of each leaf, such as `arm.angle`. A lone leaf has an empty one."""
    if not isinstance(space, (dict, tuple)):
        yield prefix[:-1]
        return
    for key, inner in space.items() if isinstance(space, dict) else enumerate(space):
        yield from dotted_names(inner, f"{prefix}{key}.")


def _assign(names: list[str], space: Tree, part: Part) -> list[list[str]]:
    """The columns of each leaf."""
    wanted = list(dotted_names(space))
    if len(wanted) == 1 and (len(names) == 1 or not isinstance(space, dict)):
        return [names]
    if not isinstance(space, dict):
        if len(names) != len(wanted):
            raise TolmanError(
                f"The {part} space has {len(wanted)} parts, and the data has {len(names)}. Give "
                "one column for each part, in order."
            )
        return [[name] for name in names]
    groups = [_named(key, names, part) for key in wanted]
    if part == "action" and (spare := [x for x in names if not any(x in g for g in groups)]):
        raise TolmanError(f"The action space has no part {spare[0]!r}. {suggest(spare[0], wanted)}")
    return groups


def _named(key: str, names: list[str], part: Part) -> list[str]:
    """The column of this name, or else those that add a number to it, such as `angle_0`."""
    if key in names:
        return [key]
    numbered = re.compile(re.escape(column_key(key)) + r"[._ \[]?\d+\]?")
    same = [name for name in names if column_key(name) == column_key(key)]
    if found := same or [name for name in names if numbered.fullmatch(column_key(name))]:
        return found
    has = f"It has: {', '.join(names[:30])}. Rename the column that holds {key!r}."
    cure = has if any(names) else "Its parts have no names."
    raise TolmanError(f"The {part} space has {key!r}, and the data's {part} does not. {cure}")


def _fit_leaf(
    columns: Mapping[str, Column], leaf: Box | Choice, part: Part, require: Require
) -> np.ndarray:
    if isinstance(leaf, Set):
        stored = [x for x in columns.values() if isinstance(x, np.ndarray)]
        if [x.shape[1:] for x in stored] != [leaf.shape]:
            raise TolmanError(f"The {part} has a {leaf}. Record such episodes with tolman.record.")
        return stored[0]
    parts = [_as_rows(name, column, leaf) for name, column in columns.items()]
    widths = [x.shape[1] for x in parts]
    if sum(widths) != math.prod(leaf.shape):
        named = f" ({', '.join(columns):.200})" if any(columns) else ""
        raise TolmanError(
            f"The data's {part}{named} has {sum(widths):,} numbers, and its space is {leaf}, which "
            f"has {math.prod(leaf.shape):,}. Give the columns that the space has, in its order."
        )
    for name, values, end in zip(columns, parts, np.cumsum(widths), strict=True):
        entries = slice(end - values.shape[1], end)
        _check(values, leaf, entries, part, name or part, require)
    joined = (parts[0] if len(parts) == 1 else np.hstack(parts)).reshape(-1, *leaf.shape)
    if isinstance(leaf, Choice):
        return (joined - leaf.start.astype(np.int64)).astype(np.int32)
    joined = np.clip(joined, leaf.low, leaf.high) if part == "action" else joined
    return leaf.convert(joined)


def _as_rows(name: str, column: Column, leaf: Box | Choice) -> np.ndarray:
    if not isinstance(column, Categories):
        if isinstance(leaf, Labelled):
            return np.searchsorted(leaf.labels, column)[:, None]
        return column.reshape(len(column), -1)
    if not isinstance(leaf, Choice):
        raise TolmanError(f"{name!r} is text, and its space is {leaf}. Give it a Discrete space.")
    if not isinstance(leaf, Labelled) and not isinstance(column, Ordered):
        if all(text.removeprefix("-").isdecimal() for text in column.names):
            return np.array(list(map(int, column.names)))[column.codes, None]
        warn(
            f"{name or 'The action'!r} is text, and its space has numbers. Tolman assumes that "
            f"the numbers mean, in order: {', '.join(column.names):.200}. If that is wrong, give "
            f"read_episodes the order, as categorical={{{name!r}: [...]}}."
        )
    return column.codes[:, None] + int(leaf.start.min())


def _check(
    values: np.ndarray, leaf: Box | Choice, entries: slice, part: Part, name: str, require: Require
) -> None:
    """Simulators often pass the bounds of their observations, so that is only a warning."""
    if isinstance(leaf, Choice):
        low = leaf.start.ravel()[entries].astype(float)
        high, margin = low + leaf.counts.ravel()[entries] - 1, 0.0
    else:
        low, high = (x.ravel()[entries].astype(float) for x in (leaf.low, leaf.high))
        bounded = leaf.bounded.ravel()[entries]
        margin = _ROUNDING * (np.where(bounded, high, 0) - np.where(bounded, low, 0))
    if values.dtype.kind == "f":
        require(name, np.isfinite(values).all(axis=1), "Every value must be a finite number.")
    is_inside = (values.min(axis=0) >= low - margin) & (values.max(axis=0) <= high + margin)
    is_strict = part == "action" or leaf.stored_dtype is not np.float32
    if not is_strict:
        if not is_inside.all():
            warn(
                f"The data's {name!r} runs from {values.min():g} to {values.max():g}, outside the "
                f"bounds of its position in {leaf}. Check the order of the columns, and their "
                "units."
            )
        return
    must_be_whole = leaf.dtype.kind != "f" and values.dtype.kind == "f"
    if not is_inside.all() or (must_be_whole and (values % 1).any()):
        sound = (values >= low - margin) & (values <= high + margin)
        sound &= (values % 1 == 0) | (not must_be_whole)
        cure = f"The {part} space is {leaf}. Correct the value or the space."
        require(name, sound.all(axis=1), cure)
