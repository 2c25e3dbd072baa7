"""From a table with one row for each step to `Episodes`."""

import re
from collections.abc import Collection, Sequence
from itertools import chain, cycle, product
from typing import NamedTuple

import gymnasium
import numpy as np

from tolman.data import inference
from tolman.data.boundaries import Boundaries, TimeColumn, find_boundaries
from tolman.data.columns import features, flags, is_copy, numbers
from tolman.data.episodes import Episodes, Stored
from tolman.data.fitting import Part, fit_columns, with_masks
from tolman.data.options import TableOptions
from tolman.envs.spaces import convert_spaces
from tolman.runtime.errors import TolmanError, import_extra, suggest, warn
from tolman.runtime.labels import Labelled
from tolman.runtime.masks import is_allowed
from tolman.runtime.spaces import Spaces
from tolman.runtime.trees import Tree
from tolman.tables.columns import Categories, Column, column_key, level
from tolman.tables.named import NamedColumns
from tolman.tables.opening import Tables, open_table
from tolman.tables.options import read_options_in

_CLOCKS = ("step", "timestep", "timestamp", "datetime", "time", "t")
"""If no time column is named, the first of these that the table has is searched for gaps."""


class _Roles(NamedTuple):
    """The names of the columns that hold each thing."""

    observation: list[str]
    action: list[str]
    reward: list[str]
    episode: list[str]
    terminated: list[str]
    truncated: list[str]
    mask: list[str]
    costs: list[str]
    time: list[str]


def read_table(data: Tables, options: TableOptions) -> Episodes:
    import_extra("duckdb", "data")
    with open_table(data, _expected(options), read_options_in(dict(options))) as table:
        columns = NamedColumns(table)
        orders, roles = _orders(columns, options), _roles(columns, options)
        _load(columns, roles, orders)
        found = _boundaries(columns, roles, options)

        def read(part: Part, rows: np.ndarray) -> tuple[Tree, Tree]:
            """The space of the observations or the actions, and their stored values."""
            names = getattr(roles, part)
            values = {x: features(columns[x], rows, orders.get(column_key(x))) for x in names}
            space = _space(values, options, part)
            return space, fit_columns(
                values, space, part, lambda x, sound, cure: columns[x].require(sound, cure, rows)
            )

        observed, obs = read("observation", found.observation_rows)
        taken, actions = read("action", found.step_rows)
        spaces = Spaces(observed, taken)
        rewards = [numbers(columns[name], found.step_rows) for name in roles.reward]
        costs = {name: numbers(columns[name], found.step_rows) for name in roles.costs}
        masks = _masks(columns, roles, spaces, actions, found) if roles.mask else None
    if not rewards:
        warn(
            "The table has no column 'reward', so it can only be used for behaviour cloning. "
            "Name the reward's column, as reward=..."
        )
        rewards = [np.zeros(len(found.step_rows))]
    outcomes = rewards[0], found.lengths, found.terminated
    return with_masks(Episodes(spaces, Stored(obs, actions), *outcomes, costs=costs), masks)


def _expected(options: TableOptions) -> list[str]:
    given = [getattr(options, role) or role for role in _Roles._fields]
    names = [name for each in given for name in ([each] if isinstance(each, str) else each)]
    return [*names, *(part for name in names for part in name.split(","))]


def _roles(columns: NamedColumns, options: TableOptions) -> _Roles:
    """A column that is called as its role is need not be named."""
    table, found = columns.table, {}
    for role in _Roles._fields[1:]:
        is_implied = role in ("reward", "episode", "terminated", "truncated") and table.has(role)
        found[role] = columns.expand(getattr(options, role) or (role if is_implied else ()))
    for role in "reward", "terminated", "truncated", "time":
        if len(found[role]) > 1:
            raise TolmanError(f"{role} names {len(found[role])} columns. Name one.")
    if options.split_at_gaps and not options.time:
        raise TolmanError("split_at_gaps needs a time column. Name one, as time=...")
    observation = columns.expand(options.observation, apart_from=chain(*found.values()))
    if not observation or not found["action"]:
        raise TolmanError(
            "Name the columns that the controller saw and those that it set, as observation=[...] "
            f"and action=... The table has: {', '.join(table.columns):.500}."
        )
    outcomes = {column_key(name): role for role in ("action", "reward") for name in found[role]}
    for name in observation:
        if outcome := outcomes.get(column_key(name)):
            raise TolmanError(
                f"{name!r} is the {outcome}, which is not known before acting. Take it out of the "
                "observation."
            )
    found["time"] = found["time"] or [name for name in _CLOCKS if table.has(name)][:1]
    return _Roles(observation, **found)


def _orders(columns: NamedColumns, options: TableOptions) -> dict[str, Sequence[object]]:
    """By its key, each column that was declared categorical, with any order of its values."""
    if isinstance(options.categorical, dict):
        return {column_key(name): order for name, order in options.categorical.items()}
    return {column_key(name): () for name in columns.expand(options.categorical)}


