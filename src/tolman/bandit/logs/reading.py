"""From a log as people have it to a `Log`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import NamedTuple, TypeAlias

import numpy as np

from tolman.bandit.checks import read_numbers, require, require_one_of
from tolman.bandit.logs import join
from tolman.bandit.logs.candidates import Candidates, lists_two_spellings, read_candidates
from tolman.bandit.logs.items import read_items, with_items
from tolman.bandit.logs.log import Log
from tolman.bandit.logs.options import LogOptions, open_as
from tolman.bandit.logs.proofreading import check_text, require_no_totals
from tolman.runtime.errors import TolmanError, suggest
from tolman.tables.cells import Cells
from tolman.tables.columns import Categories, Column, column_key, text_key
from tolman.tables.named import NamedColumns
from tolman.tables.opening import Tables
from tolman.tables.spelling import merged, spelling_key
from tolman.tables.table import Field, Table

Needs: TypeAlias = Callable[[NamedColumns], Sequence[str]]
"""Which further columns a caller will read, once it knows those that the log has."""


class OpenLog(NamedTuple):
    """A log, while further columns of it can still be read."""

    log: Log
    columns: NamedColumns


@contextmanager
def open_log(
    data: Tables, layout: LogOptions, needs: Sequence[Needs] = (), *, for_fitting: bool = False
) -> Iterator[OpenLog]:
    """Fitting needs no propensities, and by default takes the context of a `DecisionLog`."""
    _require_known(layout)
    roles = _roles(layout, needs_propensity=not for_fitting)
    names = {role: field.name for role, field in roles.items()}
    barred = {x: f"is the log's {role}. Take it out of the context." for role, x in names.items()}
    with open_as(layout, data, [*names.values()], "context") as table:
        is_decision_log = join.holds_events(table)
        available = join.context_fields(table) if is_decision_log else table.columns
        columns = NamedColumns(table, available, barred)
        context = columns.split(layout.get("context"))
        declared = columns.split(layout.get("categorical"))
        if for_fitting and is_decision_log and layout.get("context") is None:
            context = columns.usable
        items = read_items(layout, declared)
        of_items = set(map(column_key, items[1] if items else ()))
        categorical = [x for x in declared if columns.offers(x) or column_key(x) not in of_items]
        columns.request(chain(context, categorical, *(need(columns) for need in needs)))
        warnings = _load(columns, roles, layout)
        cells = {role: Cells(table, role, name) for role, name in names.items()}
        log = _read(cells, columns.features(context, categorical))
        log = with_items(log, *items) if items else log
        if not is_decision_log:
            require_no_totals(log, cells["action"])
        found = check_text(log, names["action"], declared)
        warnings = [*table.warnings, *warnings, *log.warnings, *found]
        decisions = join.decision_keys(table) if is_decision_log else None
        yield OpenLog(log._replace(warnings=tuple(warnings), decisions=decisions), columns)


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


def _load(columns: NamedColumns, fields: dict[str, Field], layout: LogOptions) -> list[str]:
    """Load `fields`, with a row for each decision. Returns warnings on what was left out."""
    table, warnings = columns.table, []
    if join.holds_events(table):
        if column_key(fields["reward"].name) == "reward":  # There may be none yet.
            fields["reward"] = fields["reward"]._replace(optional=True)
        columns.load(**fields, **join.EVENT_FIELDS)
        warnings += _join(table, layout)
    elif all(layout.get(name) is None for name in ("wait", "default_reward", "repeats")):
        columns.load(**fields)
    else:
        raise TolmanError(
            "--wait, --default-reward and --repeats are for a DecisionLog. Leave them out."
        )
    if not table.count():
        raise TolmanError(f"{table.name} has no decisions. Give a log with at least one.")
    return warnings


def _join(table: Table, layout: LogOptions) -> list[str]:
    wait, default = layout.get("wait"), layout.get("default_reward")
    wait = None if wait is None else require("wait", wait, 0, ends=False)
    default = None if default is None else float(read_numbers("default_reward", default, ()))
    repeats = require_one_of("repeats", layout.get("repeats") or "sum", join.REPEATS)
    waiting, warnings = join.join_rewards(table, wait, default, repeats)
    if not waiting:
        return warnings
    if not table.count():
        raise TolmanError(
            f"All {waiting:,} decisions are still within their wait for a reward. "
            "Try again later, or shorten the wait with --wait SECONDS (in Python, wait=)."
        )
    left_out = f"Decisions left out because their wait for a reward is not over: {waiting:,}."
    return [left_out, *warnings]


def _read(cells: dict[str, Cells], contexts: dict[str, Column]) -> Log:
    names, actions, candidates = _actions(cells["action"], cells["candidates"])
    rewards, propensities = cells["reward"].numbers(), _propensities(cells["propensity"])
    return Log(names, actions, rewards, propensities, candidates, contexts)


def _propensities(cells: Cells) -> np.ndarray | None:
    if not cells.table.has(cells.name):
        return None
    values = cells.numbers()
    cure = (
        "A propensity is the probability with which the logged action was chosen. It must be "
        "above 0, and at most 1."
    )
    cells.require((values > 1e-30) & (values <= 1), cure)
    return values


def _actions(taken: Cells, offered: Cells) -> tuple[list[str], np.ndarray, Candidates]:
    """Two spellings are one action, unless a service or a row's candidates tell them apart."""
    table, written = taken.table, taken.categories()
    taken.require(written.codes >= 0, "Name the action that was taken, or remove the row.")
    is_listed = table.has(offered.name)
    listed = offered.categories() if is_listed else Categories(np.full_like(written.codes, -1), [])
    is_exact = join.holds_events(table) or lists_two_spellings(listed)
    key = text_key if is_exact else spelling_key
    codes, names = merged(written, key)
    if lost := sorted(set(written.names) - set(names)):
        kept = next(name for name in names if key(name) == key(lost[0]))
        table.warnings.append(
            f"Spellings in {taken.name!r} that are read as another action's: {len(lost):,}, such "
            f"as {lost[0]!r:.60} for {kept!r:.60}. If they are different actions, rename one."
        )
    index = {name: code for code, name in enumerate(names)}
    candidates = read_candidates(listed, index, key)
    if listed.names:
        cure = 'It must list the action taken, as in ["a", "b"] or a|b. See --candidates.'
        offered.require(candidates.contain(codes, len(index)), cure)
    return list(index), codes, candidates
