"""Looks up an id in Gymnasium's registry, and gives the factory that makes it."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from tolman.core.references import import_module
from tolman.envs.adapters.atari import make_atari
from tolman.runtime.errors import TolmanError, import_extra, suggest

_EXTRAS = {
    "gymnasium.envs.mujoco": ("mujoco", "mujoco"),
    "tolman.envs.tasks.ants": ("mujoco", "mujoco"),
    "gymnasium.envs.box2d": ("Box2D", "box2d"),
}
_ROBOTICS = ("PointMaze_", "AntMaze_", "Fetch", "HandManipulate", "HandReach")


def is_id(env: Any) -> bool:
    """`module:Name-v0` is Gymnasium's own way to name an id; `module:name` names a factory."""
    return isinstance(env, str) and (":" not in env or "-" in env or "/" in env.partition(":")[2])


def find_spec(name: str) -> EnvSpec:
    module, _, name = name.rpartition(":")
    if module:
        import_module(module)
    elif name.startswith("ALE/") or "NoFrameskip" in name:
        import_extra("ale_py", "atari")
    elif name.startswith(_ROBOTICS) and name not in gymnasium.registry:
        import_extra("gymnasium_robotics", "robotics")
    if name not in gymnasium.registry:
        versions = [
            key
            for key, spec in gymnasium.registry.items()
            if (spec.namespace, spec.name) == (None, name)
        ]
        nearest = (
            f"Did you mean {versions[-1]!r}?" if versions else suggest(name, gymnasium.registry)
        )
        raise TolmanError(
            f"There is no environment {name!r}. {nearest} Name your own as module:factory, and "
            "another package's as package:Name-v0."
        )
    return gymnasium.registry[name]


def register(specs: Iterable[EnvSpec]) -> None:
    """Another process has not seen what a script registered."""
    for spec in specs:
        gymnasium.registry.setdefault(spec.id, spec)


def is_compiled(spec: EnvSpec) -> bool:
    return spec.namespace == "tolman" and "pure" in spec.kwargs


def is_atari(spec: EnvSpec) -> bool:
    return str(spec.entry_point).startswith("ale_py.")


def draws_with_pygame(spec: EnvSpec) -> bool:
    places = ("classic_control", "toy_text", "tolman.envs.tasks.classic")
    return any(part in f"{spec.entry_point} {spec.kwargs.get('pure')}" for part in places)


def factory_for(spec: EnvSpec) -> Callable[..., Any]:
    """It holds the whole spec, so that a worker need not have seen the registration."""
    for package, (module, extra) in _EXTRAS.items():
        if str(spec.entry_point).startswith(package):
            import_extra(module, extra)
    # Tolman checks every step itself, and names more of what is wrong.
    make = make_atari if is_atari(spec) else gymnasium.make
    return functools.partial(make, spec, disable_env_checker=True)
