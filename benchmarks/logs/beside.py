"""A run that has a log and half the steps, against a run without the log."""

from pathlib import Path

import tolman
from benchmarks.logs.alone import true_return
from benchmarks.store import Result
from benchmarks.untuned.tasks import TASKS

STEPS = {"print-shop": 16_000, "cold-store": 16_000, "fuel-depot": 8000}


def measure(name: str, seed: int, log: tolman.Episodes, scratch: Path) -> Result:
    def final_return(label: str, steps: int, data: tolman.Episodes | None) -> float:
        options = {"seed": seed, "out": scratch / label, "eval_every": 0, "progress": False}
        actor = tolman.train("auto", TASKS[name].make, steps=steps, data=data, **options).actor()
        return true_return(name, actor.act, actor.reset)

    steps = STEPS[name]
    without, with_data = final_return("alone", steps, None), final_return("both", steps // 2, log)
    return {"steps": steps, "log_steps": log.steps, "without": without, "with": with_data}
