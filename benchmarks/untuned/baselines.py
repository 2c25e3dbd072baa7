"""Compute and save each task's trivial return and reference, between which a score is scaled."""

import argparse
import itertools
import sys
import time
from pathlib import Path
from statistics import fmean
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from benchmarks import cases, provenance, store
from benchmarks.store import Result
from benchmarks.untuned.episodes import Optimum, Policy, next_allowed, play, standard_error
from benchmarks.untuned.tasks import TASKS, Published, Task
from tools import markdown

FOLDER = store.RESULTS / "untuned" / "baselines"
FINALISTS = 2  # Of the constant actions, after a fifth of the episodes.
MOST_ERRORS = 4  # Standard errors between an optimum's play and its prediction.
TIMED_STEPS = 2000


def load(name: str) -> Result:
    return store.load(FOLDER / f"{name}.json")


def score(mean_return: float, baseline: Result) -> float:
    return (mean_return - baseline["trivial"]) / (baseline["reference"] - baseline["trivial"])


def constant_actions(space: gymnasium.Space) -> list[Any]:
    """Every discrete action, and a grid of continuous ones.

    Past two dimensions a grid is too large, so only one dimension at a time leaves the middle.
    Actions without bounds are taken from -1 to 1.
    """
    if isinstance(space, Discrete):
        return list(range(space.n))
    if isinstance(space, Dict):
        choices = itertools.product(*map(constant_actions, space.values()))
        return [dict(zip(space, choice, strict=True)) for choice in choices]
    if (size := space.shape[0]) <= 2:
        points = list(itertools.product(np.linspace(-1, 1, 21 if size == 1 else 5), repeat=size))
    else:
        points = [np.zeros(size), *(x * axis for axis in np.eye(size) for x in (-0.1, 0.1))]
    low, high = (space.low, space.high) if space.is_bounded() else (-1, 1)
    return [(low + (np.array(x) + 1) / 2 * (high - low)).astype(space.dtype) for x in points]


def best_constant(env: gymnasium.Env, episodes: int) -> float:
    """Where a mask forbids the action, the next allowed one stands in."""

    def mean(action: Any, count: int) -> float:
        return fmean(play(env, lambda obs, mask: next_allowed(action, mask), count))

    ranked = sorted(constant_actions(env.action_space), key=lambda x: mean(x, episodes // 5))
    return max(mean(action, episodes) for action in ranked[-FINALISTS:])


def random_policy(space: gymnasium.Space) -> Policy:
    space.seed(0)
    return lambda obs, mask: space.sample(None if mask is None else mask.astype(np.int8))


def played_optimum(env: gymnasium.Env, optimum: Optimum, episodes: int) -> Result:
    """The optimum's return on the fixed episodes, which must bear out its calculation."""
    returns, expected = play(env, optimum.policy, episodes), optimum.expected_return
    mean, error = fmean(returns), standard_error(returns)
    if expected is not None and abs(mean - expected) > MOST_ERRORS * error:
        raise ValueError(f"The optimum earned {mean} ± {error}, but its model says {expected}.")
    return {"reference": mean, "standard_error": error, "expected": expected, "source": "computed"}


def measure(task: Task) -> Result:
    with task.make() as env:
        constant = best_constant(env, task.episodes)
        random = fmean(play(env, random_policy(env.action_space), task.episodes))
        if isinstance(task.reference, Published):
            reference = {"reference": task.reference.mean_return, "source": task.reference.source}
        else:
            reference = played_optimum(env, task.reference(env), task.episodes)
        return {
            "episodes": task.episodes,
            "best_constant": constant,
            "random": random,
            "trivial": max(constant, random),
            "rule": task.rule and fmean(play(env, task.rule, task.episodes)),
            **reference,
            "observations": _described(env.observation_space),
            "actions": _described(env.action_space),
            "time_limit": env.spec and env.spec.max_episode_steps,
            "step_microseconds": _step_microseconds(env),
        }


def table(names: list[str]) -> str:
    columns = ["task", "tests", "observations", "actions", "declared limit", "steps", "trivial"]
    rows = [_row(name, TASKS[name], load(name)) for name in names]
    return markdown.table([*columns, "reference", "rule's score", "µs a step", "source"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__spec__.name}", description=__doc__)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help="default: all")
    names = parser.parse_args().tasks or list(TASKS)
    machine = provenance.describe(Path(sys.executable))
    for name, task in zip(names, cases.select(TASKS, names, parser), strict=True):
        store.save({"task": name, **measure(task), **machine}, FOLDER / f"{name}.json")
    print(table(names))


def _step_microseconds(env: gymnasium.Env) -> float:
    """In random play, with its resets."""
    actions = [env.action_space.sample() for _ in range(TIMED_STEPS)]
    _, info = env.reset(seed=0)
    start = time.process_time()
    for action in actions:
        *_, terminated, truncated, info = env.step(next_allowed(action, info.get("action_mask")))
        if terminated or truncated:
            _, info = env.reset()
    return round((time.process_time() - start) / TIMED_STEPS * 1e6, 1)


def _described(space: gymnasium.Space) -> str:
    if isinstance(space, Dict):
        return " + ".join(map(_described, space.values()))
    return f"Box({' × '.join(map(str, space.shape))})" if isinstance(space, Box) else str(space)


def _row(name: str, task: Task, saved: Result) -> list[str]:
    return [
        *(name, task.tests, saved["observations"], saved["actions"]),
        *(str(saved["time_limit"] or "none"), f"{task.steps:,}"),
        *(f"{saved['trivial']:.6g}", f"{saved['reference']:.6g}"),
        "" if saved["rule"] is None else f"{score(saved['rule'], saved):.2f}",
        *(f"{saved['step_microseconds']:.0f}", saved["source"]),
    ]


if __name__ == "__main__":
    main()
