"""Which of a table's columns holds what: as the user named them, or by their usual names."""

import re
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from tolman.data.clocks import clock_candidates
from tolman.data.options import TableOptions
from tolman.data.origin import RewardFunction
from tolman.data.rewards import find_function
from tolman.data.successors import successor_names
from tolman.runtime.errors import TolmanError, suggest
from tolman.tables.columns import column_key
from tolman.tables.named import NamedColumns

DONE = re.compile(r"(is|episode|ep)?done(s|flag)?|islast|(episode|ep)ends?|endofepisode")
"""A flag of such a name is true at both kinds of end."""
_USUAL = {
    "action": re.compile("actions?"),
    "reward": re.compile("rewards?|rew"),
    "episode": re.compile("(episode|eps?|trajectory|traj)(id|idx|index|no|num|number)|episode|ep"),
    "terminated": re.compile("(is)?(terminated|terminals?|terminations?)"),
    "truncated": re.compile(
        "(is|(infos?)?timelimit)?(truncated|truncations?|trunc|timeouts?|timedout)"
    ),
    "done": DONE,
    "starts": re.compile("isfirst|episodestarts?"),
}
"""The field's names for each thing, in small letters alone."""
FLAGS = ("terminated", "truncated", "done", "starts")


class Roles(NamedTuple):
    """The names of the columns that hold each thing."""

    observation: list[str]
    action: list[str]
    reward: list[str]
    episode: list[str]
    terminated: list[str]
    truncated: list[str]
    done: list[str]
    starts: list[str]
    mask: list[str]
    costs: list[str]
    time: list[str]
    clocks: list[str]
    """If `time` was not given, the columns that may hold it."""
    guessed: list[str]
    """The flags that were found by another name than their role's. They may be something else."""
    categorical: dict[str, Sequence[object]]
    """By its key, each column that was declared categorical, with any order of its values."""
    function: RewardFunction | None
    successors: dict[str, str]
    """For each observed column that has one, the column of its next values."""

    def settled(self, flags: list[str]) -> "Roles":
        """Once it is known that only these of the `guessed` columns hold `flags`."""

        def kept(names: list[str]) -> list[str]:
            return [name for name in names if name in flags or name not in self.guessed]

        return self._replace(
            observation=[name for name in self.observation if name not in flags],
            terminated=kept(self.terminated),
            truncated=kept(self.truncated),
            done=kept(self.done),
            starts=kept(self.starts),
            guessed=flags,
        )


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def expected_names(options: TableOptions) -> list[str]:
    """Those that the table's header is likely to have."""
    roles = [role for role in Roles._fields if role in TableOptions.model_fields]
    given = [getattr(options, role) or role for role in roles if role != "categorical"]
    names = [x for each in given for x in (each if isinstance(each, tuple) else [str(each)])]
    return [*names, *(part for name in names for part in name.split(","))]


def find_roles(columns: NamedColumns, options: TableOptions) -> Roles:
    function = find_function(options.reward, columns.table)
    given = {role: getattr(options, role, None) for role in (*_USUAL, "mask", "costs", "time")}
    given["reward"] = given["reward"] if function is None else ()
    found = {role: columns.expand(names or ()) for role, names in given.items()}
    for role, most in ("reward", 1), ("terminated", 1), ("truncated", 1), ("time", 2):
        if len(found[role]) > most:
            raise TolmanError(f"{role} names {len(found[role])} columns. Name one.")
    taken = {column_key(x) for x in chain(columns.split(options.observation), *found.values())}
    if given["terminated"] == "":
        given["done"] = ""
    for role in _USUAL:
        if given[role] is None:
            found[role] = _usual(columns, role, taken)
    guessed = [
        name
        for role in FLAGS
        for name in found[role]
        if given[role] is None and column_key(name) not in ("terminated", "truncated")
    ]
    apart = set(chain(*found.values())).difference(guessed)
    observation = columns.expand(options.observation, apart_from=apart)
    named = {column_key(x) for x in chain(columns.split(options.observation), *found.values())}
    successors = successor_names(
        observation, [x for x in columns.usable if column_key(x) not in named]
    )
    later = set(successors.values())
    if all(name in successors or name in later for name in observation):
        observation = [name for name in observation if name not in later]
    _require_observation(columns, observation, found)
    read = [*observation, *found["action"], *found["reward"], *found["costs"], *found["time"]]
    names = ["timestamp"] if columns.table.has("timestamp") else []
    others = set(map(column_key, chain(*found.values())))
    clocks = [x for x in clock_candidates([*columns.usable, *names]) if column_key(x) not in others]
    return Roles(
        observation,
        **found,
        clocks=clocks if options.time is None else [],
        guessed=guessed,
        categorical=_categorical(columns, options, read),
        function=function,
        successors=successors if options.time != "" else {},
    )


def _usual(columns: NamedColumns, role: str, taken: set[str]) -> list[str]:
    """The role's own name counts even if the column is also observed, and before any other."""
    if role in ("action", "reward", "episode") and columns.table.has(role):
        return [role]
    names = [x for x in columns.usable if _USUAL[role].fullmatch(plain_name(x))]
    is_own = role in ("terminated", "truncated")
    names = [x for x in names if column_key(x) not in taken or (is_own and column_key(x) == role)]
    return names if role in (*FLAGS, "episode") else names[:1]


def _require_observation(
    columns: NamedColumns, observation: list[str], found: dict[str, list[str]]
) -> None:
    if not observation or not found["action"]:
        raise TolmanError(
            "Name the columns that the controller saw and those that it set, as observation=[...] "
            f"and action=... The table has: {', '.join(columns.table.columns):.500}."
        )
    outcomes = {column_key(name): role for role in ("action", "reward") for name in found[role]}
    for name in observation:
        if outcome := outcomes.get(column_key(name)):
            raise TolmanError(
                f"{name!r} is the {outcome}, which is not known before acting. Take it out of the "
                "observation."
            )


def _categorical(
    columns: NamedColumns, options: TableOptions, read: list[str]
) -> dict[str, Sequence[object]]:
    given = options.categorical
    orders = given if isinstance(given, dict) else dict.fromkeys(columns.expand(given), ())
    keys = set(map(column_key, read))
    if unread := [name for name in orders if column_key(name) not in keys]:
        raise TolmanError(
            f"categorical has {unread[0]!r}, which is not among the columns that are read. "
            f"{suggest(unread[0], read)}"
        )
    return {column_key(name): order for name, order in orders.items()}
