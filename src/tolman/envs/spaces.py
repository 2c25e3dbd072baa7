"""From Gymnasium's spaces to the runtime's, and whether two of those agree."""

from collections.abc import Collection, Iterator
from itertools import zip_longest
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from tolman.envs.set_spaces import linked, padded_set, sequence_set, warn_of_undeclared_picks
from tolman.envs.sets import PickDeclaration, declaration_of, parts_of
from tolman.runtime.errors import TolmanError, suggest
from tolman.runtime.labels import Labelled
from tolman.runtime.spaces import Box, Choice, Leaf, RowChoice, Set, Spaces
from tolman.runtime.spaces.offsets import with_offsets_from_bounds
from tolman.runtime.trees import Tree, leaves, named_leaves

DEPTH_LIMIT = 32

_INSTEAD = {
    "Text": "Encode it as a MultiDiscrete.",
    "MissionSpace": "Encode it as a MultiDiscrete.",
    "Sequence": "To choose one row of a Sequence in the observation, use tolman.envs.Pick.",
    "Graph": "Give its nodes and its edges as two Sequences.",
    "OneOf": "Use a Dict of all the alternatives, with a Discrete to say which one holds.",
}


class Labels(gym.Discrete[np.int64]):
    """A compiled environment has the positions of these labels, and its players have the labels."""

    def __init__(self, labels: np.ndarray) -> None:
        super().__init__(len(labels))
        self.labels = labels


def convert_spaces(
    observation: gym.Space[Any], action: gym.Space[Any], ignore_keys: Collection[str] = ()
) -> Spaces:
    """`ignore_keys` are left out of the observation. A nested key is written as `outer.inner`."""
    _check_keys(observation, ignore_keys)
    seen = _convert(observation, "observation_space", ignore_keys)
    taken = with_offsets_from_bounds(_convert(action, "action_space", None))
    spaces = linked(seen, taken, dict(_picks(action)))
    for name, space in (("observation_space", spaces.observation), ("action_space", spaces.action)):
        if not sum(leaf.size for leaf in leaves(space)):
            cure = "Ignore fewer keys." if ignore_keys else "Give it at least one number."
            raise TolmanError(f"{name} is empty. {cure}")
    warn_of_undeclared_picks(spaces)
    return spaces


def keys_unknown_to(trained: Tree, space: gym.Space[Any], prefix: str = "") -> Iterator[str]:
    """The keys of an observation space that a policy was trained without."""
    if isinstance(trained, Set) and isinstance(space, gym.Sequence):
        trained, space = trained.row, space.feature_space
    known = dict(enumerate(trained)) if isinstance(trained, tuple) else trained
    for key, part in parts_of(space) if isinstance(known, dict) else ():
        if key in known:
            yield from keys_unknown_to(known[key], part, f"{prefix}{key}.")
        elif isinstance(space, gym.Dict) and known.keys() <= space.keys() and key != "action_mask":
            yield f"{prefix}{key}"


def _picks(space: gym.Space[Any], path: str = "") -> Iterator[tuple[str, PickDeclaration]]:
    if isinstance(declared := declaration_of(space), PickDeclaration):
        yield path, declared
    for key, part in parts_of(space):
        yield from _picks(part, f"{path}[{key!r}]")


def _keys(space: gym.Space[Any], prefix: str = "") -> Iterator[str]:
    space = space.feature_space if isinstance(space, gym.Sequence) else space
    for key, part in parts_of(space):
        yield from [f"{prefix}{key}"] if isinstance(space, gym.Dict) else []
        yield from _keys(part, f"{prefix}{key}.")


def _check_keys(space: gym.Space[Any], ignore_keys: Collection[str]) -> None:
    keys = list(_keys(space)) if ignore_keys else []
    for key in ignore_keys:
        if key not in keys:
            cure = suggest(key, keys) if keys else "Only a Dict observation has keys."
            raise TolmanError(f"ignore_keys has {key!r}, which the observation lacks. {cure}")
        if key == "action_mask":
            raise TolmanError("ignore_keys has 'action_mask', but the policy needs its mask.")


