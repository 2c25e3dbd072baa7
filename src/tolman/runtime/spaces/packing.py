"""Spaces as a policy file holds them."""

from dataclasses import fields
from typing import Any

from tolman.runtime.errors import require_range
from tolman.runtime.labels import Labelled
from tolman.runtime.spaces import Box, Choice, Leaf, PaddedSet, RowChoice, Set, Spaces
from tolman.runtime.spaces.leaves import INPUT_LIMIT
from tolman.runtime.trees import Tree, leaves

_LEAVES: dict[str, type[Leaf]] = {
    x.kind: x for x in (Box, Choice, Labelled, RowChoice, Set, PaddedSet)
}


def pack_spaces(spaces: Spaces) -> dict[str, Any]:
    return {
        "observation": pack_space(spaces.observation),
        "action": pack_space(spaces.action),
        "masked": spaces.masked,
        "masks_only_padding": spaces.masks_only_padding,
    }


def unpack_spaces(packed: dict[str, Any]) -> Spaces:
    spaces = Spaces(unpack_space(packed["observation"]), unpack_space(packed["action"]))
    return spaces.with_masks(packed["masked"] and not packed["masks_only_padding"])


def validate_space(space: Tree, frames: int = 1) -> None:
    width = sum(leaf.validated_width() for leaf in leaves(space))
    require_range("space's size", frames * width, INPUT_LIMIT)


def pack_space(space: Tree) -> dict[str, Any]:
    if isinstance(space, dict):
        return {"dict": [[key, pack_space(part)] for key, part in space.items()]}
    if isinstance(space, tuple):
        return {"tuple": [pack_space(part) for part in space]}
    parts = {field.name: getattr(space, field.name) for field in fields(space)}
    return {space.kind: [pack_space(x) if name == "row" else x for name, x in parts.items()]}


def unpack_space(packed: dict[str, Any]) -> Tree:
    ((kind, parts),) = packed.items()
    if kind == "dict":
        return {key: unpack_space(part) for key, part in parts}
    if kind == "tuple":
        return tuple(unpack_space(part) for part in parts)
    if issubclass(_LEAVES[kind], Set):
        parts = [unpack_space(parts[0]), *parts[1:]]
    return _LEAVES[kind](*parts)
