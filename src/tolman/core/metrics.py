"""The names of metrics. A *figure*, such as `return`, has one for each series that reports it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tolman.core.limits import Limit

Row = dict[str, Any]
"""Metrics by name: one line of `metrics.jsonl`."""


@dataclass(frozen=True)
class Series:
    prefix: str

    def name(self, figure: str) -> str:
        return f"{self.prefix}_{figure}"

    def write(self, figures: Mapping[str, float]) -> Row:
        return {self.name(figure): value for figure, value in figures.items()}

    def read(self, row: Mapping[str, Any]) -> dict[str, float]:
        """The figures of this series in a row."""
        return {split(name)[1]: x for name, x in row.items() if split(name)[0] == self}


TRAINING = Series("episode")
EVALUATION = Series("eval")
AGAINST = Series("against")
LEAST, MOST = Series("least"), Series("most")
"""The bounds of limits, so that whatever shows a row can show those too."""

_SERIES = {x.prefix: x for x in (TRAINING, EVALUATION, AGAINST, LEAST, MOST)}

DIFFERENCE = ("difference", "difference_low", "difference_high")
"""The metrics of an evaluation's return minus that of `against`, and of its interval."""
LOGGED_RETURN = "logged_return"
"""A figure that only an estimate from recorded episodes has."""
AT_CAP = "at_cap"
"""The share of states in which an action without bounds is near the most that its agent allows."""
OUTCOMES = ("win", "draw", "loss")
"""In a game that has winners, the figures of which each episode has one."""
OPPONENTS = {"random": "random moves", "against": "your opponent", "earlier": "earlier policies"}
"""Those that a contest's evaluations play, and what a sentence calls them."""


def split(metric: str) -> tuple[Series | None, str]:
    """Its series and its figure. A metric of the learner's own has no series."""
    prefix, _, figure = metric.partition("_")
    return (_SERIES[prefix], figure) if prefix in _SERIES and figure else (None, metric)


def outcome_figure(outcome: str, opponent: str, team: str | None = None) -> str:
    """The share of games with this outcome against an opponent, for one team or for all."""
    return f"{outcome}_{opponent}" if team is None else f"{outcome}_{opponent}_as_{team}"


def is_for_one_team(figure: str) -> bool:
    return figure.startswith(tuple(outcome_figure(x, y, "") for x in OUTCOMES for y in OPPONENTS))


def is_about_rival(metric: str) -> bool:
    return metric in DIFFERENCE or split(metric)[0] == AGAINST


def write_limits(limits: Mapping[str, Limit]) -> Row:
    row: Row = {}
    for figure, limit in limits.items():
        for series, bound in zip((LEAST, MOST), limit, strict=True):
            if bound is not None:
                row[series.name(figure)] = bound
    return row


def read_limits_in(row: Mapping[str, Any]) -> dict[str, Limit]:
    """The limits of the figures that the row has."""
    least, most, given = LEAST.read(row), MOST.read(row), TRAINING.read(row) | EVALUATION.read(row)
    return {x: Limit(least.get(x), most.get(x)) for x in least | most if x in given}