def _convert(
    space: gym.Space[Any],
    path: str,
    ignored: Collection[str] | None,
    prefix: str = "",
    key: str | None = None,
    depth: int = 0,
) -> Tree:
    """`key` is that of the innermost `Dict` around `space`. In an action, `ignored` is `None`."""
    if depth > DEPTH_LIMIT:
        raise TolmanError(f"{path} is nested more than {DEPTH_LIMIT} deep. Flatten it.")
    if isinstance(space, (gym.Dict, gym.Tuple)):
        is_dict, parts = isinstance(space, gym.Dict), {}
        for name, part in parts_of(space):
            if (dotted := f"{prefix}{name}") not in (ignored or ()):
                inside = f"{dotted}.", dotted if is_dict else key, depth + 1
                parts[name] = _convert(part, f"{path}[{name!r}]", ignored, *inside)
        return parts if is_dict else tuple(parts.values())
    if isinstance(space, gym.Sequence) and ignored is not None:
        row = _convert(space.feature_space, f"{path}[:]", ignored, prefix, key, depth + 1)
        return sequence_set(row, space.stack, declaration_of(space), path)
    if isinstance(space, gym.Box):
        box, declared = Box(np.array(space.low), np.array(space.high)), declaration_of(space)
        return box if declared is None or ignored is None else padded_set(box, declared, path)
    if isinstance(space, Labels):
        return Labelled.of(space.labels)
    if isinstance(space, gym.Discrete):
        return Choice(np.array(space.n, np.int64), np.array(space.start, space.dtype))
    if isinstance(space, gym.MultiDiscrete):
        return Choice(space.nvec.astype(np.int64), np.array(space.start, space.dtype))
    if isinstance(space, gym.MultiBinary):
        return Choice(np.full(space.shape, 2, np.int64), np.zeros(space.shape, space.dtype))
    kind = type(space).__name__
    supported = (
        "Use gymnasium.spaces' Box, Discrete, MultiDiscrete, MultiBinary, Tuple, Dict or Sequence."
    )
    cure = _INSTEAD.get(kind, supported)
    if key is not None and ignored is not None:
        cure += f" Or leave it out, with ignore_keys=[{key!r}] or --ignore-key {key}."
    raise TolmanError(f"{path} is a {kind}, which Tolman cannot learn with. {cure}")


def require_same_spaces(trained: Spaces, given: Spaces, name: str) -> None:
    """Refuse an environment that a policy does not fit."""
    if problem := misfit(trained, given, name):
        raise TolmanError(
            f"{problem} Use an environment with the same spaces, and the same wrappers. For a "
            "policy from a table, give read_episodes the environment's observation_space and "
            "action_space, and train again."
        )


def misfit(trained: Spaces, given: Spaces, name: str) -> str | None:
    """A sentence on the first difference that matters. Observation bounds may differ."""
    for part in ("observation", "action"):
        ours, theirs = (dict(named_leaves(getattr(x, part))) for x in (trained, given))
        for path in [*ours, *theirs]:
            if not _agree(ours.get(path), theirs.get(path), bounds=part == "action"):
                return (
                    f"The policy's {part}{path} is {ours.get(path, 'absent')}, but in {name} it is "
                    f"{theirs.get(path, 'absent')}."
                )
    return None


def _agree(ours: Leaf | None, theirs: Leaf | None, bounds: bool) -> bool:
    """Sets may have room for different numbers of rows."""
    if isinstance(ours, Set) and isinstance(theirs, Set):
        pairs = zip_longest(named_leaves(ours.row), named_leaves(theirs.row), fillvalue=("", None))
        return ours.is_seen == theirs.is_seen and all(
            a[0] == b[0] and _agree(a[1], b[1], bounds) for a, b in pairs
        )
    if isinstance(ours, RowChoice) and isinstance(theirs, RowChoice):
        return ours.start == theirs.start and str(ours.with_room(theirs.most)) == str(theirs)
    if isinstance(ours, Box) and isinstance(theirs, Box):
        if bounds:
            return np.array_equal(ours.low, theirs.low) and np.array_equal(ours.high, theirs.high)
        return ours.shape == theirs.shape and ours.is_image == theirs.is_image
    return isinstance(ours, Choice) and str(ours) == str(theirs)
