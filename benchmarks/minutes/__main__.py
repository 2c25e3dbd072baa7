"""`auto` against each task's tuned rule, in minutes. Run it on a machine that does nothing else."""

import os
from pathlib import Path
from statistics import fmean
from time import monotonic

import tolman
from benchmarks import seeds, store
from benchmarks.minutes.tasks import FROM_MPC, TASKS, Rule, Task
from benchmarks.store import Result
from tolman.runtime.policy import Actor

_TUNING_STEPS = 600_000
_SCORING_SEED = 1000


def score(task: Task, player: Rule | Actor) -> Result:
    """Every player gets the same episodes, which no search and no run has seen."""
    result = tolman.evaluate(
        player,
        task.env,
        env_args=task.env_args | task.eval_env_args,
        episodes=task.episodes,
        seed=_SCORING_SEED,
        limits=task.limits,
    )
    costs = {name: result.means[name] for name in task.limits}
    return {"returns": [float(f"{x:.7g}") for x in result.returns], "costs": costs}


def baselines(task: Task) -> Result:
    """The tuned rule and the reference. They follow no timing, and are measured once."""
    if not (path := store.RESULTS / "minutes" / task.name / "baselines.json").exists():
        found = tolman.tune_rule(
            task.rule,
            task.env,
            constants=task.constants,
            steps=_TUNING_STEPS,
            env_args=task.env_args,
            limits=task.limits,
            progress=False,
        )
        scores = {"rule": score(task, found.rule), "reference": score(task, task.reference())}
        store.save({"constants": found.constants, **scores}, path)
    return store.load(path)


def measure(name: str, seed: int, scratch: Path) -> Result:
    """The run never sees the held-out dates, not even to choose its policy.

    Its candidates find nothing compiled, as on a user's first try.
    """
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(scratch / "compiled")
    task = TASKS["battery" if name == FROM_MPC else name]
    if name == FROM_MPC:  # Its saving is measured from leaving the battery idle.
        given = {"start_from": task.reference()}
        found = {"idle": fmean(score(task, lambda _: [0.0])["returns"])}
    else:
        given, found = {"against": task.rule(**baselines(task)["constants"])}, {}
    began = monotonic()
    run = tolman.train(
        "auto",
        task.env,
        time=task.seconds,
        seed=seed,
        env_args=task.env_args,
        limits=task.limits,
        out=scratch / "run",
        progress=False,
        **given,
    )
    found |= {"seconds": monotonic() - began, "verdict": run.verdict}
    return found | {"leaderboard": run.leaderboard} | score(task, run.actor())


if __name__ == "__main__":
    halves = {x: [t.name for t in TASKS.values() if t.half == x] for x in ("reporting", "tuning")}
    seeds.main("minutes", measure, [*halves["reporting"], FROM_MPC], halves["tuning"])
