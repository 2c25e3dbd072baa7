"""What went wrong with a finished run, if anything did, and what to try."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

import numpy as np

from tolman.core.metrics import EVALUATION, TRAINING, Row, Series
from tolman.judging.words import counted

Trivial = Mapping[str, Sequence[float]]
"""For each trivial way to play, its returns on the first validation episodes. There may be none."""

_ADVICE = (
    "Try more steps. If the observation leaves out something that matters, add it, or set "
    "memory=gru. If rewards come long after the actions that earn them, set gamma=0.998."
)


def diagnose(returns: Sequence[float], rows: list[Row], trivial: Trivial) -> str | None:
    """The most basic thing that is wrong. `returns` are those of the policy's last evaluation."""
    return next(_findings(returns, rows, trivial), None)


def _findings(returns: Sequence[float], rows: list[Row], trivial: Trivial) -> Iterator[str]:
    trained = _returns(rows, TRAINING)
    if trained and np.allclose([*trained, *returns], trained[0], rtol=1e-6, atol=0):
        yield (
            f"Every episode returned {trained[0]:g}, so the agent never saw a reward to learn "
            "from. Try more steps, add a small reward for progress, or start some episodes nearer "
            "to the goal."
        )
    for name, theirs in trivial.items():
        if theirs and (ours := fmean(returns[: len(theirs)])) <= fmean(theirs):
            yield (
                f"The policy is no better than {name}: it returns {ours:.4g}, against "
                f"{fmean(theirs):.4g} on the same {counted(len(theirs), 'episode')}. {_ADVICE}"
            )
    if rise := _late_rise(_returns(rows, EVALUATION), returns):
        yield (
            f"The policy was still improving: its evaluation rose from {rise[0]:.4g} to "
            f"{rise[1]:.4g} in the last third of the run. Train it again with more steps."
        )


def _returns(rows: list[Row], series: Series) -> list[float]:
    return [row[name] for row in rows if (name := series.name("return")) in row]


def _late_rise(earlier: list[float], returns: Sequence[float]) -> tuple[float, float] | None:
    """The best evaluation of the first two thirds and the last one, if that is clearly higher."""
    if len(earlier) < 3:
        return None
    before, last = max(earlier[: 2 * (len(earlier) + 1) // 3]), fmean(returns)
    noise = 2 * float(np.std(returns)) / len(returns) ** 0.5
    return (before, last) if last - before > max(noise, 0.2 * (last - min(earlier))) else None
