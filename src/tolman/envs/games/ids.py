"""PettingZoo's ids, such as `classic/tictactoe-v3`, as registrations that can travel to workers."""

import importlib
from importlib.util import find_spec
from typing import Any

from gymnasium.envs.registration import EnvSpec, load_env_creator

from tolman.envs.games.game import PettingZooEnv

NAMESPACES = {
    **dict.fromkeys(["atari", "butterfly", "classic", "sisl"], "pettingzoo"),
    "mpe": "mpe2",
}
"""The package that registers the ids of each."""


class GameSpec(EnvSpec):
    """Its entry point makes a PettingZoo game."""


def game_specs(name: str) -> dict[str, GameSpec]:
    """All the games that are registered, once any package that `name` points to is imported.

    A game with both interfaces gets the parallel one, in which all its players move in one step.
    """
    if not find_spec("pettingzoo"):
        return {}
    if find_spec(package := NAMESPACES.get(name.partition("/")[0], "pettingzoo")):
        importlib.import_module(package)
    zoo = vars(importlib.import_module("pettingzoo"))
    found = zoo.get("aec_registry", {}) | zoo.get("parallel_registry", {})
    return {id_: GameSpec(id_, x.entry_point, kwargs=_defaults(x)) for id_, x in found.items()}


def make_game(spec: GameSpec, /, **arguments: object) -> PettingZooEnv:
    entry: Any = spec.entry_point
    make = load_env_creator(entry) if isinstance(entry, str) else entry
    return make(**spec.kwargs | arguments)


def _defaults(theirs: Any) -> dict[str, object]:
    has_limit = theirs.max_cycles not in (None, -1)
    return {"max_cycles": theirs.max_cycles, **theirs.kwargs} if has_limit else theirs.kwargs
