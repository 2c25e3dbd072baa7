"""From declared sets and picks to the runtime's spaces, in which each pick knows its set."""

import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real

import numpy as np

from tolman.envs.sets import MOST_ROWS, PickDeclaration, SetDeclaration
from tolman.runtime.errors import TolmanError, suggest, warn
from tolman.runtime.spaces import Box, Choice, Leaf, PaddedSet, RowChoice, Set, Spaces
from tolman.runtime.spaces.sets import ROW_LIMIT
from tolman.runtime.trees import Tree, leaves, named_leaves, tree_map, unflatten

UNDECLARED = 0
"""The `most` of a `Sequence` until a pick or the default gives it one."""


def sequence_set(row: Tree, is_stacked: bool, declared: SetDeclaration | None, path: str) -> Set:
    if any(isinstance(leaf, Set) for leaf in leaves(row)):
        raise TolmanError(
            f"{path} has a set inside its rows, which Tolman cannot learn with. Pad the inner one "
            "to a fixed length in a Box, or give it as a set of its own."
        )
    if not sum(leaf.size for leaf in leaves(row)):
        raise TolmanError(f"The rows of {path} are empty. Give them at least one number.")
    if declared is not None and declared.present is not None:
        raise TolmanError(f"as_set: {path} is a Sequence, which has no padding. Leave present out.")
    row = tree_map(lambda x: replace(x, is_flat=True) if isinstance(x, Box) else x, row)
    return Set(row, (declared and declared.most) or UNDECLARED, is_stacked)


def padded_set(box: Box, declared: SetDeclaration, path: str) -> PaddedSet:
    if not (box.shape and box.size and box.shape[0] <= ROW_LIMIT):
        raise TolmanError(
            f"as_set needs 1 to {ROW_LIMIT:,} rows on a first axis, and {path} is {box}."
        )
    most, present, padding = box.shape[0], declared.present, declared.padding
    row = Box(np.asarray(box.low.min(axis=0)), np.asarray(box.high.max(axis=0)), is_flat=True)
    if declared.most not in (None, most):
        raise TolmanError(f"as_set: {path} has a fixed {most} rows. Leave the argument most out.")
    if isinstance(present, str):
        return PaddedSet(row, most, present=present)
    if present is not None:
        if isinstance(present, bool) or present not in range(-row.size, row.size):
            raise TolmanError(
                f"as_set: present is {present!r:.40}, and the rows of {path} have {row.size} "
                "columns. Give the number of a column, counted from 0, or a key."
            )
        return PaddedSet(row, most, present=int(present) % row.size)
    if padding is not None and not (isinstance(padding, Real) and math.isfinite(padding)):
        raise TolmanError(f"as_set: padding is {padding!r:.40}; give one finite number, or None.")
    return PaddedSet(row, most, padding=None if padding is None else float(np.float32(padding)))


def linked(observation: Tree, action: Tree, picks: Mapping[str, PickDeclaration]) -> Spaces:
    """The spaces, with a `Pick` at each of those paths of the action, and a limit for every set."""
    sets = _sets_by_key(observation)
    most = {path: leaf.most for path, leaf in sets.values() if leaf.most}
    parts = dict(named_leaves(action))
    for place, declared in picks.items():
        path = _set_named(declared.key, sets, f"Action{place}")
        parts[place] = _pick(parts[place], path, most.get(path), declared.first, f"Action{place}")
        most[path] = parts[place].most
    spaces = Spaces(observation, unflatten(action, list(parts.values())))
    spaces = spaces.with_room({path: most.get(path, MOST_ROWS) for path, _ in sets.values()})
    seen = _with_markers(spaces.observation, {})
    if picks and spaces.mask_in_observation:
        seen = {**seen, "action_mask": tree_map(_unseen, seen["action_mask"])}
    return replace(spaces, observation=seen).with_masks(False)


def as_trained(trained: Spaces, spaces: Spaces) -> Spaces:
    """`spaces`, with whatever was declared for a policy's training and is not declared here."""
    observation = _observation_like(trained, spaces)
    keys = {path: key for key, (path, _) in _sets_by_key(observation).items()}
    actions, picks = dict(named_leaves(spaces.action)), {}
    for place, old in named_leaves(trained.action):
        is_discrete = type(new := actions.get(place)) is Choice and not new.shape
        if isinstance(old, RowChoice) and old.path in keys and is_discrete:
            first = old.start.item() + old.before if old.size > old.most else None
            picks[place] = PickDeclaration(keys[old.path], first)
    return linked(observation, spaces.action, picks)


def _observation_like(trained: Spaces, spaces: Spaces) -> Tree:
    given, picked = dict(named_leaves(spaces.observation)), {pick.path for pick in spaces.picks}
    for path, old in named_leaves(trained.observation):
        if isinstance(new := given.get(path), Box) and isinstance(old, Box) and old.is_flat:
            given[path] = replace(new, is_flat=True)  # An older policy reads four axes as numbers.
        elif isinstance(new, Box) and isinstance(old, PaddedSet) and old.is_seen:
            declared = SetDeclaration(None, old.padding, old.present)
            given[path] = padded_set(new, declared, f"Observation{path}")
        elif type(new) is Set and isinstance(old, Set) and path not in picked:
            most, picks = max(old.most, new.most), [x for x in trained.picks if x.path == path]
            if picks:  # Unless it has options after the rows, the action gives their number.
                most = old.most if picks[0].after else UNDECLARED
            given[path] = replace(new, most=most)
    return unflatten(spaces.observation, list(given.values()))


