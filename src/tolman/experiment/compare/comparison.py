"""Which of some groups of runs is better, and how sure that is."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tolman.core.settings import Settings
from tolman.experiment.compare.groups import RunGroup, find_groups, require_metric
from tolman.experiment.compare.methods import common_tasks, differing_settings, methods_of
from tolman.experiment.compare.statistics import interquartile_mean, probability_of_improvement
from tolman.runtime.errors import TolmanError
from tolman.training.setup.options import Steps
from tolman.training.types import PathLike

ENOUGH_SEEDS = 5
_CHANGE_THE_TASK = ("env_args", "eval_env_args", "wrappers")


@dataclass(frozen=True)
class Comparison:
    """What `compare` found."""

    metric: str
    tasks: list[str]
    """With several, each one's scores are scaled so that its worst run has 0 and its best 1."""
    rows: list[dict[str, Any]]
    """For each group: its `name`, `runs`, `steps`, each task's raw `scores`, their `iqm`, its
    `improvement` on the first group, and the `settings` that differ. The two statistics each have a
    `value`, and the `low` and `high` of a 95% interval."""
    warnings: list[str]


class _ScoredAt(Settings):
    steps: Steps | None


def compare_runs(paths: Iterable[PathLike], metric: str | None, steps: float | None) -> Comparison:
    return compare_groups(find_groups(paths), metric, steps)


def compare_groups(groups: list[RunGroup], metric: str | None, steps: float | None) -> Comparison:
    methods, at = methods_of(groups), _ScoredAt(steps=steps).steps
    tasks = common_tasks(methods)
    is_evaluated = all(group.has("eval_return") for group in groups)
    metric = metric or ("eval_return" if is_evaluated else "episode_return")
    require_metric(metric, groups)
    points = {k: [_points(method[x], metric, at) for x in tasks] for k, method in methods.items()}
    raw = [[x[:, 1] for x in strata] for strata in points.values()]
    scores = raw if len(tasks) == 1 else _scaled(raw)
    rows = [
        {
            "name": name,
            "runs": sum(map(len, strata)),
            "steps": int(min(x[:, 0].min() for x in strata)),
            "scores": {task: x[:, 1].tolist() for task, x in zip(tasks, strata, strict=True)},
            "iqm": interquartile_mean(ours)._asdict(),
            "improvement": None
            if ours is scores[0]
            else probability_of_improvement(ours, scores[0])._asdict(),
            "settings": settings,
        }
        for (name, strata), ours, settings in zip(
            points.items(), scores, differing_settings(list(methods.values())), strict=True
        )
    ]
    return Comparison(metric, tasks, rows, list(_warnings(groups, points, rows, metric)))


def _points(group: RunGroup, metric: str, steps: int | None) -> np.ndarray:
    """Each run's (steps, score)."""
    if not (series := group.series(metric)):
        raise TolmanError(f"{group.name} has no {metric}. Wait for one, or choose a --metric.")
    return np.array([x[-1 if steps is None else abs(x[:, 0] - steps).argmin()] for x in series])


def _scaled(scores: list[list[np.ndarray]]) -> list[list[np.ndarray]]:
    pooled = [np.concatenate(task) for task in zip(*scores, strict=True)]
    return [
        [(x - every.min()) / (np.ptp(every) or 1) for x, every in zip(method, pooled, strict=True)]
        for method in scores
    ]


def _warnings(
    groups: list[RunGroup], points: dict[str, list[np.ndarray]], rows: list[dict[str, Any]],
    metric: str,
) -> Iterator[str]:  # fmt: skip
    if few := [name for name, strata in points.items() if min(map(len, strata)) < ENOUGH_SEEDS]:
        yield (
            f"Too few seeds to tell: {', '.join(few)} {'has' if len(few) == 1 else 'have'} under "
            f"{ENOUGH_SEEDS}, and such intervals are too narrow. Train more with --seeds."
        )
    for row in (x for x in rows[1:] if x["improvement"]["low"] <= 0.5 <= x["improvement"]["high"]):
        yield f"These seeds cannot tell {row['name']} from {rows[0]['name']}."
    for group in (x for x in groups if len(set(map(str, x.seeds))) < len(x.seeds)):
        yield f"{group.name} has a seed twice. Such runs are copies, and narrow the intervals."
    for group in (x for x in groups if x.unfinished):
        yield f"{group.name} has {group.unfinished} unfinished, scored as far as they have come."
    for task in zip(*points.values(), strict=True):
        if (steps := np.concatenate(task)[:, 0]).max() > 1.1 * steps.min():
            span = f"{steps.min():,.0f} to {steps.max():,.0f}"
            yield f"The runs are scored at {span} steps. To score all at one count, give --steps."
    shaped = (name for name in rows[0]["settings"] if name.endswith(_CHANGE_THE_TASK))
    if names := ", ".join(shaped):
        yield f"The groups differ in {names}. Check that {metric} means the same in each."
