"""Start from each task's rule, and judge every evaluation and the last policy against that rule.

Each seed is saved as it ends, and one that is saved is not run again.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium

import tolman
from benchmarks import provenance, store
from benchmarks.store import Result
from benchmarks.untuned import baselines
from benchmarks.untuned.tasks import TASKS

STEPS, EVAL_EVERY, DEEPEST_DIP = 40_000, 2000, 0.05
REPORTED = {"cold-store": 40, "fuel-depot": 20, "print-shop": 200, "gas-storage": 5}
"""For each task, how many scenarios an evaluation plays. Nothing was tuned on these tasks."""
TUNED = {"heating": 20, "inventory": 20, "job-shop": 50, "arm": 20}
_FIRST_HELD_OUT = 1_000_000


class Drawn(gymnasium.Wrapper):
    """A scenario names the draw of weather, prices and demand that its episode has."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        return self.env.reset(seed=seed if options is None else options["draw"])


def _drawn(make: Callable[[], gymnasium.Env]) -> gymnasium.Env:
    return Drawn(make())


def measure(agent: str, name: str, seed: int, steps: int = STEPS) -> Result:
    """The agent is given a factory and never an id, so no preset of a known task applies."""
    task, began = TASKS[name], time.process_time()
    validation = [{"draw": x} for x in range((REPORTED | TUNED)[name])]
    held_out = [{"draw": _FIRST_HELD_OUT + x} for x in range(task.episodes)]
    with tempfile.TemporaryDirectory(prefix="tolman-benchmark-") as folder:
        run = tolman.train(
            agent, partial(_drawn, task.make), steps=steps, seed=seed, out=folder,
            start_from=task.rule, against=task.rule, scenarios=validation, eval_every=EVAL_EVERY,
            progress=False,
        )  # fmt: skip
        rows = [row for row in run.metrics if "eval_return" in row]
        last, algorithm = run.evaluate(scenarios=held_out), run.config["algorithm"]
    return {
        "task": name,
        "seed": seed,
        "algorithm": algorithm,
        "clone_agreement": rows[0]["clone_agreement"],
        "rule": rows[0]["against_return"],
        "curve": [(row["steps"], row["eval_return"]) for row in rows],
        "held_out": {"rule": last.against.mean_return, **vars(last.difference)},
        "cpu_seconds": time.process_time() - began,
    }


def dip(result: Result) -> float:
    """The lowest evaluation's distance from the rule, as a share of the rule's return."""
    return (min(value for _, value in result["curve"]) - result["rule"]) / abs(result["rule"])


def table(results: Path, agent: str = "auto") -> tuple[list[Result], list[list[str]]]:
    """The saved results of the reported tasks, and a table whose first line is its headings."""
    folder = results / "from-rule" / agent
    found = [store.load(x) for name in REPORTED for x in sorted((folder / name).glob("*.json"))]
    headings = [
        "task", "agent", "seed", "clone agrees", "lowest evaluation", "held out", "95% interval",
        "optimum", "never 5% below", "beats the rule",
    ]  # fmt: skip
    return found, [headings, *map(_row, found)]


def _row(result: Result) -> list[str]:
    held_out, baseline = result["held_out"], baselines.load(result["task"])
    gain, low, high = (held_out[x] / abs(held_out["rule"]) for x in ("mean", "low", "high"))
    room = (baseline["reference"] - baseline["rule"]) / abs(baseline["rule"])
    verdicts = dip(result) >= -DEEPEST_DIP, held_out["verdict"] == "win"
    return [
        result["task"], result["algorithm"].upper(), str(result["seed"]),
        f"{result['clone_agreement']:.0%}", f"{dip(result):+.1%}", f"{gain:+.1%}",
        f"{low:+.1%} to {high:+.1%}", f"{room:+.0%}",
        *("met" if x else "**missed**" for x in verdicts),
    ]  # fmt: skip


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.from_rule", description=__doc__)
    add = parser.add_argument
    add("tasks", nargs="*", metavar="TASK", help=f"of {', '.join(REPORTED | TUNED)}")
    add("--agent", default="auto")
    add("--seeds", type=int, nargs="+", default=[0, 1, 2], help="tune on seeds from 100 up")
    add("--results", type=Path, default=store.RESULTS, help="results go to from-rule/AGENT in it")
    options = parser.parse_args()
    for unknown in (x for x in options.tasks if x not in REPORTED | TUNED):
        parser.error(f"there is no task {unknown!r}")
    machine = provenance.describe(Path(sys.executable))
    for seed in options.seeds:
        for name in options.tasks or REPORTED:
            path = options.results / "from-rule" / options.agent / name / f"seed-{seed}.json"
            if not path.exists():
                store.save(measure(options.agent, name, seed) | machine, path)
            print("  ".join(_row(store.load(path))), flush=True)


if __name__ == "__main__":
    main()
