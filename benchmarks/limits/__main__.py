"""Train with a limit, and measure the return and the cost on episodes that training never saw."""

from functools import partial
from pathlib import Path

import tolman
from benchmarks import seeds
from benchmarks.limits import tasks
from benchmarks.limits.cases import CASES, PENALTIES
from benchmarks.store import Result


def measure(name: str, seed: int, scratch: Path) -> Result:
    if name in PENALTIES:
        case, wrapper = CASES["boiler"], partial(tasks.Penalised, weight=PENALTIES[name])
        options = {"wrappers": [wrapper], "eval_every": 0}
    else:
        case, options = CASES[name], {"limits": {"cost": CASES[name].limit}}
    options |= {"steps": case.steps, "seed": seed, "out": scratch, "progress": False}
    run = tolman.train(case.agent, case.env, **options)
    players = {x: run.actor(x).act for x in ["latest", "best"][: 1 + (name in CASES)]}
    players |= {"rule": case.rule} if case.rule else {}
    found = {x: _played(case.env, act, case.episodes) for x, act in players.items()}
    if issubclass(case.env, tasks.Chain):
        found["optimum"] = {"return": case.env().optimum(case.limit), "cost": case.limit}
    return {"algorithm": run.config["algorithm"], **found}


def _played(env: type, act: object, episodes: int) -> dict[str, float]:
    if issubclass(env, tasks.Chain):
        return dict(zip(("return", "cost"), env().exact(act), strict=True))
    means = tolman.evaluate(act, env, episodes=episodes, track={"cost": "sum"}).means
    return {name: means[name] for name in ("return", "cost")}


if __name__ == "__main__":
    seeds.main("limits", measure, [*CASES, *PENALTIES])
