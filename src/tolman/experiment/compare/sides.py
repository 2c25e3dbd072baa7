"""The sides of a comparison, the tasks that they share, and the settings that they do not."""

from collections.abc import Iterator
from typing import Any

from tolman.experiment.compare.groups import Family
from tolman.runtime.errors import TolmanError

Side = dict[str, Family]
"""One line of the table: a family for each task."""


def sides_of(families: list[Family]) -> dict[str, Side]:
    """A named folder with one algorithm on several tasks is one side. Else each family is."""
    sides: dict[str, Side] = {}
    for family in families:
        kin = [x for x in families if x.root == family.root]
        algorithms, tasks = {x.settings.get("algorithm") for x in kin}, {x.task for x in kin}
        is_suite = len(algorithms) == 1 and len(tasks) == len(kin) > 1
        name = str(family.root) if is_suite else family.name
        if family.task in sides.get(name, {}):
            name = f"{name} ({len(sides) + 1})"
        sides.setdefault(name, {})[family.task] = family
    return sides


def common_tasks(sides: dict[str, Side]) -> list[str]:
    (first, tasks), *others = ((name, sorted(side)) for name, side in sides.items())
    for name, theirs in (pair for pair in others if pair[1] != tasks):
        raise TolmanError(
            f"{first} is evaluated on {', '.join(tasks)}, and {name} on {', '.join(theirs)}, so "
            "their scores cannot be compared. Give runs of the same environments."
        )
    return tasks


def differing_settings(sides: list[Side]) -> list[dict[str, Any]]:
    """A setting that only one algorithm has is no difference."""
    tables = [{k: x for task in side for k, x in _flat(side, task)} for side in sides]
    differing = []
    for name in dict.fromkeys(name for table in tables for name in table):
        values = [x.get(name) for x in tables if name in x or not name[1].startswith("agent.")]
        differing += [name] * any(value != values[0] for value in values)
    return [
        {f"{x[0]}{x[1].removeprefix('agent.')}": table[x] for x in differing if x in table}
        for table in tables
    ]


def _flat(side: Side, task: str) -> Iterator[tuple[tuple[str, str], Any]]:
    prefix, settings = f"{task}: " * (len(side) > 1), side[task].settings
    yield from (((prefix, k), x) for k, x in settings.items() if k not in ("agent", "eval_every"))
    agent = settings.get("agent")
    yield from (
        ((prefix, f"agent.{k}"), x) for k, x in (agent if isinstance(agent, dict) else {}).items()
    )
