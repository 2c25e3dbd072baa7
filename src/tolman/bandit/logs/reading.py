"""From a log as people have it to a `Log`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import TypedDict, Unpack

import numpy as np

from tolman.bandit.checks import read_numbers, require
from tolman.bandit.logs.candidates import Candidates, read_candidates
from tolman.bandit.logs.join import EVENT_FIELDS, context_fields, holds_events, join_rewards
from tolman.bandit.logs.log import Log
from tolman.bandit.tables import cells
from tolman.bandit.tables.columns import Categories, Column, column_key
from tolman.bandit.tables.table import Field, Table, Tables, open_table
from tolman.runtime.errors import TolmanError, suggest


class LogOptions(TypedDict, total=False):
    """How to read a log. Column names match regardless of case and outer spaces."""

    action: str
    """The column of the action taken. By default, `action`."""
    reward: str
    """The column of its reward. By default, `reward`."""
    propensity: str | None
    """The column of the probability with which it was taken. By default, `propensity`."""
    candidates: str | None
    """The column that lists the actions on offer. By default `candidates`, if there is one."""
    context: str | Sequence[str]
    """The columns that were known before the choice. `*` in a name matches anything."""
    categorical: str | Sequence[str]
    """Context columns whose numbers are names, such as postcodes."""
    encoding: str
    decimal_comma: bool
    wait: float | None
    """For a `DecisionLog`, the seconds to wait for a reward instead of those that it states."""
    default_reward: float | None
    """For a `DecisionLog`, the reward when none came instead of the one that it states."""


def read_log(
    log: Tables, needs: Mapping[str, bool], *, needs_propensity: bool, **layout: Unpack[LogOptions]
) -> tuple[Log, dict[str, Column]]:
    """The log, and the further columns that `needs` names, as numbers where it says true."""
    if unknown := layout.keys() - LogOptions.__annotations__.keys():
        name = min(unknown)
        raise TolmanError(
            f"There is no option {name!r}. {suggest(name, LogOptions.__annotations__)}"
        )
    roles = _roles(layout, needs_propensity)
    comma, encoding = layout.get("decimal_comma", False), layout.get("encoding", "utf-8")
    with open_table(log, encoding, [field.name for field in roles.values()], "context") as table:
        kinds = _context_kinds(table, layout, roles)
        wanted = [*kinds.items(), *needs.items()]
        further = {f"c{index}": Field(name) for index, (name, _) in enumerate(wanted)}
        warnings = _load(table, roles | further, layout)
        columns = [
            cells.numbers_or_categories(table, column, name, numeric, comma)
            for column, (name, numeric) in zip(further, wanted, strict=True)
        ]
        names, actions, candidates = _actions(table, roles)
        rewards = cells.numbers(table, "reward", roles["reward"].name, comma)
        propensities = _propensities(table, roles["propensity"].name, comma)
    contexts = dict(zip(kinds, columns, strict=False))
    needed = dict(zip(needs, columns[len(kinds) :], strict=True))
    return Log(names, actions, rewards, propensities, candidates, contexts, warnings), needed


def _roles(layout: LogOptions, needs_propensity: bool) -> dict[str, Field]:
    propensity, candidates = layout.get("propensity"), layout.get("candidates")
    required = propensity or needs_propensity
    return {
        "action": Field(layout.get("action", "action")),
        "reward": Field(layout.get("reward", "reward"), numeric=True),
        "propensity": Field(propensity or "propensity", not required, numeric=True),
        "candidates": Field(candidates or "candidates", optional=not candidates),
    }


def _load(table: Table, fields: dict[str, Field], layout: LogOptions) -> tuple[str, ...]:
    warnings = [note for source in table.sources for note in source.warnings]
    wait, default = layout.get("wait"), layout.get("default_reward")
    if holds_events(table):
        if column_key(fields["reward"].name) == "reward":  # There may be none yet.
            fields["reward"] = fields["reward"]._replace(optional=True)
        table.load(fields | EVENT_FIELDS)
        wait = None if wait is None else require("wait", wait, 0, ends=False)
        default = None if default is None else float(read_numbers("default_reward", default, ()))
        warnings += join_rewards(table, wait, default)
    elif wait is None and default is None:
        table.load(fields)
    else:
        raise TolmanError("--wait and --default-reward are for a DecisionLog. Leave them out.")
    if table.one("FROM rows LIMIT 1") is None:
        raise TolmanError(f"{table.sources[0].name} has no decisions. Give a log with some.")
    return tuple(warnings)


def _context_kinds(
    table: Table, layout: LogOptions, roles: dict[str, Field]
) -> dict[str, bool | None]:
    """Each context column, with false if it is declared categorical."""
    outcomes = {column_key(field.name): role for role, field in roles.items()}
    columns = context_fields(table) if holds_events(table) else table.columns
    usable = [name.strip() for name in columns if column_key(name) not in {*outcomes, ""}]
    kinds: dict[str, bool | None] = {}
    for given, numeric in (layout.get("context", ()), None), (layout.get("categorical", ()), False):
        for name in _expand(table, [given] if isinstance(given, str) else given, usable):
            if role := outcomes.get(column_key(name)):
                raise TolmanError(f"{name!r} is the log's {role}. Take it out of the context.")
            spelling = next((each for each in kinds if column_key(each) == column_key(name)), name)
            kinds[spelling] = numeric
    return kinds


def _expand(table: Table, names: Iterable[str], usable: list[str]) -> Iterable[str]:
    """The columns meant: a name as it stands, else a list split at commas, else a pattern."""
    for name in map(str, names):
        if table.has(name) or not re.search("[,*]", name):
            yield name if name in table.columns else name.strip()
        elif "," in name:
            yield from _expand(table, filter(str.strip, name.split(",")), usable)
        else:
            pattern = re.sub(r"[\[?]", r"[\g<0>]", column_key(name))
            yield from [each for each in usable if fnmatchcase(column_key(each), pattern)] or [name]


def _propensities(table: Table, name: str, decimal_comma: bool) -> np.ndarray | None:
    if not table.has(name):
        return None
    values = cells.numbers(table, "propensity", name, decimal_comma)
    if not (sound := (values > 1e-30) & (values <= 1)).all():
        cure = "A propensity is the probability that the action had: above 0, and at most 1."
        cells.refuse(table, "propensity", name, sound, cure)
    return values


def _actions(table: Table, roles: dict[str, Field]) -> tuple[list[str], np.ndarray, Candidates]:
    actions = table.categories("action")
    if not (sound := actions.codes >= 0).all():
        cure = "Name the action that was taken, or remove the row."
        cells.refuse(table, "action", roles["action"].name, sound, cure)
    index = {name: code for code, name in enumerate(actions.names)}
    absent = not table.has(roles["candidates"].name)
    listed = (
        Categories(np.full_like(actions.codes, -1), [])
        if absent
        else table.categories("candidates")
    )
    offers = read_candidates(listed, index)
    if listed.names and not (sound := offers.contain(actions.codes, len(index))).all():
        cure = 'It must list the action taken, as in ["a", "b"] or a|b. See --candidates.'
        cells.refuse(table, "candidates", roles["candidates"].name, sound, cure)
    return list(index), actions.codes, offers
