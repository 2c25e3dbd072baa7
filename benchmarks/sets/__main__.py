"""Train `auto` on each task with sets, and save how it does. A saved seed is not trained again."""

from pathlib import Path

import tolman
from benchmarks import seeds, store
from benchmarks.sets.table import CASES, EPISODES, Yardstick


def measure(name: str, seed: int, scratch: Path) -> store.Result:
    """The last policy of a run that had no evaluation, so nothing is chosen by its score."""
    case = CASES[name]
    run = tolman.train(
        "auto", case.env, steps=case.steps, seed=seed, out=scratch, eval_every=0, progress=False
    )
    returns = {name: _returns(run.actor(), x) for name, x in case.yardsticks.items()}
    return {"steps": case.steps, "agent": run.config["agent"], **returns}


def _returns(actor: object, yardstick: Yardstick) -> dict[str, float]:
    """Every player meets the same episodes."""
    return {
        name: tolman.evaluate(player, yardstick.env, episodes=EPISODES, seed=0).mean_return
        for name, player in {"policy": actor, **yardstick.rules}.items()
    }


if __name__ == "__main__":
    seeds.main("sets", measure, CASES)
