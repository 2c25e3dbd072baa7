"""Comparing the policies of a race's candidates on the same episodes."""

import time
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tolman.judging.intervals import LEAST_EPISODES, standard_error
from tolman.judging.judge import Judge
from tolman.judging.result import Evaluation, joined
from tolman.judging.runner import NeverEnds
from tolman.judging.score import Figures, Score
from tolman.runtime.player import Player
from tolman.training.settings.options import RunOptions
from tolman.training.validation import choosing_figures

_SHARE, _MOST_EPISODES = 0.025, 2000
"""The share is of the run's time, or else of its steps."""
_FAR_BEHIND = 4
"""In standard errors."""


class Standings(NamedTuple):
    figures: dict[int, Figures]
    """A policy whose episode never ends has figures only if it has out-earned all the others."""
    scores: dict[int, float]
    """Each policy's mean. For one that stopped early, it is the leader's, less the gap by then."""
    errors: dict[int, Exception]


def compare_policies(players: Mapping[int, Player], judge: Judge, options: RunOptions) -> Standings:
    """Those that are far behind stop playing, which leaves more episodes for the close ones."""
    parts: dict[int, list[Evaluation]] = {at: [] for at in players}
    errors, playing, score = dict[int, Exception](), [*players], options.score
    is_fixed = options.scenarios or judge.starts_over
    most = options.eval_episodes if is_fixed else _MOST_EPISODES
    played, count, left = 0, most if is_fixed else 1, _SHARE
    found: dict[int, Figures] = {}
    while count > 0 and playing:
        before = _used(judge, options)
        for at in playing:
            try:
                parts[at].append(judge.play(players[at], count, first=played))
            except Exception as error:
                errors[at] = error
        found = {
            at: choosing_figures(joined(x), options) for at, x in parts.items() if at not in errors
        }
        spent, played = _used(judge, options) - before, played + count
        price, left = spent / count / len(playing), left - spent
        playing = _still_close([at for at in playing if at in found], found, score)
        affordable = left / max(price * len(playing), 1e-12) if len(playing) > 1 else 0
        count = int(min(most - played, max(affordable, LEAST_EPISODES - played), 7 * played))
    earned = {at: x.earned for at, x in errors.items() if isinstance(x, NeverEnds)}
    best = max([0.0, *(float(np.nanmean(x["return"])) for x in found.values())])
    endless = {at: {"return": np.array([x])} for at, x in earned.items() if x > best}
    return Standings(
        {**endless} if endless and score == Score() else found,
        _scores(found, score),
        {at: x for at, x in errors.items() if at not in earned},
    )


def _used(judge: Judge, options: RunOptions) -> float:
    """A count that grows by 1 over the run's whole budget."""
    return time.perf_counter() / options.time if options.time else judge.steps / options.steps


def _still_close(playing: list[int], found: Mapping[int, Figures], score: Score) -> list[int]:
    """One that earns less may yet be the only one to keep the limits."""
    if not playing:
        return []
    leader = found[playing[score.order([found[at] for at in playing])[0]]]
    if len(leader["return"]) < LEAST_EPISODES or score.standing([leader]) != "kept":
        return playing

    def is_far_behind(figures: Figures) -> bool:
        gaps = score.sign * (score.of(leader) - score.of(figures))
        return bool(gaps.mean() > _FAR_BEHIND * standard_error(gaps))

    return [at for at in playing if not is_far_behind(found[at])]


def _scores(found: Mapping[int, Figures], score: Score) -> dict[int, float]:
    each = {at: x for at, figures in found.items() if np.isfinite(x := score.of(figures)).any()}
    longest = max(each.values(), key=len, default=np.zeros(0))
    return {
        at: float(np.nanmean(x) + np.nanmean(longest) - np.nanmean(longest[: len(x)]))
        for at, x in each.items()
    }
