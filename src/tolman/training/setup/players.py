"""How an option names a player: a rule, its `module:name`, an actor, a policy file or a run."""

import os
import re
from collections.abc import Callable
from typing import TypeAlias, TypeVar

from tolman.runtime.io.files import expanded
from tolman.runtime.policy import Actor, Policy

PlayerLike: TypeAlias = Callable[..., object] | Actor | Policy | str | os.PathLike[str]

T = TypeVar("T")

OBJECT = "$python"
"""The key under which `config.toml` records the type of an object that it cannot hold."""

_REFERENCE = re.compile(r"[\w.]+:[\w.]+")


def absolute(path: T) -> T | str:
    """A path as an absolute one, in case an environment changes the working directory."""
    return str(expanded(path).absolute()) if isinstance(path, (str, os.PathLike)) else path


def as_option(player: object) -> object:
    """Text may be a path or a `module:name`. A path that exists wins."""
    is_reference = isinstance(player, str) and is_rule(player) and not expanded(player).exists()
    return player if is_reference else absolute(player)


def is_rule(option: object) -> bool:
    """Whether what `as_option` gave, or what a run has recorded of it, is a rule."""
    if isinstance(option, dict):
        return option.get(OBJECT) not in (Actor.__name__, Policy.__name__)
    return bool(_REFERENCE.fullmatch(option)) if isinstance(option, str) else callable(option)
