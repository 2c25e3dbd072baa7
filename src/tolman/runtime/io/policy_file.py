"""A policy as a file."""

import os
from dataclasses import fields
from typing import Any, NoReturn

import numpy as np

from tolman.runtime.errors import TolmanError
from tolman.runtime.io.files import read_file, reading, write_file
from tolman.runtime.io.validation import require_sound
from tolman.runtime.model.hierarchy import Hierarchy
from tolman.runtime.model.network import Network
from tolman.runtime.policy import Policy
from tolman.runtime.spaces import Box, Choice, Spaces
from tolman.runtime.trees import Tree, leaves

_LEVELS = ("high", "low")


def save_policy(policy: Policy, path: str | os.PathLike[str], origin: dict[str, Any]) -> None:
    """Write `policy`, with `origin`: plain facts about its training, for people and tools."""
    if not all(np.isfinite(leaf).all() for leaf in leaves(policy.params)):
        raise TolmanError(f"The policy holds NaN or infinity, so {path} was not written.")
    network = pack_network(policy.network)
    write_file(path, "policy", {"network": network, "params": policy.params, "origin": origin})


def unpack_policy(content: Tree) -> Policy:
    """The policy in a file's content. One with a custom torso cannot step until it is given it."""
    for leaf in leaves(content["params"]):
        leaf.flags.writeable = False
    policy = Policy(_unpack_network(content["network"]), content["params"])
    require_sound(policy)
    return policy


def load_policy(path: str | os.PathLike[str]) -> tuple[Policy, dict[str, Any]]:
    """The policy in a file, and its origin."""
    with reading(path, "policy"):
        content = read_file(path, "policy")[1]
        return unpack_policy(content), {**content["origin"]}


def require_torso(*_: Any) -> NoReturn:
    raise TolmanError("This policy has a custom torso: open it with tolman.load(path, torso=...).")


def pack_network(network: Network | Hierarchy) -> dict[str, Any]:
    packed, spaces = {x.name: getattr(network, x.name) for x in fields(network)}, network.spaces
    packed["spaces"] = {
        "observation": _pack(spaces.observation),
        "action": _pack(spaces.action),
        "masked": spaces.masked,
    }
    if isinstance(network, Hierarchy):
        return packed | {level: pack_network(packed[level]) for level in _LEVELS}
    return packed | {"torso": network.torso is not None}


def _unpack_network(packed: dict[str, Any]) -> Network | Hierarchy:
    stored = packed["spaces"]
    spaces = Spaces(_unpack(stored["observation"]), _unpack(stored["action"]), stored["masked"])
    if "period" in packed:
        levels = {level: _unpack_network(packed[level]) for level in _LEVELS}
        return Hierarchy(**{**packed, **levels, "spaces": spaces})
    torso = require_torso if packed["torso"] else None
    return Network(**{**packed, "spaces": spaces, "torso": torso})


def _pack(space: Tree) -> dict[str, Any]:
    if isinstance(space, dict):
        return {"dict": [[key, _pack(part)] for key, part in space.items()]}
    if isinstance(space, tuple):
        return {"tuple": [_pack(part) for part in space]}
    if isinstance(space, Box):
        return {"box": [space.low, space.high]}
    return {"choice": [space.counts, space.start]}


def _unpack(packed: dict[str, Any]) -> Tree:
    ((kind, parts),) = packed.items()
    if kind == "dict":
        return {key: _unpack(part) for key, part in parts}
    if kind == "tuple":
        return tuple(_unpack(part) for part in parts)
    return {"box": Box, "choice": Choice}[kind](*parts)
