"""SIGKILL runs at random moments, resume them, and compare with runs that were never stopped."""

import os
import random
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from benchmarks import process
from benchmarks.store import Result
from tolman.runtime.io.files import read_file
from tolman.training.storage.folder import Folder

ITERATIONS, STEPS_IN_EACH, KILLS_OF_EACH = 60, 64, 5
SMALL = "num_envs=2 rollout_steps=32 hidden=16"
REPLAY = "replay_size=2000 warmup_steps=200 updates_per_step=0.25 batch_size=32"
HIRO = f"{REPLAY} subgoal=0,1 subgoal_range=1"
RUNS = [
    ("ppo", "CartPole-v1", "memory=lstm workers=2"),
    ("ppo", "HalfCheetah-v5", ""),
    ("ppo", "tolman/CartPole-v1", "frame_stack=2"),
    ("a2c", "LunarLander-v3", "baseline=linear"),
    ("a2c", "Pendulum-v1", ""),
    ("trpo", "CartPole-v1", ""),
    ("trpo", "tolman/Pendulum-v1", ""),
    ("acktr", "HalfCheetah-v5", "workers=2"),
    ("acktr", "LunarLander-v3", ""),
    ("acktr", "tolman/Acrobot-v1", ""),
    ("dqn", "CartPole-v1", f"{REPLAY} priority_exponent=0.6"),
    ("dqn", "LunarLander-v3", f"{REPLAY} memory=gru"),
    ("dqn", "tolman/CartPole-v1", REPLAY),
    ("td3", "Pendulum-v1", f"{REPLAY} workers=2"),
    ("td3", "HalfCheetah-v5", REPLAY),
    ("sac", "Pendulum-v1", REPLAY),
    ("sac", "HalfCheetah-v5", f"{REPLAY} n_step=3"),
    ("sac", "tolman/PointMaze-v0", REPLAY),
    ("hiro", "Pendulum-v1", HIRO),
    ("hiro", "tolman/PointMaze-v0", HIRO),
]


def campaign(folder: Path) -> Result:
    os.environ.update(process.thread_variables(1), JAX_COMPILATION_CACHE_DIR=str(folder / "cache"))
    moments, failures = Counter[str](), []
    for number, run in enumerate(RUNS):
        found, differences = trial(*run, folder / str(number), KILLS_OF_EACH, seed=number)
        moments.update(found)
        failures += [f"{run[0]} on {run[1]}: {name} differs" for name in differences]
        print(*run, found, differences, file=sys.stderr)
    return {"runs": len(RUNS), "kills": moments.total(), "moments": moments, "failures": failures}


def trial(
    algorithm: str, env: str, settings: str, folder: Path, kills: int, seed: int
) -> tuple[list[str], list[str]]:
    """When each kill landed, and what differs at the end."""
    rng, whole, killed = random.Random(seed), Folder(folder / "whole"), Folder(folder / "killed")
    flags = [f"--set={pair}" for pair in f"{SMALL} {settings}".split()]
    flags += [f"--steps={ITERATIONS * STEPS_IN_EACH}", f"--seed={seed}", "--log-every=1"]
    flags += ["--checkpoint-every=0", "--eval-every=1000", "--eval-episodes=1"]

    def launch(run: Folder) -> subprocess.Popen[bytes]:
        train = ["train", algorithm, env, *flags, "--out", run.path]
        words = ["resume", run.path] if run.config.exists() else train
        with (folder / "log").open("wb") as log:
            return subprocess.Popen(
                [sys.executable, "-m", "tolman", *words], stdout=log, stderr=log
            )

    folder.mkdir(parents=True)
    _require_success(launch(whole), folder)
    rows = sorted(rng.sample(range(ITERATIONS * 3 // 4), kills))
    moments = [_kill(launch(killed), killed, row, rng) for row in rows]
    _require_success(launch(killed), folder)
    ends = contents(whole), contents(killed)
    return moments, [name for name in ends[0] if ends[0][name] != ends[1][name]]


def _kill(child: subprocess.Popen[bytes], run: Folder, row: int, rng: random.Random) -> str:
    """One time in five while it starts; otherwise from that row on, half of them in a write."""

    def wait_for(condition: Callable[[], object]) -> None:
        while not condition() and child.poll() is None:
            time.sleep(0.0005)

    def checkpoints() -> set[Path]:
        return set(run.path.glob("checkpoints/step-*"))

    before, chance = checkpoints(), rng.random()
    if chance < 0.2:
        time.sleep(rng.uniform(0, 2.5))
    else:
        wait_for(
            lambda: time.sleep(0.005) or (checkpoints() - before and len(run.metrics.rows()) > row)
        )
        time.sleep(rng.uniform(0, 0.03))
        wait_for(lambda: chance < 0.6 or any(run.path.rglob("*.partial")))
    child.kill()
    if child.wait() >= 0:
        raise RuntimeError(f"{run.path} ended before it was killed, with {child.returncode}.")
    if checkpoints() == before:
        return "starting"
    return "writing" if any(run.path.rglob("*.partial")) else "training"


def _require_success(child: subprocess.Popen[bytes], folder: Path) -> None:
    if child.wait():
        raise RuntimeError((folder / "log").read_text())


def contents(run: Folder) -> dict[str, object]:
    """Everything in a finished run that an unbroken one would have the same."""
    state = read_file(max(run.path.glob("checkpoints/step-*")), "checkpoint")[1]["agent"]
    return {
        "policy.npz": run.policy.read_bytes(),
        "best.npz": run.best.read_bytes(),
        "the agent's state": {name: x.tobytes() for name, x in state.items()},
        "metrics.jsonl": [row | {"seconds": None} for row in run.metrics.rows()],
    }
