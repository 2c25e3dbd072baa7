"""What an evaluation gives."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tolman.envs.pools.validation import SUCCESS


@dataclass(frozen=True)
class Evaluation:
    """One number for each episode, in the order of their seeds."""

    returns: list[float]
    lengths: list[int]
    tracked: dict[str, list[float]]
    """The tracked `info` values that the environment gave, `success` among them."""

    @property
    def mean_return(self) -> float:
        return float(np.mean(self.returns))

    @property
    def ci95(self) -> tuple[float, float]:
        """Student's 95% interval for the mean return; NaN after a single episode."""
        from scipy.special import stdtrit

        if (count := len(self.returns)) < 2:
            return math.nan, math.nan
        reach = float(stdtrit(count - 1, 0.975) * np.std(self.returns, ddof=1) / math.sqrt(count))
        return self.mean_return - reach, self.mean_return + reach

    @property
    def success_rate(self) -> float | None:
        """The share of episodes whose last word on `success` or `is_success` was yes."""
        said = self.tracked.get(SUCCESS)
        return None if said is None else float(np.mean(np.nan_to_num(said)))

    @property
    def means(self) -> dict[str, float]:
        """The mean `return` and `length`, and that of each tracked value."""
        means = {name: float(np.nanmean(values)) for name, values in self.tracked.items()}
        means |= {} if self.success_rate is None else {SUCCESS: self.success_rate}
        return {"return": self.mean_return, "length": float(np.mean(self.lengths)), **means}

    def __repr__(self) -> str:
        low, high = self.ci95
        interval = f", 95% interval {low:.5g} to {high:.5g}" if len(self.returns) > 1 else ""
        others = "".join(f"; {k} {v:.4g}" for k, v in self.means.items() if k != "return")
        episodes = f"{len(self.returns)} episode{'s' * (len(self.returns) > 1)}"
        return f"Mean return {self.mean_return:.5g} over {episodes}{interval}{others}"


def from_columns(columns: Mapping[str, np.ndarray]) -> Evaluation:
    """From each statistic's value in each episode. A value that was never given is left out."""
    tracked = {name: x.tolist() for name, x in columns.items() if not np.isnan(x).all()}
    returns, lengths = tracked.pop("return"), tracked.pop("length")
    return Evaluation(returns, [int(length) for length in lengths], tracked)


def column(evaluation: Evaluation, name: str) -> list[float]:
    """The values, one for each episode, whose mean is `evaluation.means[name]`."""
    columns = {**evaluation.tracked, "return": evaluation.returns, "length": evaluation.lengths}
    values = np.array(columns[name], float)
    return (np.nan_to_num(values) if name == SUCCESS else values).tolist()


def is_no_worse(scores: list[float], best: float, best_scores: list[float]) -> bool:
    """Whether `scores` average at least `best`, the mean of `best_scores`.

    Where one evaluation was shorter than the other, only the episodes that both played count.
    """
    pairs = [x for x in zip(scores, best_scores, strict=False) if not np.isnan(x).any()]
    if len(scores) == len(best_scores) or not pairs:
        return bool(np.nanmean(scores) >= best)
    return sum(new - old for new, old in pairs) >= 0
