"""Run an agent on tasks that nobody tuned for, saving each seed and skipping those saved."""

import argparse
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks import cases, process, store
from benchmarks.job import Job
from benchmarks.peers import installation
from benchmarks.untuned import runs, tables
from benchmarks.untuned.tasks import GROUPS, TASKS, TUNING

REPORT_SEEDS, TUNING_SEEDS = [0, 1, 2], [100, 101, 102]


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    names = list(dict.fromkeys(x for name in options.tasks for x in GROUPS.get(name, [name])))
    cases.select(GROUPS | TASKS, names, parser)
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    if (options.set or options.steps) and not options.label:
        parser.error("--set and --steps need a --label, to keep their results apart")
    is_tuning = set(names) <= set(TUNING)
    seeds = list(dict.fromkeys(options.seeds or (TUNING_SEEDS if is_tuning else REPORT_SEEDS)))
    folder = options.results / "untuned" / (options.label or options.agent)
    jobs = {
        _path(folder, name, seed): runs.job_for(
            options.agent, name, seed, dict(options.set), options.steps
        )
        for seed in seeds  # So that a run cut short has every task's first seeds.
        for name in names
    }
    for path, job in jobs.items():
        if path.exists() and not runs.request(job).items() <= store.load(path).items():
            parser.error(f"{path} had another agent, settings or budget: choose another --label")
    failures = 0 if options.show else _run_unsaved(jobs, options.jobs, options.peers)
    _show(folder, names, seeds)
    if failures:
        sys.exit(f"{failures} of {len(jobs)} runs failed.")


def setting(pair: str) -> tuple[str, Any]:
    """`KEY=VALUE`, where the value is TOML, or else plain text."""
    key, equals, text = pair.partition("=")
    if not (key and equals):
        raise argparse.ArgumentTypeError(f"write {pair!r} as KEY=VALUE")
    try:
        return key, tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return key, text


def _path(folder: Path, name: str, seed: int) -> Path:
    return folder / name / f"seed-{seed}.json"


def _run_unsaved(jobs: dict[Path, Job], at_once: int, peers: Path) -> int:
    """Gives the number that failed. One failure must not cost the runs queued behind it."""

    def fails(path: Path) -> bool:
        if path.exists():
            return False
        job = jobs[path]
        try:
            result = runs.carry_out(job, peers)
        except process.CommandError as error:
            sys.stderr.write(f"{job.env}, seed {job.seed}: {error}\n")
            return True
        store.save(result, path)
        outcome = f"return {result['mean_return']:.5g} after {result['cpu_seconds']:.0f} CPU s"
        sys.stderr.write(f"{job.env}, seed {job.seed}: {outcome}\n")
        return False

    if any(job.library != "tolman" and not path.exists() for path, job in jobs.items()):
        installation.ensure(peers)
    with ThreadPoolExecutor(at_once) as pool:
        return sum(pool.map(fails, jobs))


def _show(folder: Path, names: list[str], seeds: list[int]) -> None:
    for group, tasks in GROUPS.items():
        paths = {name: [_path(folder, name, x) for x in seeds] for name in names if name in tasks}
        if saved := {k: [store.load(x) if x.exists() else None for x in paths[k]] for k in paths}:
            print(f"\n{folder.name}, {group}\n\n{tables.scores(saved, seeds)}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.untuned", description=__doc__)
    add = parser.add_argument
    add("tasks", nargs="+", metavar="TASK", help=f"names from tasks.py, or {', '.join(GROUPS)}")
    add("--agent", default="auto", help="one of Tolman's, or sb3-ppo for Stable-Baselines3's")
    add("--seeds", type=int, nargs="+", help="default: 0 1 2, or for tuning tasks 100 101 102")
    add("--set", type=setting, action="append", default=[], metavar="KEY=VALUE", help="a setting")
    add("--steps", type=int, help="instead of each task's budget")
    add("--label", help="the name of these results (default: the agent's)")
    add("--jobs", type=int, default=1, help="runs at a time, each on one thread")
    add("--show", action="store_true", help="print what is saved, and run nothing")
    add("--results", type=Path, default=store.RESULTS, help="results go to untuned/LABEL in it")
    add("--peers", type=Path, default=installation.DEFAULT, help="the peers' virtual environment")
    return parser


if __name__ == "__main__":
    main()
