"""Open damaged policies, checkpoints and settings. Each must be refused clearly, or be right."""

import faulthandler
import os
import random
import resource
import shutil
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import jax
import numpy as np

import tolman
from benchmarks import process
from benchmarks.faults import damage
from benchmarks.store import Result
from tolman.runtime.io.files import read_file, write_file
from tolman.runtime.trees import leaves, tree_map

COUNT, BATCH, SECONDS, BYTES = 1000, 250, 10, 4 * 10**9
HUNG = 60
"""`SECONDS` are the processor's, which a busy machine does not stretch. These are the clock's."""
SMALL = {"num_envs": 2, "rollout_steps": 16, "hidden": (8,)}
REPLAY = {**SMALL, "replay_size": 200, "warmup_steps": 20, "batch_size": 8}
RUNS = {
    "ppo": (tolman.PPO(**SMALL, memory="gru", memory_size=4, frame_stack=2), "CartPole-v1"),
    "dqn": (tolman.DQN(**REPLAY, priority_exponent=0.6), "tolman/CartPole-v1"),
    "hiro": (tolman.HIRO(**REPLAY, subgoal=[0], subgoal_range=1), "Pendulum-v1"),
}
STEPS = 96


def campaign(folder: Path) -> Result:
    """Each batch has a fresh process: JAX keeps some memory for every run that it has made."""
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder / "cache")
    with ProcessPoolExecutor(2, max_tasks_per_child=1) as pool:
        batches = list(pool.map(partial(_batch, folder), range(0, COUNT, BATCH)))
    outcomes, failures, slowest, peaks = zip(*batches, strict=True)
    return {
        "mutations": COUNT,
        "outcomes": dict(sorted(sum(outcomes, Counter()).items())),
        "failures": [failure for batch in failures for failure in batch],
        "slowest_seconds": round(max(slowest), 1),
        "peak_mib": round(max(peaks)),
    }


def _batch(folder: Path, first: int) -> tuple[Counter[str], list[str], float, float]:
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # A changed setting may be a valid one, and compiling for it is not what the cap is about.
    jax.config.update("jax_disable_most_optimizations", True)
    os.environ["XLA_FLAGS"] = "--xla_cpu_use_fusion_emitters=false" * jax.__version__.startswith(
        "0.10."
    )
    resource.setrlimit(resource.RLIMIT_DATA, (BYTES, BYTES))
    subjects = [Subject(name, folder / str(first) / name) for name in RUNS]
    outcomes, failures, slowest = Counter[str](), [], 0.0
    for seed in range(first, first + BATCH):
        began = time.process_time()
        faulthandler.dump_traceback_later(HUNG, exit=True)
        try:
            outcomes[subjects[seed % len(subjects)].attempt(seed)] += 1
        except Exception:
            failures.append(f"seed {seed}: {traceback.format_exc(-3)}")
        faulthandler.cancel_dump_traceback_later()
        slowest = max(slowest, taken := time.process_time() - began)
        failures += [f"seed {seed}: took {taken:.1f} s"] if taken > SECONDS else []
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / process.RSS_UNITS_PER_MIB
    return outcomes, failures, slowest, peak


class Subject:
    """A run that was stopped early, and the policy that it comes to if nothing is damaged."""

    def __init__(self, name: str, folder: Path) -> None:
        self._clean, self._copy = folder / "clean", folder / "copy"
        tolman.train(
            *RUNS[name], steps=STEPS, out=self._clean, eval_every=0, checkpoint_every=0,
            progress=False, callback=lambda progress: progress.steps == 64 and progress.stop(),
        )  # fmt: skip
        self._policy = tolman.load(self._clean).policy
        self._fresh_copy()
        self._ending = self._resume()

    def attempt(self, seed: int) -> str:
        """What happened. Raises unless that was a `TolmanError`, or a right result."""
        rng = random.Random(seed)
        kinds: dict[str, Callable[[random.Random], None]] = {
            "policy": self._try_policy,
            "checkpoint": self._try_checkpoint,
            "settings": self._try_settings,
        }
        kind = rng.choice(list(kinds))
        self._fresh_copy()
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                kinds[kind](rng)
        except tolman.TolmanError:
            return f"{kind} refused"
        return f"{kind} opened"

    def _try_policy(self, rng: random.Random) -> None:
        path = self._copy / "policy.npz"
        is_edited = _spoil(path, "policy", rng)
        actor = tolman.load(path)
        expected = read_file(path, "policy")[1]["params"] if is_edited else self._policy.params
        np.testing.assert_equal(leaves(actor.policy.params), leaves(expected))
        spaces = self._policy.network.spaces
        for _ in range(3):
            actor.sample(tree_map(lambda leaf: np.ones(leaf.shape), spaces.observation))

    def _try_checkpoint(self, rng: random.Random) -> None:
        is_edited = _spoil(max(self._copy.glob("checkpoints/*")), "checkpoint", rng)
        assert self._resume() == self._ending or is_edited, "it resumed to other weights"

    def _try_settings(self, rng: random.Random) -> None:
        path = self._copy / "config.toml"
        path.write_bytes(damage.of_settings(path.read_bytes(), rng))
        self._resume()

    def _resume(self) -> bytes:
        def stop(progress: tolman.Progress) -> None:
            if progress.steps >= STEPS or progress.metrics["iteration"] > 3:
                progress.stop()

        tolman.resume(self._copy, callback=stop, progress=False)
        return (self._copy / "policy.npz").read_bytes()

    def _fresh_copy(self) -> None:
        shutil.rmtree(self._copy, ignore_errors=True)
        shutil.copytree(self._clean, self._copy)


def _spoil(path: Path, kind: str, rng: random.Random) -> bool:
    """Whether the file was edited, and so is whole but may rightly say something else."""
    if is_edited := rng.random() < 0.5:
        write_file(path, kind, damage.of_content(read_file(path, kind)[1], rng))
    else:
        path.write_bytes(damage.of_bytes(path.read_bytes(), rng))
    return is_edited
