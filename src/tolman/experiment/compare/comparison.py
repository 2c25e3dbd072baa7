"""Which of some groups of runs is better, and how sure that is."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tolman.core.settings import Settings
from tolman.experiment.compare.groups import Family, find_families, require_metric
from tolman.experiment.compare.sides import common_tasks, differing_settings, sides_of
from tolman.experiment.compare.statistics import interquartile_mean, probability_of_improvement
from tolman.runtime.errors import TolmanError
from tolman.training.setup.options import Steps

ENOUGH_SEEDS = 5
_SHAPING = ("env_args", "eval_env_args", "wrappers")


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


class _When(Settings):
    steps: Steps | None


def compare_runs(
    paths: Iterable[str | os.PathLike[str]], metric: str | None, steps: float | None
) -> Comparison:
    return compare_families(find_families(paths), metric, steps)


def compare_families(families: list[Family], metric: str | None, steps: float | None) -> Comparison:
    sides, at = sides_of(families), _When(steps=steps).steps
    tasks = common_tasks(sides)
    is_evaluated = all(family.has("eval_return") for family in families)
    metric = metric or ("eval_return" if is_evaluated else "episode_return")
    require_metric(metric, families)
    points = {k: [_points(side[x], metric, at) for x in tasks] for k, side in sides.items()}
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
            points.items(), scores, differing_settings(list(sides.values())), strict=True
        )
    ]
    return Comparison(metric, tasks, rows, list(_cautions(families, points, rows, metric)))


def _points(family: Family, metric: str, steps: int | None) -> np.ndarray:
    """Each run's (steps, score)."""
    if not (series := family.series(metric)):
        raise TolmanError(f"{family.name} has no {metric}. Wait for one, or choose a --metric.")
    return np.array([x[-1 if steps is None else abs(x[:, 0] - steps).argmin()] for x in series])


def _scaled(scores: list[list[np.ndarray]]) -> list[list[np.ndarray]]:
    pooled = [np.concatenate(task) for task in zip(*scores, strict=True)]
    return [
        [(x - every.min()) / (np.ptp(every) or 1) for x, every in zip(side, pooled, strict=True)]
        for side in scores
    ]


def _cautions(
    families: list[Family], points: dict[str, list[np.ndarray]], rows: list[dict[str, Any]],
    metric: str,
) -> Iterator[str]:  # fmt: skip
    if few := [name for name, strata in points.items() if min(map(len, strata)) < ENOUGH_SEEDS]:
        yield (
            f"Too few seeds to tell: {', '.join(few)} {'has' if len(few) == 1 else 'have'} under "
            f"{ENOUGH_SEEDS}, and such intervals are too narrow. Train more with --seeds."
        )
    for row in (x for x in rows[1:] if x["improvement"]["low"] <= 0.5 <= x["improvement"]["high"]):
        yield f"These seeds cannot tell {row['name']} from {rows[0]['name']}."
    for family in (x for x in families if len(set(map(str, x.seeds))) < len(x.seeds)):
        yield f"{family.name} has a seed twice. Such runs are copies, and narrow the intervals."
    for family in (x for x in families if x.unfinished):
        yield f"{family.name} has {family.unfinished} unfinished, scored as far as they have come."
    for task in zip(*points.values(), strict=True):
        if (steps := np.concatenate(task)[:, 0]).max() > 1.1 * steps.min():
            span = f"{steps.min():,.0f} to {steps.max():,.0f}"
            yield f"The runs are scored at {span} steps. To score all at one count, give --steps."
    shaped = (name for name in rows[0]["settings"] if name.endswith(_SHAPING))
    if names := ", ".join(shaped):
        yield f"The groups differ in {names}. Check that {metric} means the same in each."
