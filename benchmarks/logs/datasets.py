"""The logs that the benchmark learns from."""

from pathlib import Path

import tolman
from benchmarks.untuned.tasks import TASKS

NOISE = 0.2
RULE_STEPS = 30_000
LENGTHS = {"gas-storage": 300, "fuel-depot": 90, "print-shop": 7, "cold-store": 96}
"""The steps in an episode of each task. No setting was tuned on any of them."""
HOPPER, HOPPER_STEPS, HOPPER_TRAINING = "hopper", 100_000, 80_000


def log_of(name: str, seed: int, kept: Path) -> tolman.Episodes:
    """Each seed has its own log of a rule. Hopper's is slow to make, so all seeds share one."""
    if name != HOPPER:
        task, count = TASKS[name], RULE_STEPS // LENGTHS[name]
        return tolman.record(task.rule, task.make, episodes=count, seed=seed, noise=NOISE)
    if not (kept / HOPPER).exists():
        _half_trained_hopper(kept).save(kept / HOPPER)
    return tolman.read_episodes(kept / HOPPER)


def _half_trained_hopper(kept: Path) -> tolman.Episodes:
    """PPO's policy early in its training, drawing its actions as it did then."""
    out, options = kept / "hopper-ppo", {"eval_every": 0, "progress": False}
    if not out.exists():
        tolman.train("ppo", "Hopper-v5", steps=HOPPER_TRAINING, out=out, **options)
    actor = tolman.open_run(out).actor(seed=0)

    def play(episodes: int) -> tolman.Episodes:
        return tolman.record(lambda obs: actor.sample(obs).action, "Hopper-v5", episodes=episodes)

    episodes = play(int(1.1 * HOPPER_STEPS / play(20).lengths.mean()))
    return episodes[episodes.lengths.cumsum() <= HOPPER_STEPS]
