"""The games, their budgets, and how each last policy is judged."""

from collections.abc import Callable
from typing import Any, NamedTuple

from mpe2 import simple_speaker_listener_v4, simple_spread_v4
from pettingzoo.classic.connect_four import connect_four
from pettingzoo.classic.tictactoe import tictactoe

import tolman
from benchmarks.games import rules

GAMES = 1000


class Case(NamedTuple):
    game: Callable[[], Any]
    steps: int
    judge: Callable[[tolman.Run], dict[str, float]]


def _against(opponents: dict[str, Callable[[], Any]]) -> Callable[[tolman.Run], dict[str, float]]:
    def judge(run: tolman.Run) -> dict[str, float]:
        means = {name: run.evaluate(GAMES, against=x()).means for name, x in opponents.items()}
        return {f"{x} against {name}": means[name][x] for name in means for x in ("win", "loss")}

    return judge


def _spread(run: tolman.Run) -> dict[str, float]:
    result = run.evaluate(GAMES // 4, against=rules.assign_and_steer)
    return {"return": result.mean_return, "the rule's return": result.against.mean_return}


def _speaking(run: tolman.Run) -> dict[str, float]:
    silent = run.evaluate(GAMES // 4, players={"speaker_0": rules.silence})
    return {"return": run.evaluate(GAMES // 4).mean_return, "with silence": silent.mean_return}


_RANDOM = {"random moves": lambda: "random"}
CASES = {
    "tic-tac-toe": Case(
        tictactoe.env, 500_000, _against(_RANDOM | {"perfect play": rules.PerfectTicTacToe})
    ),
    "connect-four": Case(
        connect_four.env, 1_700_000, _against(_RANDOM | {"a search": rules.TwoMovesDeep})
    ),
    "spread": Case(simple_spread_v4.parallel_env, 300_000, _spread),
    "speaker-listener": Case(simple_speaker_listener_v4.parallel_env, 300_000, _speaking),
}
