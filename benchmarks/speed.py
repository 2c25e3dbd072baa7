"""Time Tolman against its peers: whole processes, alternating, at equal settings."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from benchmarks import cases, curves, process, provenance, store
from benchmarks.cases import SpeedCase
from benchmarks.job import Job
from benchmarks.peers import installation
from benchmarks.store import Result
from benchmarks.trial import Trial, run_trial

OURS = "Tolman"
WARM_UP = "import gymnasium, jax, optax, tolman"
PEER_WARM_UP = "import gymnasium, rejax, sb3_contrib, sbx"


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    chosen = cases.select(cases.speed_cases(), options.cases, parser)
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    if options.steps and options.results == store.RESULTS:
        parser.error("--steps would replace the real results with short ones: add --results DIR")
    label = options.label if options.python else None
    options.python = (options.python or Path(sys.executable)).absolute()
    try:
        _prepare(chosen, options)
        for case in chosen:
            result = {"case": case.name, "label": label, **measure(case, options)}
            store.save(result, store.speed_path(options.results, case.name, label))
    except process.CommandError as error:
        sys.exit(str(error))


def measure(case: SpeedCase, options: argparse.Namespace) -> Result:
    jobs = {OURS: case.ours} | {peer.name: peer.job for peer in case.peers}
    jobs = {k: x for k, x in jobs.items() if k in (OURS, *(options.only or jobs))}
    if options.steps:
        jobs = {name: replace(job, steps=options.steps) for name, job in jobs.items()}
    sides = {name: _side(job, case.calibration_steps, options) for name, job in jobs.items()}
    machine = provenance.describe(options.python)
    for seed in range(options.repeats):
        # Who goes first alternates too, so that a machine that drifts favours no one.
        for name in reversed(jobs) if seed % 2 else jobs:
            job = replace(jobs[name], seed=seed, threads=sides[name]["threads"])
            trial = run_trial(job, _python(job, options))
            sides[name]["settings"] = trial.settings
            sides[name]["runs"].append(_record(job, trial))
            print(f"{case.name}, seed {seed}, {name}: {_summary(trial)}", file=sys.stderr)
    return {**machine, "ours": sides.pop(OURS), "peers": sides}


def calibrate(job: Job, steps: int, python: Path) -> dict[int, float]:
    """The seconds that `job` would take on one thread and on all, judged from `steps` of it."""
    short = replace(job, steps=steps, eval_every=0, target_return=None, final_episodes=0)
    return {
        threads: projected_seconds(run_trial(replace(short, threads=threads), python), job.steps)
        for threads in sorted({1, provenance.cores()})
    }


def projected_seconds(trial: Trial, steps: int) -> float:
    """A short run is mostly start-up, so only its steady rate is extended."""
    rate = curves.steady_rate(trial.rows)
    return round(trial.seconds + ((steps - trial.steps) / rate if rate else 0.0), 2)


def _prepare(chosen: list[SpeedCase], options: argparse.Namespace) -> None:
    """Install the peers, and import everything once so that no first run pays for a cold disk."""
    process.run([options.python, "-c", WARM_UP])
    if any(peer.job.library != "tolman" for case in chosen for peer in case.peers):
        installation.ensure(options.peers)
        process.run([installation.python(options.peers), "-c", PEER_WARM_UP])


def _side(job: Job, calibration_steps: int, options: argparse.Namespace) -> Result:
    python = _python(job, options)
    side = {"library": job.library, "algorithm": job.algorithm, "env": job.env}
    versions = provenance.versions(python, peer=job.library != "tolman")
    side |= {"versions": versions, "threads": None, "runs": []}
    if job.library == "tolman":
        return side
    if options.threads:
        return side | {"threads": options.threads}
    seconds = calibrate(job, min(calibration_steps, job.steps), python)
    return side | {"threads": min(seconds, key=seconds.__getitem__), "calibration": seconds}


def _python(job: Job, options: argparse.Namespace) -> Path:
    return options.python if job.library == "tolman" else installation.python(options.peers)


def _record(job: Job, trial: Trial) -> Result:
    record = {
        "seed": job.seed,
        "seconds": trial.seconds,
        "steps": trial.steps,
        "steps_per_second": curves.steady_rate(trial.rows),
        "peak_mib": trial.peak_mib,
        "mean_return": trial.mean_return,
        "policy": trial.policy,
    }
    if job.target_return is not None:
        best = curves.best_evaluation(trial.rows)
        record["reached"] = best is not None and best >= job.target_return
    return record


def _summary(trial: Trial) -> str:
    cost = f"{trial.steps:,} steps in {trial.seconds:.1f} s, {trial.peak_mib:.0f} MiB"
    return cost if trial.mean_return is None else f"{cost}, return {trial.mean_return:.1f}"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help="names from speed.toml (default: all)")
    add("--repeats", type=int, default=3, help="runs of each side; the seed is the run's index")
    add("--only", nargs="+", metavar="PEER", help="run these peers alone, and drop the others")
    add("--threads", type=int, help="threads for every peer, instead of calibrating")
    add("--steps", type=int, help="shorten every side to try a case out; use with --results")
    add("--peers", type=Path, default=installation.DEFAULT, help="the peers' virtual environment")
    add("--python", type=Path, help="another interpreter for Tolman's side")
    add("--label", default="newest-jax", help="what results from --python are saved as")
    add("--results", type=Path, default=store.RESULTS, help="the folder for results")
    return parser


if __name__ == "__main__":
    main()
