"""Finding the runs under some folders, and telling which are seeds of one another."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tolman.core.limits import Limit, read_limits
from tolman.core.metrics import EVALUATION, Row, split
from tolman.core.tracking import limits_by_name, meanings
from tolman.judging.naming import OBJECT
from tolman.judging.score import Score
from tolman.loading import Which, policy_file
from tolman.runtime.errors import TolmanError, suggest, warn
from tolman.runtime.io.files import PathLike, expanded
from tolman.runtime.io.policy_file import load_policy
from tolman.runtime.trees import named_leaves
from tolman.training.run import Run
from tolman.training.settings.config import differences, with_defaults
from tolman.training.settings.options import UNLIMITED, RunOptions
from tolman.training.storage.folder import SEED, Folder
from tolman.training.stored import StoredRun

DEPTH = 3
"""How far below a folder runs are looked for."""

_IGNORED = {
    "seed",
    "record",
    *(name for name in RunOptions.model_fields if not RunOptions.declaration(name).affects_results),
}


@dataclass(frozen=True)
class RunGroup:
    """Runs with the same settings, each read once because it may still be growing."""

    name: str
    root: Path
    """The folder that the user named."""
    settings: dict[str, Any]
    curves: list[list[Row]]
    unfinished: list[Run]
    runs: list[Run]
    """One for each of `curves`."""

    @property
    def task(self) -> str:
        """What its returns are measured on. A compiled twin is the same task."""
        env = self.settings.get("eval_env", self.settings.get("env"))
        name = next(iter(env.values()), "") if isinstance(env, dict) else env
        return str(name).removeprefix("tolman/").rpartition(":")[2]

    @property
    def minimised(self) -> str | None:
        """The figure that its `best_by` names with a minus sign, if any."""
        score = Score.parse(str(self.settings["best_by"]), self.meanings)
        return score.key if score.sign < 0 else None

    @property
    def meanings(self) -> dict[str, str]:
        """The names of its tracked figures, and what each is."""
        return meanings(self.settings["track"])

    @property
    def limits(self) -> dict[str, Limit]:
        return limits_by_name(self.settings["track"], read_limits(self.settings["limits"]))

    def has(self, metric: str) -> bool:
        return any(metric in row for curve in self.curves for row in curve)

    def series(self, metric: str, axis: str = "steps") -> list[np.ndarray]:
        """The `[points, 2]` `axis` and `metric` of each run that has the metric."""
        points = ([(x[axis], x[metric]) for x in curve if metric in x] for curve in self.curves)
        return [np.array(x, float) for x in points if x]

    def final_scores(self, metric: str, which: Which) -> list[tuple[int, float]]:
        """The steps of each run that has the metric, and its chosen policy's value or its last."""
        found = []
        for run, curve in zip(self.runs, self.curves, strict=True):
            if values := {row["steps"]: row[metric] for row in curve if metric in row}:
                chosen = last = max(values)
                if split(metric)[0] == EVALUATION and (file := policy_file(run, which)).exists():
                    chosen = load_policy(file)[1].get("steps", last)
                found.append((last, values.get(chosen, values[last])))
        return found


def find_groups(
    paths: Iterable[PathLike], env_args: Mapping[str, object] | None = None
) -> list[RunGroup]:
    """Seeds are grouped by their folder, and the runs that are named one by one all together."""
    found: dict[tuple[Path | None, Path | None, int], tuple[Path, dict[Path, Run]]] = {}
    distinct: list[dict[str, Any]] = []
    for named in paths:
        path = named.path if isinstance(named, Run) else expanded(named)
        objects = named.stored.given if isinstance(named, Run) else {}
        # If there is no run, opening the folder as one says what is wrong.
        for opened in list(_runs_under(path, DEPTH)) or [Run(StoredRun.at(path))]:
            stored = StoredRun(opened.stored.folder, objects)
            run = Run(stored.with_given({"eval_env_args": env_args or {}}))
            parent = run.path.parent if run.path.name.startswith(SEED) else None
            above = parent if run.path == path else path
            key = above, parent, _number_among(distinct, _settings(run))
            found.setdefault(key, (above or path, {}))[1][run.path.resolve()] = run
    groups = [
        _read_group(root, key[1], runs)
        for key, (root, alike) in found.items()
        for runs in _told_apart(list(alike.values()))
    ]
    if not (groups := [group for group in groups if group.curves]):
        raise TolmanError("No run has written a row of metrics yet. Give runs that have begun.")
    return groups


