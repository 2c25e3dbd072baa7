"""From a table with one row for each step to `Episodes`."""

import re
from functools import partial
from typing import NamedTuple

import gymnasium
import numpy as np

from tolman.bandit.spelling import level
from tolman.data import inference
from tolman.data.boundaries import Boundaries, Clock, find_boundaries
from tolman.data.columns import Columns
from tolman.data.episodes import Episodes, Stored
from tolman.data.fitting import Part, fit_columns, is_allowed, with_masks
from tolman.data.layout import Layout
from tolman.envs.spaces import convert_spaces
from tolman.runtime.errors import TolmanError, import_extra, warn
from tolman.runtime.labels import Labelled
from tolman.runtime.spaces import Spaces
from tolman.runtime.trees import Tree
from tolman.tables.columns import Categories, column_key
from tolman.tables.opening import Tables, open_table

_CLOCKS = ("step", "timestep", "timestamp", "datetime", "time", "t")
"""If no time column is named, the first of these that the table has is searched for gaps."""
_DATABASE_BYTES = 600 * 2**20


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


def read_table(data: Tables, layout: Layout) -> Episodes:
    import_extra("duckdb", "data")
    with open_table(data, layout.encoding, _expected(layout), memory=_DATABASE_BYTES) as table:
        columns = Columns(table, layout)
        roles = _roles(columns, layout)
        texts = [*roles.episode, *roles.terminated, *roles.truncated, *roles.mask]
        numbers = [*roles.observation, *roles.action, *roles.reward, *roles.costs, *roles.time]
        columns.load(numbers, texts)
        for name in (x for x in roles.observation for y in roles.reward if columns.is_copy(x, y)):
            warn(
                f"{name!r} is in the observation, and repeats the reward of its own row. If it is "
                "known only after acting, take it out of the observation."
            )
        found = _boundaries(columns, roles, layout)
        observed, obs = _part(columns, roles, layout, "observation", found.observation_rows)
        taken, actions = _part(columns, roles, layout, "action", found.step_rows)
        spaces = Spaces(observed, taken)
        rewards = [columns.numbers(name, found.step_rows) for name in roles.reward]
        costs = {name: columns.numbers(name, found.step_rows) for name in roles.costs}
        masks = _masks(columns, roles, spaces, actions, found) if roles.mask else None
    if not rewards:
        warn(
            "The table has no column 'reward', so it can only be used for behaviour cloning. "
            "Name the reward's column, as reward=..."
        )
    episodes = Episodes(
        spaces, Stored(obs, actions), rewards[0] if rewards else np.zeros(len(found.step_rows)),
        found.lengths, found.terminated, costs=costs,
    )  # fmt: skip
    return with_masks(episodes, masks)


def _expected(layout: Layout) -> list[str]:
    given = [getattr(layout, role) or role for role in _Roles._fields]
    names = [name for each in given for name in ([each] if isinstance(each, str) else each)]
    return [*names, *(part for name in names for part in name.split(","))]


def _roles(columns: Columns, layout: Layout) -> _Roles:
    """A column that is called as its role is need not be named."""
    table, found = columns.table, {}
    for role in _Roles._fields[1:]:
        is_implied = role in ("reward", "episode", "terminated", "truncated") and table.has(role)
        found[role] = columns.names(getattr(layout, role) or (role if is_implied else ()))
    for role in (x for x in ("reward", "terminated", "truncated", "time") if len(found[x]) > 1):
        raise TolmanError(f"{role} names {len(found[role])} columns. Name one.")
    if layout.split_at_gaps and not layout.time:
        raise TolmanError(
            "split_at_gaps needs a time column to find the gaps. Name one, as time=..."
        )
    observation = columns.names(layout.observation, [x for names in found.values() for x in names])
    if not observation or not found["action"]:
        raise TolmanError(
            "Name the columns that the controller saw and those that it set, as observation=[...] "
            f"and action=... The table has: {', '.join(table.columns):.500}."
        )
    outcomes = {column_key(name): role for role in ("action", "reward") for name in found[role]}
    for name in (x for x in observation if column_key(x) in outcomes):
        raise TolmanError(
            f"{name!r} is the {outcomes[column_key(name)]}, which is not known before acting. Take "
            "it out of the observation."
        )
    found["time"] = found["time"] or [name for name in _CLOCKS if table.has(name)][:1]
    return _Roles(observation, **found)


