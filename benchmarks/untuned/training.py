"""Train one of Tolman's agents on one task, in a process of its own, and score its last policy."""

from functools import partial
from pathlib import Path

import tolman
from benchmarks.job import Job
from benchmarks.peers import protocol
from benchmarks.untuned.episodes import play
from benchmarks.untuned.stopwatch import Stopwatch, Timed
from benchmarks.untuned.tasks import TASKS


def train(job: Job, folder: Path) -> protocol.Answer:
    """The agent is given a factory and never an id, so no preset of a known task applies."""
    task = TASKS[job.env]
    make, learn = partial(Timed, task.make), tolman.train  # Naming it imports the library.
    make().close()  # And this, the simulator: neither import is timed.
    stopwatch = Stopwatch()
    budget = {"steps": job.steps} if job.algorithm == "auto" else {}
    run = learn(
        tolman.preset(job.algorithm, make, **budget, **job.agent) if job.agent else job.algorithm,
        make,
        steps=job.steps,
        seed=job.seed,
        out=folder,
        eval_every=job.eval_every,
        eval_episodes=job.eval_episodes,
        progress=False,
    )
    seconds, actor = stopwatch.read(), run.actor("latest")
    with task.make() as env:
        returns = play(env, actor.act, job.final_episodes, forget=actor.reset)
    curve = {x["steps"]: x["eval_return"] for x in run.metrics if x.get("eval_return") is not None}
    return {
        "steps": run.steps,
        **seconds,
        "settings": {"algorithm": run.config["algorithm"], **run.config["agent"]},
        "curve": list(curve.items()),
        "returns": returns,
    }


if __name__ == "__main__":
    protocol.serve(train=train)
