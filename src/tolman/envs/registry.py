"""Looks up an id in Gymnasium's or PettingZoo's registry, and gives the factory that makes it."""

import difflib
import functools
import importlib.metadata
import importlib.util
import re
import traceback
from collections.abc import Callable, Iterable
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from tolman.core.references import import_module
from tolman.envs.adapters.atari import make_atari
from tolman.envs.games.ids import NAMESPACES, GameSpec, game_specs, make_game
from tolman.runtime.errors import TolmanError, import_extra

_EXTRAS = {
    "gymnasium.envs.mujoco": ("mujoco", "mujoco"),
    "tolman.envs.tasks.ants": ("mujoco", "mujoco"),
    "gymnasium.envs.box2d": ("Box2D", "box2d"),
}
_ROBOTICS = ("PointMaze_", "AntMaze_", "Fetch", "HandManipulate", "HandReach", "Adroit", "Franka")
_FOUND_BY_TOLMAN = ("gymnasium", "ale_py", "gymnasium_robotics", "tolman")
"""The packages whose ids need no `package:` before them."""
_PACKAGES = {"babyai": "minigrid", "mo": "mo_gymnasium"}
"""The packages of ids whose first word is not the package's name, or that with `_env`."""


def is_id(env: object) -> bool:
    """`module:Name-v0` is Gymnasium's own way to name an id; `module:name` names a factory."""
    return isinstance(env, str) and (":" not in env or "-" in env or "/" in env.partition(":")[2])


def find_spec(name: str) -> EnvSpec:
    module, _, name = name.rpartition(":")
    if module and re.fullmatch(r"\w[\w./-]*", name):  # Nothing is imported for what is no id.
        _import_registering(module, name)
    elif name.startswith("ALE/") or "NoFrameskip" in name:
        import_extra("ale_py", "atari")
    elif name.startswith(_ROBOTICS) and name not in gymnasium.registry:
        import_extra("gymnasium_robotics", "robotics")
    elif name not in gymnasium.registry and importlib.util.find_spec("ale_py"):
        import_module("ale_py")  # Its older ids, such as Pong-v4, look like any other.
    if name in gymnasium.registry:
        return gymnasium.registry[name]
    known = game_specs(name) | gymnasium.registry
    if spec := known.get(re.sub(r"_v(\d+)$", r"-v\1", name)):  # PettingZoo takes both spellings.
        return spec
    raise TolmanError(f"There is no environment {name!r}. {_advice(name, module, known.values())}")


def package_of(spec: EnvSpec, name: str) -> str | None:
    """What another process must import before it knows the id that the user gave as `name`."""
    package = name.rpartition(":")[0] or _module_of(spec).partition(".")[0]
    return None if package in (*_FOUND_BY_TOLMAN, "__main__", "") else package


def is_known_independent(spec: EnvSpec) -> bool:
    """Whether copies are known to share nothing, and to begin each episode from its seed alone."""
    return _module_of(spec).partition(".")[0] in _FOUND_BY_TOLMAN and not spec.additional_wrappers


def constructor_of(spec: EnvSpec) -> Callable[..., Any]:
    """The class or function that takes the id's arguments."""
    entry: Any = spec.kwargs["pure"] if is_compiled(spec) else spec.entry_point
    return load_env_creator(entry) if isinstance(entry, str) else entry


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
    if isinstance(spec, GameSpec):
        return functools.partial(make_game, spec)
    for package, (module, extra) in _EXTRAS.items():
        if str(spec.entry_point).startswith(package):
            import_extra(module, extra)
    # Tolman checks every step itself, and names more of what is wrong.
    makers: dict[str, Any] = {"ale_py": make_atari, "gymnasium_robotics": _make_robot}
    make = makers.get(_module_of(spec).partition(".")[0], gymnasium.make)
    return functools.partial(make, spec, disable_env_checker=True)


def _make_robot(spec: EnvSpec, **arguments: Any) -> gymnasium.Env[Any, Any]:
    try:
        return gymnasium.make(spec, **arguments)
    except AssertionError as error:
        if "joint_type" not in str(traceback.extract_tb(error.__traceback__)[-1].line):
            raise
        raise TolmanError(
            f"Gymnasium-Robotics cannot load {spec.id} with MuJoCo "
            f"{importlib.metadata.version('mujoco')}. Run: pip install 'tolman[robotics]', which "
            "installs an earlier MuJoCo."
        ) from None


def _module_of(spec: EnvSpec) -> str:
    entry = spec.entry_point
    return entry.partition(":")[0] if isinstance(entry, str) else getattr(entry, "__module__", "")


def _import_registering(module: str, name: str) -> None:
    """Some packages register through a plugin's entry point, which Gymnasium 1 no longer loads."""
    import_module(module)
    if name not in gymnasium.registry:
        for plugin in importlib.metadata.entry_points(group="gymnasium.envs"):
            is_its = plugin.module.partition(".")[0] == module.partition(".")[0]
            if is_its and callable(register_all := plugin.load()):
                register_all()


def _advice(name: str, module: str, known: Iterable[EnvSpec]) -> str:
    needed = NAMESPACES.get(name.partition("/")[0])
    if needed and not importlib.util.find_spec(needed):
        return f"It needs another package. Run: pip install {needed}"
    if nearest := _nearest(name, known):
        return f"Did you mean {f'{module}:{nearest}' if module else nearest!r}?"
    if module:
        return (
            f"Importing {module} did not register it. If a submodule does, name that before the "
            "colon. If a function does, call it in a module of your own, and name that module."
        )
    word = re.split(r"[-/]", name.lower())[0]
    for package in (_PACKAGES.get(word, word), f"{word}_env"):
        if "-" in name and package.isidentifier() and importlib.util.find_spec(package):
            return f"If the package {package} registers it, write {package}:{name}."
    return (
        f"If another package registers it, install that and write PACKAGE:{name}. Atari games need "
        "tolman[atari]. Name your own environment as module:factory."
    )


def _nearest(name: str, known: Iterable[EnvSpec]) -> str | None:
    """The newest version of the id with the most similar name. Versions make no two alike."""
    specs = sorted(known, key=lambda spec: spec.version or 0)
    newest = {_unversioned(spec.id): spec.id for spec in specs}
    found = difflib.get_close_matches(_unversioned(name), newest, n=1, cutoff=0.8)
    return newest[found[0]] if found else None


def _unversioned(name: str) -> str:
    return re.sub(r"-v?\d+$", "", name.lower())