def metric_names(groups: Iterable[RunGroup]) -> list[str]:
    rows = (row for group in groups for curve in group.curves for row in curve)
    return list(dict.fromkeys(name for row in rows for name in row))


def require_metric(metric: str, groups: list[RunGroup]) -> None:
    if metric not in (known := metric_names(groups)):
        raise TolmanError(f"These runs have no metric {metric!r}. {suggest(metric, known)}")


def _runs_under(path: Path, depth: int) -> Iterator[Run]:
    folder = Folder(path)
    if folder.config.is_file():
        yield Run(StoredRun.at(path))
    elif depth and path.is_dir():
        inside = [x.path for x in folder.seeds()] or sorted(path.iterdir())
        for inner in inside:
            if not inner.name.startswith("."):
                yield from _runs_under(inner, depth - 1)


def _settings(run: Run) -> dict[str, Any]:
    settings = {k: x for k, x in with_defaults(run.config).items() if k not in _IGNORED}
    if len(set(settings["teams"].values())) > 1:  # In a contest, it is an opponent.
        settings["against"] = run.config.get("against")
    if isinstance(settings.get("env"), dict):  # An object, of which only the type is there.
        settings["env"] = run.stored.record.get("environment", settings["env"])
    return settings


def _number_among(distinct: list[dict[str, Any]], settings: dict[str, Any]) -> int:
    """The index of the same settings in `distinct`, to which new ones are added."""
    for number, other in enumerate(distinct):
        if not differences(other, settings):
            # The fuller table stands for both, so that a newer setting can still tell runs apart.
            distinct[number] = max(other, settings, key=lambda table: len(repr(table)))
            return number
    distinct.append(settings)
    return len(distinct) - 1


def _told_apart(runs: list[Run]) -> list[list[Run]]:
    """No folder holds a secret or an object. If a seed repeats, the runs may differ in one."""
    is_partial = any(f"[{OBJECT!r}]" in path for path, _ in named_leaves(_settings(runs[0])))
    if is_partial and len({run.config.get("seed") for run in runs}) < len(runs):
        return [[run] for run in runs]
    return [runs]


def _read_group(root: Path, parent: Path | None, runs: list[Run]) -> RunGroup:
    """Runs with one seed are copies, and no further evidence. The longest stands for them all."""
    curves = {run: run.metrics for run in runs}
    by_seed: dict[str, Run] = {}
    for run in sorted(runs, key=lambda x: -x.steps):
        if not curves[run]:
            warn(f"{run.path} has no metrics yet, and is left out.")
        elif (kept := by_seed.setdefault(str(run.config.get("seed")), run)) is not run:
            warn(f"{run.path} has the same settings and seed as {kept.path}, and is left out.")
    settings, first = _settings(runs[0]), runs[0].path
    name = first if len(runs) == 1 else parent or f"{first} and {len(runs) - 1} more"
    runs = [run for run in runs if run in by_seed.values()]
    unfinished = [run for run in runs if not _has_ended(run)]
    return RunGroup(str(name), root, settings, [curves[run] for run in runs], unfinished, runs)


def _has_ended(run: Run) -> bool:
    """A run that has `time` stops learning before that is used up, and then concludes."""
    config, stored = run.config, run.stored
    if stored.has_stopped or run.steps >= config.get("steps", UNLIMITED):
        return True
    is_concluded = stored.folder.load_conclusion() is not None
    return "time" in config and (is_concluded or run.seconds > 0.9 * config["time"])