def warn_of_undeclared_picks(spaces: Spaces) -> None:
    """A network that ignores the order of the rows cannot tell which option is which row."""
    picked = {pick.path for pick in spaces.picks}
    unpicked = {path: x for path, x in spaces.sets.items() if x.is_seen and path not in picked}
    for path, rows in unpicked.items():
        for place, leaf in named_leaves(spaces.action):
            count = leaf.shape[0] if leaf.shape else leaf.size
            is_alike = count == rows.most or (not leaf.shape and count == rows.most + 1)
            if is_alike and count > 3 and not isinstance(leaf, RowChoice):
                warn(
                    f"Action{place} is about as long as the set Observation{path}, but the policy "
                    "does not know the order of those rows. If it chooses a row, declare that with "
                    "tolman.envs.Pick, or as_set's pick=. An action for each row cannot be learned "
                    "from a set."
                )


def _sets_by_key(observation: Tree) -> dict[str, tuple[str, Set]]:
    """The path of each set and the set itself, under its key, such as `outer.inner`."""
    pairs = zip(named_leaves(observation, form=".{}"), named_leaves(observation), strict=True)
    return {key[1:]: (path, leaf) for (key, _), (path, leaf) in pairs if isinstance(leaf, Set)}


def _set_named(key: str | None, sets: Mapping[str, tuple[str, Set]], name: str) -> str:
    sets = {x: found for x, found in sets.items() if x.partition(".")[0] != "action_mask"}
    if key is None and len(sets) == 1:
        return next(iter(sets.values()))[0]
    if key in sets:
        return sets[key][0]
    if not sets:
        cure = "Give the rows as a Sequence, or declare a padded Box with tolman.envs.as_set."
    else:
        cure = "Leave the key out." if "" in sets else suggest(key or "", sets)
    what = "a set that it does not name" if key is None else f"{key!r}, which is not a set"
    raise TolmanError(f"{name} picks from {what} in the observation. {cure}")


def _pick(leaf: Choice, path: str, rows: int | None, first: int | None, name: str) -> RowChoice:
    before = 0 if first is None else first - leaf.start.item()
    after = 0 if rows is None else leaf.size - before - rows
    if first is None and after:
        raise TolmanError(
            f"{name} has {leaf.size} options, and Observation{path} has room for {rows} rows. Make "
            "them agree. If some options are not rows, give as_set first=: the option for row 0."
        )
    if min(before, after) < 0 or not 1 <= leaf.size - before - after <= ROW_LIMIT:
        raise TolmanError(
            f"{name} is {leaf}, so its options from {first or leaf.start} upwards cannot stand "
            f"for the {rows or f'1 to {ROW_LIMIT:,}'} rows of Observation{path}."
        )
    return RowChoice(leaf.counts, leaf.start, path, int(before), int(after))


def _with_markers(space: Tree, siblings: Mapping[str, Tree]) -> Tree:
    """Flags that say which rows are present would tell the network their order, so it gets none."""
    if isinstance(space, tuple):
        return tuple(_with_markers(part, {}) for part in space)
    if isinstance(space, dict):
        parts = {key: _with_markers(part, space) for key, part in space.items()}
        marked = [x for x in space.values() if isinstance(x, PaddedSet)]
        return parts | {x.marker: _marker(space, x.marker, x.most) for x in marked if x.marker}
    if isinstance(space, PaddedSet) and space.marker is not None and space.marker not in siblings:
        cure = suggest(space.marker, siblings) if siblings else "Only a Dict has keys."
        raise TolmanError(
            f"as_set: present is {space.marker!r}, which is not beside the set. {cure}"
        )
    return space


def _marker(siblings: Mapping[str, Tree], key: str, rows: int) -> Leaf:
    shape = getattr(marker := siblings[key], "given_shape", None)
    if shape not in ((rows,), (), (1,)):
        raise TolmanError(
            f"as_set: present names {key!r}, which is {marker!s:.80}. It must hold a flag for each "
            f"of the {rows} rows, or their count."
        )
    return _unseen(marker) if shape == (rows,) else marker


def _unseen(leaf: Box | Choice | Set) -> Leaf:
    """A leaf with an entry for each row, which is kept whatever its length, and is not read."""
    if isinstance(leaf, Set):
        return replace(leaf, is_seen=False)
    if not leaf.shape:
        return leaf
    row = Box(
        np.zeros(leaf.shape[1:], leaf.dtype), np.ones(leaf.shape[1:], leaf.dtype), is_flat=True
    )
    return PaddedSet(row, leaf.shape[0], is_seen=False)
