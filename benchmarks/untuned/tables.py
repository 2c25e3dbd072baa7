"""Tables of saved runs. A dash is a run that is missing."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean, median

from benchmarks import store
from benchmarks.store import Result
from benchmarks.tabling import met
from benchmarks.untuned import baselines
from benchmarks.untuned.tasks import TASKS
from tools import markdown

Runs = Mapping[str, Sequence[Result | None]]
"""For each task, one entry for each seed."""
Figure = float | None


def scores(runs: Runs, seeds: Sequence[int]) -> str:
    """Scores are not clipped. The last row has the mean over tasks of each column."""
    figures = {name: _score_figures(name, found) for name, found in runs.items()}
    figures["mean"] = [_of_all(fmean, column) for column in zip(*figures.values(), strict=True)]
    columns = ["task", *(f"seed {seed}" for seed in seeds), "median", "mean", "CPU s", "env's"]
    digits = [2] * (len(seeds) + 2) + [0, 0]
    rows = [[name, *map(_shown, row, digits)] for name, row in figures.items()]
    return markdown.table(columns, rows)


def saved(results: Path, label: str, names: Iterable[str]) -> dict[str, list[Result]]:
    """Every saved seed of each task."""
    folder = results / "untuned" / label
    return {
        x: [store.load(path) for path in sorted((folder / x).glob("seed-*.json"))] for x in names
    }


def side_by_side(sides: Mapping[str, Mapping[str, Sequence[Result]]]) -> list[list[str]]:
    """Each side's score on each seed. A side's mean is over the tasks' own means."""
    names = list(next(iter(sides.values())))
    found = {
        name: [
            [baselines.score(run["mean_return"], baselines.load(name)) for run in side[name]]
            for side in sides.values()
        ]
        for name in names
    }
    rows = [
        [name, TASKS[name].tests, f"{TASKS[name].steps:,}"]
        + [", ".join(_shown(x, 2) for x in seeds) or "-" for seeds in found[name]]
        for name in names
    ]
    means = [
        _of_all(fmean, [fmean(seeds) if seeds else None for seeds in side])
        for side in zip(*found.values(), strict=True)
    ]
    medians = [median(found[name][0]) if found[name][0] else None for name in names]
    for row, middle in zip(rows, medians, strict=True):
        row.append(f"a median of 0.70: {met(middle is not None and middle >= 0.7)}")
    verdict = f"0.90: {met(means[0] is not None and means[0] >= 0.9)}"
    rows.append(["mean", "", "", *(_shown(x, 2) for x in means), verdict])
    return [["task", "what makes it hard", "steps", *sides, "target"], *rows]


def _score_figures(name: str, runs: Sequence[Result | None]) -> list[Figure]:
    baseline = baselines.load(name)
    each = [run and baselines.score(run["mean_return"], baseline) for run in runs]
    seconds = ([run and run[key] for run in runs] for key in ("cpu_seconds", "env_cpu_seconds"))
    return [*each, _of_all(median, each), *(_of_all(fmean, x) for x in (each, *seconds))]


def _of_all(summary: Callable[[Iterable[float]], float], figures: Sequence[Figure]) -> Figure:
    """Nothing if any is missing, since a failure left out would flatter the rest."""
    return None if None in figures else summary(figures)


def _shown(figure: Figure, digits: int) -> str:
    return "-" if figure is None else f"{figure:z,.{digits}f}"
