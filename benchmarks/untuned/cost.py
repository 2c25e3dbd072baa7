"""The CPU time of an agent's step on Pendulum, as a share of Stable-Baselines3's default SAC's.

Both run on one thread, one straight after the other, without evaluations. The environment's time
is left out, and Tolman's compilation is counted.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from benchmarks import store
from benchmarks.peers import installation
from benchmarks.store import Result
from benchmarks.untuned import runs

PEER_STEPS = 5000  # Its steps all cost the same, but for the first 100, which do not learn.


def step_milliseconds(run: Result) -> float:
    return 1000 * (run["cpu_seconds"] - run["env_cpu_seconds"]) / run["steps"]


def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__spec__.name}", description=__doc__)
    add = parser.add_argument
    add("--agent", default="auto")
    add("--steps", type=int, help="instead of the budget of 20,000")
    add("--results", type=Path, default=store.RESULTS, help="the folder for results")
    add("--peers", type=Path, default=installation.DEFAULT, help="the peers' virtual environment")
    options = parser.parse_args()
    installation.ensure(options.peers)
    job = runs.job_for(options.agent, "pendulum", 0, {}, options.steps)
    rival = runs.job_for("sb3-sac", "pendulum", 0, {}, min(job.steps, PEER_STEPS))
    ours, theirs = (
        runs.carry_out(replace(x, eval_every=0), options.peers, cold=True) for x in (job, rival)
    )
    mine, peer = step_milliseconds(ours), step_milliseconds(theirs)
    path = options.results / "untuned" / options.agent / "cost.json"
    store.save({"ratio": mine / peer, "ours": ours, "peer": theirs}, path)
    print(f"{mine:.2f} ms a step, against {peer:.2f} ms: a ratio of {mine / peer:.2f}.")


if __name__ == "__main__":
    main()
