"""A request to train, put together from a settings file and the flags that override it."""

import os
from collections.abc import Mapping
from typing import Any

from tolman.core.settings import field_names
from tolman.core.synonyms import suggest_setting
from tolman.runtime.errors import TolmanError
from tolman.training.setup import config
from tolman.training.setup.design import Request
from tolman.training.setup.options import Plan
from tolman.training.setup.presets import agent_class


def combine(
    algorithm: str, path: str | os.PathLike[str] | None, settings: Mapping[str, Any],
    flags: Mapping[str, Any],
) -> Request:  # fmt: skip
    """A file may be a run's own `config.toml`, or any part of one.

    The agent's settings go in its `[agent]` table or at its top. `--set` takes options too, as no
    option shares a setting's name.
    """
    own = field_names(agent_class(algorithm))
    table = {} if path is None else config.read_toml(path)
    table.pop("record", None)
    if str(written_for := table.pop("algorithm", algorithm)).lower() != algorithm.lower():
        raise TolmanError(f"{path} is for {written_for}, not {algorithm}. Change one of the two.")
    inner = table.pop("agent", {})
    if not isinstance(inner, dict):
        raise TolmanError(f"In {path}, agent must be a table of settings, headed [agent].")
    if twice := table.keys() & inner.keys():
        raise TolmanError(f"{path} sets {twice.pop()} both at its top and in [agent]. Keep one.")
    given = {**table, **inner, **settings}
    known = [*own, *Plan.model_fields]
    for name in (name for name in given if own and name not in known):
        raise TolmanError(f"{algorithm} has no setting {name!r}. {suggest_setting(name, known)}")
    recorded = {name: given.pop(name) for name in Plan.model_fields if name in given}
    if isinstance(recorded.get("track"), dict):
        flags = {**flags, "track": recorded["track"] | flags["track"]}
    plan = config.plan_from(recorded, {name: x for name, x in flags.items() if x != {}})
    for name, value in [*plan, ("agent", given)]:
        config.require_given(name, value)
    return Request(algorithm, given, {x: getattr(plan, x) for x in plan.model_fields_set})
