"""Train `auto` on each task with sets, and save how it does. A saved seed is not trained again."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import tolman
from benchmarks import provenance, store
from benchmarks.sets.table import CASES, EPISODES, Case, Yardstick, seed_path, sets
from tools.markdown import table


def measure(case: Case, seed: int) -> store.Result:
    """The last policy of a run that had no evaluation, so nothing is chosen by its score."""
    with tempfile.TemporaryDirectory() as folder:
        began = time.process_time()
        run = tolman.train(
            "auto", case.env, steps=case.steps, seed=seed, out=Path(folder, "run"), eval_every=0,
            progress=False,
        )  # fmt: skip
        seconds, actor, agent = time.process_time() - began, run.actor(), run.config["agent"]
    returns = {name: _returns(actor, x) for name, x in case.yardsticks.items()}
    return {"seed": seed, "steps": case.steps, "cpu_seconds": seconds, "agent": agent, **returns}


def _returns(actor: object, yardstick: Yardstick) -> dict[str, float]:
    """Every player meets the same episodes."""
    return {
        name: tolman.evaluate(player, yardstick.env, episodes=EPISODES, seed=0).mean_return
        for name, player in {"policy": actor, **yardstick.rules}.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sets", description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=f"of {', '.join(CASES)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--results", type=Path, default=store.RESULTS, help="where they are kept")
    options, machine = parser.parse_args(), provenance.describe(Path(sys.executable))
    for seed in options.seeds:
        for name in options.cases:
            if not (path := seed_path(options.results, name, seed)).exists():
                store.save(machine | measure(CASES[name], seed), path)
    columns, *rows = sets(options.results)[1]
    print(table(columns, rows))


if __name__ == "__main__":
    main()
