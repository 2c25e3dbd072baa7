"""Train HIRO on one of the ant's tasks. It takes hours: stop it at will, and run it to go on."""

import argparse
import sys
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import tolman
from benchmarks import provenance, seeds, store

ENVS = {"maze": "tolman/AntMaze-v0", "push": "tolman/AntPush-v0", "fall": "tolman/AntFall-v0"}
EVERY, EPISODES, SAVE_EVERY = 250_000, 10, 50_000
EPISODE_STEPS = 500
NEARER = {"success_8_0": [8, 0], "success_16_0": [16, 0], "success_16_16": [16, 16]}
"""Targets on the way through the maze. The other tasks have one target."""
KEPT = ("steps", "seconds", "eval_success", "eval_return")
AVERAGED = ("episode_success", "subgoal_length", "subgoal_distance")


def saved(results: Path) -> dict[str, list[store.Result]]:
    return seeds.saved(results, "ant", ENVS)


def mean_distance(point: store.Result) -> float:
    """From the target, over an evaluation's steps. Each step's reward is minus that distance."""
    return -point["eval_return"] / EPISODE_STEPS


def try_nearer_targets(progress: tolman.Progress) -> None:
    for name, target in NEARER.items():
        goals = {"eval_goals": {"kind": "constant", "value": target}}
        result = tolman.evaluate(progress.actor, ENVS["maze"], env_args=goals, episodes=EPISODES)
        progress.log({name: result.success_rate})


def curve(rows: list[store.Result], kept: Collection[str]) -> list[store.Result]:
    """A point for each evaluation, with the means of the training metrics since the last."""
    points, since = [], []
    for row in rows:
        since.append(row)
        if all(name in row for name in kept):
            series = {name: [x[name] for x in since if name in x] for name in AVERAGED}
            means = {name: round(sum(x) / len(x), 3) for name, x in series.items()}
            points.append({name: row[name] for name in kept} | means)
            since = []
    return points


def main() -> None:
    options, machine = _parser().parse_args(), provenance.describe(Path(sys.executable))
    task, seed = options.task, options.seed
    out = options.out or Path("runs", f"ant-{task}-{seed}")
    path = options.results / "ant" / task / f"seed-{seed}.json"

    def save() -> None:
        run = tolman.open_run(out)
        points = curve(run.metrics, [*KEPT, *NEARER] if task == "maze" else KEPT)
        if points:
            found = {"task": task, "seed": seed, "agent": run.config["agent"], "curve": points}
            store.save(machine | found, path)

    def follow(progress: tolman.Progress) -> None:
        if task == "maze" and progress.steps % EVERY == 0:
            try_nearer_targets(progress)
        if progress.steps % SAVE_EVERY == 0:
            save()

    with suppress(KeyboardInterrupt):
        if out.exists():
            tolman.resume(out, callback=follow)
        else:
            tolman.train(
                "hiro", ENVS[task], seed=seed, out=out, eval_every=EVERY, eval_episodes=EPISODES,
                log_every=5000, callback=follow,
            )  # fmt: skip
    save()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ant", description=__doc__)
    add = parser.add_argument
    add("task", nargs="?", default="maze", choices=ENVS)
    add("--seed", type=int, default=0)
    add("--out", type=Path, help="the run's folder (default: runs/ant-TASK-SEED)")
    add("--results", type=Path, default=store.RESULTS, help="the curve goes to ant/TASK in it")
    return parser


if __name__ == "__main__":
    main()
