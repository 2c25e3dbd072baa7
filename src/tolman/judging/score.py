"""What makes one player better than another."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np

from tolman.core.limits import Limit
from tolman.judging.difference import Difference
from tolman.judging.intervals import ALPHA, Interval, cost_interval, standard_error

Figures = Mapping[str, np.ndarray]
"""What a judge measured: for each name, such as `return`, one number for each episode."""

Standing = Literal["kept", "broken", "unclear"]

_MARGIN = 2
"""In standard errors."""


@dataclass(frozen=True)
class Score:
    """A figure to raise or to lower, within any limits on other figures."""

    key: str = "return"
    sign: int = 1
    """1 if the highest is best, and -1 if the lowest is."""
    limits: Mapping[str, Limit] = field(default_factory=dict)

    @classmethod
    def parse(
        cls, text: str, known: Collection[str], limits: Mapping[str, Limit] | None = None
    ) -> Self:
        """A minus sign before a name means the lowest, unless it is part of a `known` name."""
        if text.startswith("-") and text not in known:
            return cls(text[1:], -1, limits or {})
        return cls(text, 1, limits or {})

    @property
    def description(self) -> str:
        """The words that follow "the policy" or "the trial"."""
        words = f"with the {'highest' if self.sign > 0 else 'lowest'} mean {self.key} in evaluation"
        if self.sign > 0 and self.key not in ("return", "success"):
            return f"{words} (for the lowest, set best_by to -{self.key})"
        return words

    def of(self, figures: Figures) -> np.ndarray:
        """Its figure in each episode, or NaN where there is none."""
        return figures.get(self.key, np.full(len(figures["return"]), np.nan))

    def compare(self, ours: Sequence[Figures], theirs: Figures, alpha: float = ALPHA) -> Difference:
        """On the same episodes. `ours` has the figures of one player, or those of several seeds."""
        found = Difference.of([self.of(x) for x in ours], self.of(theirs), self.sign, alpha)
        we, they = self.standing(ours, alpha), self.standing([theirs], alpha)
        if we == "kept" and (they == "broken" or found.verdict == "win"):
            return replace(found, verdict="win")
        if they == "kept" and (we == "broken" or found.verdict == "loss"):
            return replace(found, verdict="loss")
        return replace(found, verdict="unclear")

    def standing(self, players: Sequence[Figures], alpha: float = ALPHA) -> Standing:
        """Whether all of these players keep all the limits."""
        each = {x for figures in players for x, _ in self.check_limits(figures, alpha).values()}
        if "broken" in each:
            return "broken"
        return "unclear" if "unclear" in each else "kept"

    def check_limits(self, figures: Figures, alpha: float) -> dict[str, tuple[Standing, Interval]]:
        """A limit is kept if the whole interval is inside it, and broken if none of it is."""
        checks: dict[str, tuple[Standing, Interval]] = {}
        for name, limit in self.limits.items():
            found = cost_interval(_known(figures[name]), limit.bounds[-1][0], alpha)
            nearest = np.clip(limit.bounds[0][0], found.low, found.high)
            if math.isnan(found.low):
                checks[name] = "unclear", found
            elif not (limit.excess(found.low) or limit.excess(found.high)):
                checks[name] = "kept", found
            else:
                checks[name] = "broken" if limit.excess(nearest) else "unclear", found
        return checks

    def excess(self, means: Mapping[str, float]) -> float:
        """How far these means are outside all the limits together. It is 0 inside."""
        return sum(limit.excess(means.get(name, 0)) for name, limit in self.limits.items())

    def outside_in_words(self, means: Mapping[str, float]) -> str:
        """The limits that these means are outside. It is empty if there are none."""
        return ", and ".join(
            f"{name} averages {means[name]:.4g} and must be {limit}"
            for name, limit in self.limits.items()
            if name in means and limit.excess(means[name])
        )

    def order(self, policies: Sequence[Figures], is_paired: bool = True) -> list[int]:
        """The places of a run's policies, which are given oldest first, from the best to the worst.

        Those that keep the limits with a margin come first. Among them, the newest has had the most
        training, so another passes it only by more than the noise of their shared episodes.
        """
        classes = [self._class_of(x) for x in policies]
        newest = self.of(policies[max(range(len(policies)), key=lambda x: (classes[x], x))])

        def lead(scores: np.ndarray) -> float:
            if not is_paired:
                noise = _MARGIN * np.nan_to_num(standard_error(newest))
                return (
                    0 if scores is newest else self.sign * (scores.mean() - newest.mean()) - noise
                )
            count = min(len(scores), len(newest))
            gains = _known(self.sign * (scores[:count] - newest[:count]))
            return gains.mean() - np.nan_to_num(standard_error(gains)) if len(gains) else -math.inf

        keys = [(classes[at], lead(self.of(x)), at) for at, x in enumerate(policies)]
        return [at for *_, at in sorted(keys, reverse=True)]

    def _class_of(self, figures: Figures) -> tuple[float, bool]:
        """Higher is better: minus the excess over the limits, and whether there is a margin."""
        means, has_margin = {}, True
        for name, limit in self.limits.items():
            costs = _known(figures[name])
            means[name], margin = float(costs.mean()), _MARGIN * standard_error(costs)
            ends = means[name] - margin, means[name] + margin
            has_margin &= not (math.isnan(margin) or any(map(limit.excess, ends)))
        return -self.excess(means), has_margin


def _known(values: np.ndarray) -> np.ndarray:
    return values[~np.isnan(values)]
