"""Time `auto`'s training on a game, against the time that the game's own code takes within it."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pettingzoo.utils import BaseParallelWrapper

import tolman
from benchmarks import seeds
from benchmarks.games.cases import CASES
from benchmarks.store import Result
from benchmarks.untuned.stopwatch import Timed, counted

STEPS = 20_000
TIMED = ("spread", "speaker-listener")


class TimedGame(BaseParallelWrapper):
    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        return counted(super().reset, seed=seed, options=options)

    def step(self, actions: dict[str, Any]) -> Any:
        return counted(super().step, actions)


def measure(name: str, seed: int, scratch: Path) -> Result:
    """Microseconds for each step, over the second half of a run."""
    game: Callable[[], Any] = CASES[name].game
    readings = []

    def read(progress: tolman.Progress) -> None:
        if progress.steps >= STEPS / 2:
            readings.append((progress.steps, time.perf_counter(), Timed.seconds))

    tolman.train(
        "auto", lambda: TimedGame(game()), steps=STEPS, seed=seed, out=scratch, eval_every=0,
        progress=False, callback=read,
    )  # fmt: skip
    steps, whole, own = (end - start for start, end in zip(readings[0], readings[-1], strict=True))
    return {"training": 1e6 * whole / steps, "game": 1e6 * own / steps}


if __name__ == "__main__":
    seeds.main("games-speed", measure, TIMED)
