"""One run of one agent on one task: its job, its process and its result."""

import json
import sys
import tempfile
from pathlib import Path
from statistics import fmean

from benchmarks import process, provenance
from benchmarks.job import Job, Settings
from benchmarks.peers import installation
from benchmarks.store import Result
from benchmarks.untuned.episodes import standard_error
from benchmarks.untuned.tasks import TASKS

PEER = "sb3-"
EVALUATIONS = 10


def job_for(agent: str, name: str, seed: int, settings: Settings, steps: int | None = None) -> Job:
    task = TASKS[name]
    steps = steps or task.steps
    return Job(
        algorithm=agent.removeprefix(PEER),
        library="sb3" if agent.startswith(PEER) else "tolman",
        env=name,
        steps=steps,
        agent=settings,
        seed=seed,
        eval_every=max(1, steps // EVALUATIONS),
        eval_episodes=min(10, max(2, task.episodes // 5)),
        final_episodes=task.episodes,
    )


def request(job: Job) -> Result:
    """What was asked for. A saved result stands in for a run only if this is the same."""
    return {"agent": f"{job.library} {job.algorithm}", "set": job.agent, "budget": job.steps}


def carry_out(job: Job, peers: Path) -> Result:
    """On one thread."""
    is_ours = job.library == "tolman"
    python = Path(sys.executable) if is_ours else installation.python(peers)
    module = "benchmarks.untuned.training" if is_ours else "benchmarks.peers.untuned"
    machine = provenance.describe(python) | {"versions": provenance.versions(python, not is_ours)}
    with tempfile.TemporaryDirectory(prefix="tolman-benchmark-") as folder:
        job.save(Path(folder))
        command = [python, "-m", module, "train", folder]
        answer = json.loads(process.run(command, process.thread_variables(1)).stdout)
    returns = answer.pop("returns")
    return {
        "task": job.env,
        "seed": job.seed,
        **request(job),
        "mean_return": fmean(returns),
        "standard_error": standard_error(returns),
        "episodes": len(returns),
        **machine,
        **answer,
    }
