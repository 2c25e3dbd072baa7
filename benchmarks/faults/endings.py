"""End runs in every way short of SIGKILL, and count the endings that lost nothing.

No checkpoint is due during these runs, so whatever is saved was saved by the ending itself.
"""

import os
import random
import signal
import subprocess
import sys
import time
import warnings
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import tolman
from benchmarks import process
from benchmarks.faults import kills, simulator
from benchmarks.store import Result
from tolman.training.storage.folder import Folder

ITERATIONS, ROLLOUT_STEPS, NUM_ENVS = 80, 32, 2
STEPS = ITERATIONS * ROLLOUT_STEPS * NUM_ENVS
SETTINGS = {"ppo": kills.SMALL, "dqn": f"{kills.SMALL} {kills.REPLAY}"}
HOST = "benchmarks.faults.simulator:Faulty"
LOOPS = {"host": [HOST], "workers": [HOST, "--workers=1"], "compiled": ["tolman/CartPole-v1"]}

SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGINT twice", "SIGTERM twice"]
ANYWHERE = [*SIGNALS, "closed pipe"]
CASES = {
    ("ppo", "host"): [*ANYWHERE, "error", "sys.exit", "full disk"],
    ("dqn", "host"): [*ANYWHERE, "error", "sys.exit", "full disk"],
    ("ppo", "workers"): [*ANYWHERE, "error", "sys.exit", "lost worker", "lost worker"],
    ("ppo", "compiled"): ANYWHERE,
}


class Outcome(NamedTuple):
    kept_its_iterations: bool
    """The newest checkpoint had every iteration that had finished, and so did the metrics."""
    resumed_the_same: bool
    """A resume ended with the policies, state and metrics of an unbroken run."""


def campaign(folder: Path) -> Result:
    os.environ.update(process.thread_variables(1), JAX_COMPILATION_CACHE_DIR=str(folder / "cache"))
    # A shell's background jobs ignore these, and the runs would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    counts: dict[str, Counter[str]] = {}
    failures = []
    for (algorithm, loop), endings in CASES.items():
        subject = Subject(algorithm, loop, folder / f"{algorithm}-{loop}")
        for seed, ending in enumerate(endings):
            outcome = subject.end(ending, seed)
            kind = _kind(ending, loop)
            counts.setdefault(kind, Counter()).update(
                endings=1, lost_nothing=int(all(outcome)), **outcome._asdict()
            )
            # A full disk has no room for the iterations. A lost worker takes its episodes along.
            if outcome != (kind != "full disk", kind != "lost worker") and not all(outcome):
                failures.append(f"{algorithm}, {loop}, {ending}: {outcome}")
            print(algorithm, loop, ending, outcome, file=sys.stderr)
    return {"kinds": counts, "failures": failures}


def _kind(ending: str, loop: str) -> str:
    if ending in SIGNALS:
        return "two signals" if ending.endswith("twice") else "one signal"
    return "lost worker" if (ending, loop) == ("sys.exit", "workers") else ending


class Subject:
    """One kind of run, and how it ends when nothing stops it."""

    def __init__(self, algorithm: str, loop: str, folder: Path) -> None:
        self._folder, self._name = folder, f"{algorithm} {loop}"
        self._words = ["train", algorithm, *LOOPS[loop], f"--steps={STEPS}", "--log-every=1"]
        self._words += ["--checkpoint-every=1e9", "--eval-every=1000", "--eval-episodes=1"]
        self._words += [f"--set={pair}" for pair in SETTINGS[algorithm].split()]
        with self._start(whole := Folder(folder / "whole")) as child:
            if child.communicate() and child.returncode:
                raise RuntimeError(f"The unbroken run of {self._name} has failed.")
        self._unbroken = kills.contents(whole)

    def end(self, ending: str, seed: int) -> Outcome:
        rng, run = random.Random(f"{self._name} {seed}"), Folder(self._folder / str(seed))
        iterations = rng.randrange(10, ITERATIONS // 2)
        fault = f"{ending}:{iterations * ROLLOUT_STEPS + rng.randrange(1, ROLLOUT_STEPS)}"
        with self._start(run, fault if ending in simulator.FAULTS else None) as child:
            if ending not in simulator.FAULTS:
                while len(run.metrics.rows()) < iterations and child.poll() is None:
                    time.sleep(0.002)
                _end_from_outside(child, ending, rng)
            child.wait()
        if ending != "closed pipe" and not child.returncode:
            raise RuntimeError(f"{run.path} finished before its ending, {ending}.")
        finished = max(iterations * ROLLOUT_STEPS * NUM_ENVS, tolman.open_run(run.path).steps)
        is_kept = run.saved_steps == tolman.open_run(run.path).steps == finished
        with warnings.catch_warnings(action="ignore"):
            tolman.resume(run.path, progress=False)
        return Outcome(is_kept, kills.contents(run) == self._unbroken)

    def _start(self, run: Folder, fault: str | None = None) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, "-m", "tolman", *self._words, "--out", run.path],
            cwd=process.ROOT, env=os.environ | ({simulator.VARIABLE: fault} if fault else {}),
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True,
        )  # fmt: skip


def _end_from_outside(child: subprocess.Popen[bytes], ending: str, rng: random.Random) -> None:
    """A signal goes to the whole process group, as a terminal sends it."""
    assert child.stdout is not None
    if ending == "closed pipe":
        child.stdout.close()
        return
    name, _, again = ending.partition(" ")
    for _ in range(2 if again else 1):
        time.sleep(rng.uniform(0.001, 0.01))
        os.killpg(child.pid, signal.Signals[name])