def _boundaries(columns: Columns, roles: _Roles, layout: Layout) -> Boundaries:
    groups = np.zeros(columns.rows, np.int64)
    for name in roles.episode:
        codes, names = columns.text(name)
        if not (sound := codes >= 0).all():
            cure = "Name the episode in every row. Remove any row that holds units or totals."
            columns.refuse(name, sound, cure)
        groups = np.unique(groups, return_inverse=True)[1] * len(names) + codes
    flags = {name: columns.flags(name) for name in (*roles.terminated, *roles.truncated)}
    terminated, truncated = (
        flags[names[0]] == 1 if names else np.zeros(columns.rows, bool)
        for names in (roles.terminated, roles.truncated)
    )
    clock = None
    for name in roles.time:
        try:
            clock = Clock(name, columns.times(name), bool(layout.time), layout.split_at_gaps)
        except TolmanError:
            if layout.time:  # A column that nobody named may hold anything.
                raise
    found = find_boundaries(groups, terminated, truncated, clock, columns.table.where)
    for name, values in flags.items():
        if not (sound := ~np.isnan(values[found.step_rows])).all():
            columns.refuse(name, sound, "Write true or false in every row.", found.step_rows)
    return found


def _part(
    columns: Columns, roles: _Roles, layout: Layout, part: Part, rows: np.ndarray
) -> tuple[Tree, Tree]:
    """The space of the observations or the actions, and their stored values."""
    values = {name: columns.features(name, rows) for name in getattr(roles, part)}
    if (given := layout.space(part)) is not None:
        if not isinstance(given, gymnasium.Space):
            raise TolmanError(f"{part}_space is {given!r:.60}; give a Gymnasium space.")
        other = gymnasium.spaces.Discrete(1)
        pair = (other, given) if part == "action" else (given, other)
        space = getattr(convert_spaces(*pair), part)
    elif part == "observation":
        space = inference.observation_space_of(values)
    else:
        is_lone = isinstance(layout.action, str) and len(values) == 1
        space = inference.action_space_of(values, is_lone)
    return space, fit_columns(values, space, part, partial(columns.refuse, rows=rows))


def _masks(
    columns: Columns, roles: _Roles, spaces: Spaces, actions: Tree, found: Boundaries
) -> np.ndarray:
    """From a column of flags for each option, or from one column of lists."""
    if len(roles.mask) == 1 and spaces.options:
        table = _listed(columns.text(roles.mask[0]), spaces)
    elif len(roles.mask) == spaces.options:
        table = np.stack([np.float32(columns.flags(name)) for name in roles.mask], axis=1)
    else:
        raise TolmanError(
            f"mask names {len(roles.mask)} columns, and the action has {spaces.options} options. "
            "Name one for each option, or give an action_space that has those options."
        )
    rows, is_known = found.step_rows, ~np.isnan(table)
    for place in np.flatnonzero(~is_known[rows].all(axis=0))[:1]:
        cure = f"Give {spaces.options} flags, as in [1, 0, 1], or the allowed actions, as in a|b."
        columns.refuse(roles.mask[place % len(roles.mask)], is_known[rows, place], cure, rows)
    if not (sound := is_allowed(spaces, actions, table[rows] == 1)).all():
        columns.refuse(
            roles.action[0],
            sound,
            "That row's mask forbids it. Correct the mask or the action.",
            rows,
        )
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
