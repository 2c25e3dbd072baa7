"""A run's plan and agent as `config.toml`, and back."""

import dataclasses
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from tolman.core.plain import from_plain, to_plain
from tolman.core.references import reference_to
from tolman.core.settings import NONE, Settings, field_names
from tolman.runtime.errors import TolmanError
from tolman.runtime.io.files import replacing
from tolman.runtime.trees import named_leaves
from tolman.training.setup.options import Plan

FORMAT = 1
SIZE_LIMIT = 2**20
DEPTH_LIMIT = 32
_LARGEST_ARGUMENT = 4000  # Past this many characters it is data, not a setting.
_PYTHON = "$python"
_ARGUMENTS = ("env_args", "eval_env_args")


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        with Path(path).open("rb") as file:
            data = file.read(SIZE_LIMIT + 1)
        table = tomllib.loads(data.decode("utf-8-sig")) if len(data) <= SIZE_LIMIT else {}
    except OSError as error:
        raise TolmanError(f"Cannot read {path}: {error.strerror}. Give a TOML file.") from None
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise TolmanError(f"{path} is not UTF-8, at line {line}. Save it as UTF-8.") from None
    except ValueError as error:  # A number of thousands of digits is no TOMLDecodeError.
        raise TolmanError(f"{path} is not valid TOML: {error}. Correct that line.") from None
    except RecursionError:
        table = None
    if len(data) > SIZE_LIMIT:
        raise TolmanError(f"{path} is past the limit of 1 MiB for settings. Is it the right file?")
    if table is None or _too_deep(table, DEPTH_LIMIT):
        raise TolmanError(f"{path} nests more than {DEPTH_LIMIT} deep. Flatten it.")
    version = table.pop("format", FORMAT)
    if type(version) is not int or version < 1:
        raise TolmanError(f"In {path}, format is {version!r:.60}; give {FORMAT}, or leave it out.")
    if version > FORMAT:
        raise TolmanError(
            f"{path} has format {version}, and this Tolman reads up to {FORMAT}. "
            "Run: pip install --upgrade tolman"
        )
    return table


def write_config(path: Path, table: Mapping[str, Any]) -> None:
    with replacing(path) as file:
        tomli_w.dump({"format": FORMAT, **table}, file)


def run_table(algorithm: str, plan: Plan, agent: Any, record: Mapping[str, Any]) -> dict[str, Any]:
    """The whole of `config.toml`. `record` holds facts about the run that set nothing."""
    table = {name: plain_setting(value) for name, value in plan if value is not None}
    for name in _ARGUMENTS:
        table[name] = {key: _argument_or_name(x) for key, x in getattr(plan, name).items()}
    settings = plain_setting(agent) if _has_fields(agent) else _by_name(agent)
    return {"algorithm": algorithm, **table, "agent": settings, "record": record}


def plan_from(table: Mapping[str, Any], given: Mapping[str, Any]) -> Plan:
    """The plan that `table` records, with `given` in place of what it holds or could not hold."""
    options = {**table, **given}
    for name in _ARGUMENTS:
        if isinstance(recorded := table.get(name, {}), dict):
            options[name] = {k: from_plain(x) for k, x in recorded.items()} | {
                **given.get(name, {})
            }
    return Plan(**options)


def require_given(name: str, recorded: Any) -> None:
    """Refuse a recorded option that still stands in for a Python object."""
    marker = f"[{_PYTHON!r}]"
    for path, kind in named_leaves(recorded):
        if path.endswith(marker):
            raise TolmanError(
                f"{name}{path.removesuffix(marker)} was a {kind}, which a run's folder cannot "
                f"hold. Give it again from Python, as {name}=..."
            )


def plain_setting(value: Any) -> Any:
    if value is None:
        return NONE
    if isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, (list, tuple)) and not any(hasattr(x, "reset") for x in value):
        return [plain_setting(item) for item in value]
    if isinstance(value, dict):
        return {key: plain_setting(item) for key, item in value.items()}
    if isinstance(value, type) or not _has_fields(value):
        return reference_to(value) or _by_name(value)
    return {name: plain_setting(getattr(value, name)) for name in field_names(value)}


def _has_fields(value: Any) -> bool:
    """Whether its settings alone rebuild it: true of Tolman's own records and of any agent's."""
    is_record = isinstance(value, Settings) or dataclasses.is_dataclass(value)
    ours = type(value).__module__.startswith("tolman.") and not hasattr(value, "reset")
    return is_record and (ours or hasattr(value, "learn") or hasattr(value, "update"))


def _by_name(value: Any) -> dict[str, str]:
    return {_PYTHON: type(value).__name__}


def _argument_or_name(value: Any) -> Any:
    try:
        plain = to_plain(value, for_toml=True)
    except (TypeError, RecursionError):
        return _by_name(value)
    is_data = len(repr(plain)) > _LARGEST_ARGUMENT or _too_deep(plain, DEPTH_LIMIT - 2)
    return _by_name(value) if is_data else plain


def _too_deep(value: Any, room: int) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return room < 0 or any(_too_deep(item, room - 1) for item in items)