def _load(columns: NamedColumns, roles: _Roles, declared: Collection[str]) -> None:
    read = [*roles.observation, *roles.action, *roles.reward, *roles.costs, *roles.time]
    if unread := [key for key in declared if key not in map(column_key, read)]:
        raise TolmanError(
            f"categorical has {unread[0]!r}, which is not among the columns that are read. "
            f"{suggest(unread[0], read)}"
        )
    columns.add(read, numeric=True)
    columns.add(name for name in read if column_key(name) in declared)
    columns.add([*roles.episode, *roles.terminated, *roles.truncated, *roles.mask])
    columns.load()
    for warning in columns.table.warnings:
        warn(warning)
    if not columns.table.count():
        raise TolmanError(f"{columns.table.name} has no rows. Give a log with at least one.")
    for name, reward in product(roles.observation, roles.reward):
        if is_copy(columns[name], columns[reward]):
            warn(
                f"{name!r} is in the observation, and repeats the reward of its own row. If it is "
                "known only after acting, take it out of the observation."
            )


def _boundaries(columns: NamedColumns, roles: _Roles, options: TableOptions) -> Boundaries:
    groups = np.zeros(columns.table.count(), np.int64)
    for name in roles.episode:
        codes, names = columns[name].categories()
        cure = "Name the episode in every row. Remove any row that holds units or totals."
        columns[name].require(codes >= 0, cure)
        groups = np.unique(groups, return_inverse=True)[1] * len(names) + codes
    ends = {name: flags(columns[name]) for name in (*roles.terminated, *roles.truncated)}
    terminated, truncated = (
        ends[names[0]] == 1 if names else np.zeros(len(groups), bool)
        for names in (roles.terminated, roles.truncated)
    )
    clock = None
    for name in roles.time:
        try:
            times = columns[name].times()
            clock = TimeColumn(name, times, bool(options.time), options.split_at_gaps)
        except TolmanError:
            if options.time:  # A column that nobody named may hold anything.
                raise
    found = find_boundaries(groups, terminated, truncated, clock, columns.table.where)
    for name, values in ends.items():
        is_known = ~np.isnan(values[found.step_rows])
        columns[name].require(is_known, "Write true or false in every row.", found.step_rows)
    return found


def _space(values: dict[str, Column], options: TableOptions, part: Part) -> Tree:
    if (given := getattr(options, f"{part}_space")) is None:
        if part == "observation":
            return inference.observation_space_of(values)
        is_lone = isinstance(options.action, str) and len(values) == 1
        return inference.action_space_of(values, is_lone)
    if not isinstance(given, gymnasium.Space):
        raise TolmanError(f"{part}_space is {given!r:.60}; give a Gymnasium space.")
    other = gymnasium.spaces.Discrete(1)
    pair = (other, given) if part == "action" else (given, other)
    return getattr(convert_spaces(*pair), part)


def _masks(
    columns: NamedColumns, roles: _Roles, spaces: Spaces, actions: Tree, found: Boundaries
) -> np.ndarray:
    """From a column of flags for each option, or from one column of lists."""
    if len(roles.mask) == 1 and spaces.options:
        table = _listed(columns[roles.mask[0]].categories(), spaces)
    elif len(roles.mask) == spaces.options:
        table = np.stack([np.float32(flags(columns[name])) for name in roles.mask], axis=1)
    else:
        raise TolmanError(
            f"mask names {len(roles.mask)} columns, and the action has {spaces.options} options. "
            "Name one for each option, or give an action_space that has those options."
        )
    rows = found.step_rows
    cure = f"Give {spaces.options} flags, as in [1, 0, 1], or the allowed actions, as in a|b."
    for name, is_known in zip(cycle(roles.mask), ~np.isnan(table[rows].T)):
        columns[name].require(is_known, cure, rows)
    cure = "That row's mask forbids it. Correct the mask or the action."
    columns[roles.action[0]].require(is_allowed(spaces, actions, table[rows] == 1), cure, rows)
    return (table != 0)[found.observation_rows]


def _listed(cells: Categories, spaces: Spaces) -> np.ndarray:
    """`[rows, options]` flags, with NaN where a cell lists neither flags nor options."""
    leaf = spaces.choices[0]
    members = leaf.labels if isinstance(leaf, Labelled) else leaf.start.min() + np.arange(leaf.size)
    options = [level(x) for x in members] if len(spaces.choices) == 1 and not leaf.shape else []
    flags = np.full((len(cells.names) + 1, spaces.options), np.nan, np.float32)
    for row, text in zip(flags, cells.names, strict=False):
        apart = "[|,;]" if re.search("[|,;]", text) or text in options else r"\s+"
        words = [level(x.strip(" '\"")) for x in re.split(apart, text.strip("[]() "))]
        is_flags = text[0] in "[(" or not set(words) <= set(options) or len(set(words)) < len(words)
        if is_flags and len(words) == len(row) and set(words) <= {"0", "1", "true", "false"}:
            row[:] = [word in ("1", "true") for word in words]
        elif set(words) <= set(options):
            row[:] = [option in words for option in options]
    return flags[cells.codes]
