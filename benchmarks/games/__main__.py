"""Train `auto` on each game, and judge its last policy."""

from pathlib import Path

import tolman
from benchmarks import seeds
from benchmarks.games.cases import CASES
from benchmarks.store import Result


def measure(name: str, seed: int, scratch: Path) -> Result:
    case = CASES[name]
    options = {"steps": case.steps, "seed": seed, "eval_every": 0, "progress": False}
    run = tolman.train("auto", case.game, out=scratch, **options)
    found = {"algorithm": run.config["algorithm"], "steps": case.steps}
    return found | {"figures": case.judge(run)}


if __name__ == "__main__":
    seeds.main("games", measure, CASES)
