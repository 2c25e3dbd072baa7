"""The cases, what each is measured against, and the table of their saved results."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import gymnasium

from benchmarks import seeds
from benchmarks.sets import tasks
from benchmarks.store import Result
from benchmarks.tabling import Tabled, flat, met

EPISODES = 400


class Yardstick(NamedTuple):
    """The policy's mean return is divided by that of the first rule."""

    env: Callable[[], gymnasium.Env]
    rules: Mapping[str, Callable[..., int]]
    target: str
    is_met: Callable[[float], bool]


class Case(NamedTuple):
    env: Callable[[], gymnasium.Env]
    steps: int
    yardsticks: Mapping[str, Yardstick]


_DISPATCHING = {
    f"ATC, K = {x:g}": partial(tasks.apparent_tardiness_cost, look_ahead=x) for x in (2, 1, 3)
}
_PACKING = {"the optimum": tasks.best_packing, "best ratio first": tasks.best_ratio}

CASES = {
    "tardiness": Case(
        tasks.Tardiness, 100_000,
        {
            "tardiness, 8 to 16 jobs": Yardstick(
                tasks.Tardiness, _DISPATCHING, "under 1", lambda x: x < 1
            ),
            "tardiness, 24 jobs": Yardstick(
                partial(tasks.Tardiness, 24, 24), _DISPATCHING, "at most 1.15", lambda x: x <= 1.15
            ),
        },
    ),
    "knapsack": Case(
        tasks.Knapsack, 40_000,
        {
            "value packed, 10 to 20 items": Yardstick(
                tasks.Knapsack, _PACKING, "at least 0.98", lambda x: x >= 0.98
            )
        },
    ),
}  # fmt: skip


def sets(results: Path) -> Tabled:
    """The results that were read, and a table whose first line is its headings."""
    table = [
        ["measure", "steps", "CPU seconds", "divided by", "by seed", "other rules", "target"],
    ]
    found = seeds.saved(results, "sets", CASES)
    table += [
        _row(runs, *x) for name, runs in found.items() for x in CASES[name].yardsticks.items()
    ]
    return flat(found), table


def _row(runs: list[Result], measure: str, yardstick: Yardstick) -> list[str]:
    base, *others = yardstick.rules

    def ratios(player: str) -> list[float]:
        return [seed[measure][player] / seed[measure][base] for seed in runs]

    verdict = met(all(map(yardstick.is_met, ratios("policy"))))
    return [
        measure,
        f"{runs[0]['steps']:,}",
        f"{median(seed['cpu_seconds'] for seed in runs):.0f}",
        base,
        ", ".join(f"{x:.3f}" for x in ratios("policy")),
        "; ".join(f"{rule}: {fmean(ratios(rule)):.3f}" for rule in others),
        f"{yardstick.target} for every seed: {verdict}",
    ]
