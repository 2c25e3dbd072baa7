"""From a log as people have it to a `Log`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

import numpy as np

from tolman.bandit.checks import read_numbers, require
from tolman.bandit.logs import join
from tolman.bandit.logs.candidates import Candidates, read_candidates
from tolman.bandit.logs.columns import NamedColumns
from tolman.bandit.logs.items import read_items, with_items
from tolman.bandit.logs.log import Log
from tolman.bandit.logs.options import LogOptions
from tolman.bandit.logs.proofreading import check_text
from tolman.runtime.errors import TolmanError, suggest
from tolman.tables import cells
from tolman.tables.columns import Categories, Column, column_key
from tolman.tables.opening import Tables, open_table
from tolman.tables.table import Field, Table

Needs: TypeAlias = Callable[[NamedColumns], Sequence[str]]
"""Which further columns a caller will read, once it knows those that the log has."""


class OpenLog(NamedTuple):
    """A log, while further columns of it can still be read."""

    log: Log
    columns: NamedColumns
    table: Table


@contextmanager
def open_log(
    data: Tables, layout: LogOptions, needs: Sequence[Needs] = (), *, for_fitting: bool = False
) -> Iterator[OpenLog]:
    """Fitting needs no propensities, and by default takes the context of a `DecisionLog`."""
    _require_known(layout)
    roles = _roles(layout, needs_propensity=not for_fitting)
    names = {role: field.name for role, field in roles.items()}
    with open_table(data, layout.get("encoding", "utf-8"), [*names.values()], "context") as table:
        is_decision_log = join.holds_events(table)
        available = join.context_fields(table) if is_decision_log else table.columns
        columns = NamedColumns(table, available, names, layout.get("decimal_comma", False))
        context = columns.split(layout.get("context"))
        declared = columns.split(layout.get("categorical"))
        if for_fitting and is_decision_log and layout.get("context") is None:
            context = columns.usable
        items = read_items(layout, declared)
        of_items = set(map(column_key, items[1] if items else ()))
        categorical = [
            name for name in declared if columns.offers(name) or column_key(name) not in of_items
        ]
        columns.request(
            [*context, *categorical, *(name for need in needs for name in need(columns))]
        )
        warnings = _load(table, roles | columns.fields, layout)
        log = _read(table, roles, columns.features(context, categorical), layout)
        log = with_items(log, *items) if items else log
        warnings += [*log.warnings, *check_text(log, names["action"], declared)]
        yield OpenLog(log._replace(warnings=tuple(warnings)), columns, table)


def read_log(data: Tables, layout: LogOptions, *, for_fitting: bool = False) -> Log:
    with open_log(data, layout, for_fitting=for_fitting) as opened:
        return opened.log


def _require_known(layout: LogOptions) -> None:
    known = LogOptions.__annotations__
    if unknown := layout.keys() - known.keys():
        raise TolmanError(f"There is no option {min(unknown)!r}. {suggest(min(unknown), known)}")


def _roles(layout: LogOptions, needs_propensity: bool) -> dict[str, Field]:
    propensity, candidates = layout.get("propensity"), layout.get("candidates")
    required = propensity or needs_propensity
    return {
        "action": Field(layout.get("action", "action")),
        "reward": Field(layout.get("reward", "reward"), numeric=True),
        "propensity": Field(propensity or "propensity", not required, numeric=True),
        "candidates": Field(candidates or "candidates", optional=not candidates),
    }


def _load(table: Table, fields: dict[str, Field], layout: LogOptions) -> list[str]:
    """Load `fields`, with a row for each decision. Returns warnings on what was left out."""
    warnings = [warning for source in table.sources for warning in source.warnings]
    wait, default = layout.get("wait"), layout.get("default_reward")
    if join.holds_events(table):
        if column_key(fields["reward"].name) == "reward":  # There may be none yet.
            fields["reward"] = fields["reward"]._replace(optional=True)
        table.load(fields | join.EVENT_FIELDS)
        wait = None if wait is None else require("wait", wait, 0, ends=False)
        default = None if default is None else float(read_numbers("default_reward", default, ()))
        counts = join.join_rewards(table, wait, default)
        counts.require_settled()
        warnings += [*counts.about_waiting(), *counts.about_rewards()]
    elif wait is None and default is None:
        table.load(fields)
    else:
        raise TolmanError("--wait and --default-reward are for a DecisionLog. Leave them out.")
    if table.one("FROM rows LIMIT 1") is None:
        raise TolmanError(
            f"{table.sources[0].name} has no decisions. Give a log with at least one."
        )
    return warnings


def _read(
    table: Table, roles: dict[str, Field], contexts: dict[str, Column], layout: LogOptions
) -> Log:
    comma = layout.get("decimal_comma", False)
    names, actions, candidates = _actions(table, roles)
    rewards = cells.numbers(table, "reward", roles["reward"].name, comma)
    propensities = _propensities(table, roles["propensity"].name, comma)
    return Log(names, actions, rewards, propensities, candidates, contexts)


def _propensities(table: Table, name: str, decimal_comma: bool) -> np.ndarray | None:
    if not table.has(name):
        return None
    values = cells.numbers(table, "propensity", name, decimal_comma)
    if not (sound := (values > 1e-30) & (values <= 1)).all():
        cure = (
            "A propensity is the probability with which the logged action was chosen. It must be "
            "above 0, and at most 1."
        )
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
    candidates = read_candidates(listed, index)
    if listed.names and not (sound := candidates.contain(actions.codes, len(index))).all():
        cure = 'It must list the action taken, as in ["a", "b"] or a|b. See --candidates.'
        cells.refuse(table, "candidates", roles["candidates"].name, sound, cure)
    return list(index), actions.codes, candidates
