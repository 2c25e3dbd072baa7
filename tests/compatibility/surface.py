"""What programs may rely on. `python -m tests.compatibility.surface` pins it as it is today.

After a release, a line may be added to `surface.txt` but never taken out.
"""

import dataclasses
import importlib
import inspect
from pathlib import Path

import typer

from tolman.cli import app
from tolman.core.settings import Settings
from tools.api import ONLY_GIVEN, PACKAGES, SETTINGS_METHODS, is_public

PINNED = Path(__file__).with_name("surface.txt")


def surface():
    lines = list(_flags("tolman", typer.main.get_command(app)))
    for package in map(importlib.import_module, PACKAGES):
        for name in package.__all__:
            lines += _described(f"{package.__name__}.{name}", getattr(package, name))
    return sorted(set(lines))


def _flags(name, command):
    yield name
    for parameter in command.params:
        yield f"{name} {'/'.join(parameter.opts)}"
    for word, inner in getattr(command, "commands", {}).items():
        yield from _flags(f"{name} {word}", inner)


def _described(name, thing):
    yield name
    if inspect.isfunction(thing):
        yield from _parameters(name, thing)
    elif isinstance(thing, type) and issubclass(thing, Settings):
        yield from (f"{name}({field}=)" for field in thing.model_fields)
        for method in SETTINGS_METHODS:
            if hasattr(thing, method):
                yield from _described(f"{name}.{method}", getattr(thing, method))
    elif isinstance(thing, type):
        yield from _members(name, thing)


def _members(name, kind):
    is_record = dataclasses.is_dataclass(kind) or issubclass(kind, tuple)
    is_ours = getattr(kind.__init__, "__module__", "").startswith("tolman")
    if (is_record or is_ours) and kind.__name__ not in ONLY_GIVEN:
        yield from _parameters(name, kind)
    for base in (base for base in kind.__mro__ if base.__module__.startswith("tolman")):
        for member in [*vars(base), *inspect.get_annotations(base)]:
            if is_public(kind, member):
                yield from _described(f"{name}.{member}", getattr(kind, member, None))


def _parameters(name, function):
    """One line for each, so that a new optional one changes no other line."""
    parameters = [x for x in inspect.signature(function).parameters.values() if x.name != "self"]
    for place, parameter in enumerate(parameters):
        position = "" if parameter.kind >= parameter.KEYWORD_ONLY else f"{place}: "
        default = getattr(parameter.default, "__name__", repr(parameter.default))
        optional = "" if parameter.default is parameter.empty else f"={default}"
        yield f"{name}({position}{parameter.name}{optional})"


if __name__ == "__main__":
    PINNED.write_text("\n".join(surface()) + "\n")
