"""Episodes in the spaces of a task, with its masks."""

from dataclasses import replace

import numpy as np

from tolman.data.episodes import Episodes, Stored, as_stored, observation_rows
from tolman.data.members import (
    Require,
    as_column,
    as_columns,
    as_rows,
    assign,
    dotted_names,
    fit_columns,
    require_within_bounds,
)
from tolman.runtime.errors import TolmanError
from tolman.runtime.masks import is_allowed, leaves_no_choice, read_mask, without_padding
from tolman.runtime.spaces import Box, Choice, Spaces
from tolman.runtime.spaces.offsets import with_offsets_of
from tolman.runtime.trees import Tree, leaves
from tolman.tables.columns import Column


def in_spaces(episodes: Episodes, spaces: Spaces) -> Episodes:
    """`episodes` as an environment with these spaces would have given them."""
    own, stored, lengths = episodes.spaces, as_stored(episodes), episodes.lengths
    taken = as_columns(own.action, stored.actions)
    _, actions = fit_columns(taken, spaces.action, "action", by_step(lengths))
    masks = episodes.masks
    if masks is not None and not spaces.picks:
        masks = masks_for(spaces.action, own.action, masks)
    observed = as_columns(own.observation, stored.obs)
    if spaces.mask_in_observation and masks is not None:
        observed.setdefault("action_mask", masks)
    seen = with_offsets_of(own.observation, spaces.observation)
    seen, obs = fit_columns(observed, seen, "observation", by_step(lengths + 1))
    if not any(isinstance(x, Box) and x.bounded.any() for x in leaves(own.observation)):
        require_within_bounds(observed, seen)
    spaces = replace(spaces, observation=seen)
    fitted = replace(episodes, spaces=spaces, _stored=Stored(obs, actions))
    return with_masks(fitted, masks if own.needs_mask and spaces.options else None)


def masks_for(wanted: Tree, space: Tree, masks: np.ndarray) -> np.ndarray:
    """Flat masks of the action `space`, with each flag in its option's place in `wanted`.

    An option that `space` lacks is forbidden, unless that part of it is continuous.
    """
    offered, parts = _options(space, masks), [np.ones((len(masks), 0), bool)]
    for names, leaf in assign(list(offered), wanted, "action"):
        if not isinstance(leaf, Choice):
            continue
        for entry, (name, given) in enumerate((x, each) for x in names for each in offered[x]):
            part = np.full((len(masks), leaf.counts.flat[entry]), given is None)
            if given is not None:
                options, flags = given
                places = as_rows(name, options, leaf, entry)[:, 0] - leaf.start.flat[entry]
                is_kept = (places >= 0) & (places < part.shape[1])
                part[:, places[is_kept]] = flags[:, is_kept]
            parts.append(part)
    return np.hstack(parts)


def _options(space: Tree, masks: np.ndarray) -> dict[str, list[tuple[Column, np.ndarray] | None]]:
    """For each entry of each part of an action, its options and their flags, if it is a choice."""
    found: dict[str, list[tuple[Column, np.ndarray] | None]] = {}
    end = 0
    for name, leaf in zip(dotted_names(space), leaves(space), strict=True):
        if not isinstance(leaf, Choice):
            found[name] = [None] * leaf.size
            continue
        found[name] = []
        for start, count in zip(leaf.start.flat, leaf.counts.flat, strict=True):
            codes, end = np.arange(count), end + count
            options = start + codes if leaf.shape else as_column(leaf, codes)
            found[name].append((options, masks[:, end - count : end]))
    return found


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
