"""A run's running totals: everything in a checkpoint that is neither agent nor environment."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from tolman.core.settings import NonNegative, Total

RECENT = 10
"""Episode statistics are means over the last this many iterations in which any episode ended."""


@dataclass
class Counters:
    iteration: Annotated[int, Field(ge=0, lt=2**31)] = 0
    steps: Total = 0
    episodes: Total = 0
    seconds: NonNegative = 0.0
    reviewed_steps: Total = 0
    """The steps at the last iteration that has had its evaluation, callback and row."""
    unreviewed: dict[str, int | float] | None = None
    """The metrics of an iteration that has not."""
    best: float = -math.inf
    evaluation: dict[str, float] = field(default_factory=dict)
    """The latest evaluation's metrics."""
    env_attributes: dict[str, Any] = field(default_factory=dict)
    """All that `set_env` has been given."""
    recent: list[dict[str, tuple[float, int]]] = field(default_factory=list)
    """For each statistic, its sum and how many episodes gave it."""

    def add(self, steps: int, episodes: dict[str, np.ndarray]) -> None:
        self.iteration += 1
        self.steps += steps
        if count := len(episodes["return"]):
            self.episodes += count
            given = {name: x[~np.isnan(x)] for name, x in episodes.items()}
            totals = {name: (float(x.sum()), len(x)) for name, x in given.items()}
            self.recent = [*self.recent[1 - RECENT :], totals]

    def metrics(self) -> dict[str, Any]:
        row: dict[str, Any] = {
            "steps": self.steps,
            "seconds": round(self.seconds, 3),
            "iteration": self.iteration,
            "episodes": self.episodes,
        }
        for name in self.recent[-1] if self.recent else ():
            given = [totals[name] for totals in self.recent if name in totals]
            if count := sum(count for _, count in given):
                row[f"episode_{name}"] = sum(total for total, _ in given) / count
        return row
