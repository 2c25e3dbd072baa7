"""Finding the runs under some folders, and telling which are seeds of one another."""

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tolman.runtime.errors import TolmanError, suggest, warn
from tolman.runtime.io.files import expanded
from tolman.training.run import Run
from tolman.training.storage.folder import SEED, Folder, Row

DEPTH = 3
"""How far below a folder runs are looked for."""

_UNFELT = (
    "seed", "record", "workers", "worker_timeout", "worker_restarts", "checkpoint_every",
    "log_every", "tensorboard",
)  # fmt: skip


@dataclass(frozen=True)
class Family:
    """Runs with the same settings, each read once because it may still be growing."""

    name: str
    root: Path
    """The folder that the user named."""
    settings: dict[str, Any]
    curves: list[list[Row]]
    seeds: list[Any]
    unfinished: int

    @property
    def task(self) -> str:
        """What its returns are measured on. A compiled twin is the same task."""
        env = self.settings.get("eval_env", self.settings.get("env"))
        name = next(iter(env.values()), "") if isinstance(env, dict) else env
        return str(name).removeprefix("tolman/").rpartition(":")[2]

    def has(self, metric: str) -> bool:
        return any(metric in row for curve in self.curves for row in curve)

    def series(self, metric: str, axis: str = "steps") -> list[np.ndarray]:
        """The `[points, 2]` `axis` and `metric` of each run that has the metric."""
        points = ([(x[axis], x[metric]) for x in curve if metric in x] for curve in self.curves)
        return [np.array(x, float) for x in points if x]


def find_families(paths: Iterable[str | os.PathLike[str]]) -> list[Family]:
    """Seeds are grouped by their folder, and the runs that are named one by one all together."""
    found: dict[tuple[Path | None, Path | None, str], tuple[Path, dict[Path, Run]]] = {}
    for path in (x.path if isinstance(x, Run) else expanded(x) for x in paths):
        for run in list(_runs_under(path, DEPTH)) or [Run(path)]:  # Which says what is wrong.
            group = run.path.parent if run.path.name.startswith(SEED) else None
            above = group if run.path == path else path
            key = above, group, json.dumps(_settings(run), sort_keys=True, default=str)
            found.setdefault(key, (above or path, {}))[1][run.path.resolve()] = run
    families = [_family(root, key[1], list(x.values())) for key, (root, x) in found.items()]
    if not (families := [family for family in families if family.curves]):
        raise TolmanError("No run has written a row of metrics yet. Give runs that have begun.")
    return families


def metric_names(families: Iterable[Family]) -> list[str]:
    rows = (row for family in families for curve in family.curves for row in curve)
    return list(dict.fromkeys(name for row in rows for name in row))


def require_metric(metric: str, families: list[Family]) -> None:
    if metric not in (known := metric_names(families)):
        raise TolmanError(f"These runs have no metric {metric!r}. {suggest(metric, known)}")


def _runs_under(path: Path, depth: int) -> Iterator[Run]:
    folder = Folder(path)
    if folder.config.is_file():
        yield Run(path)
    elif depth and path.is_dir():
        inside = [x.path for x in folder.seeds()] or sorted(path.iterdir())
        for inner in (x for x in inside if not x.name.startswith(".")):
            yield from _runs_under(inner, depth - 1)


def _settings(run: Run) -> dict[str, Any]:
    settings = {name: value for name, value in run.config.items() if name not in _UNFELT}
    if isinstance(settings.get("env"), dict):  # An object, of which only the type is there.
        settings["env"] = run._record().get("environment", settings["env"])
    return settings


def _family(root: Path, group: Path | None, runs: list[Run]) -> Family:
    curves = {run: rows for run in runs if (rows := run.metrics)}
    for run in (run for run in runs if run not in curves):
        warn(f"{run.path} has no metrics yet, and is left out.")
    settings, first = _settings(runs[0]), runs[0].path
    short = [run for run, x in curves.items() if x[-1]["steps"] < settings.get("steps", 0)]
    unfinished = sum(not run._has_stopped() for run in short)
    name = first if len(runs) == 1 else group or f"{first} and {len(runs) - 1} more"
    seeds = [run.config.get("seed") for run in curves]
    return Family(str(name), root, settings, list(curves.values()), seeds, unfinished)
