"""The logs that the benchmark learns from."""

from pathlib import Path

import tolman
from benchmarks.untuned.tasks import TASKS

NOISE = 0.2
RULE_STEPS = 30_000
LENGTHS = {"gas-storage": 300, "fuel-depot": 90, "print-shop": 7, "cold-store": 96}
"""The steps in an episode of each task. No learner was tuned on them, but the estimate's critic was
chosen on other seeds of all but `print-shop`."""
HOPPER, HOPPER_STEPS, HOPPER_EPISODES, HALF_TRAINED = "hopper", 100_000, 10, 1000


def log_of(name: str, seed: int, kept: Path, noise: float = NOISE) -> tolman.Episodes:
    """Each seed has its own log of a rule. Hopper's is slow to make, so all seeds share one."""
    if name != HOPPER:
        task, count = TASKS[name], RULE_STEPS // LENGTHS[name]
        return tolman.record(task.rule, task.make, episodes=count, seed=seed, noise=noise)
    if not (kept / HOPPER).exists():
        _half_trained_hopper(kept).save(kept / HOPPER)
    return tolman.read_episodes(kept / HOPPER)


def _half_trained_hopper(kept: Path) -> tolman.Episodes:
    """PPO's policy when its training episodes first return 1,000. It draws its actions."""
    out, options = kept / "hopper-ppo", {"eval_every": 0, "progress": False}
    if not out.exists():
        tolman.train("ppo", "Hopper-v5", out=out, callback=_stop_when_half_trained, **options)
    actor = tolman.open_run(out).actor(seed=0)

    def play(episodes: int) -> tolman.Episodes:
        return tolman.record(lambda obs: actor.sample(obs).action, "Hopper-v5", episodes=episodes)

    episodes = play(int(1.1 * HOPPER_STEPS / play(20).lengths.mean()))
    return episodes[episodes.lengths.cumsum() <= HOPPER_STEPS]


def _stop_when_half_trained(progress: tolman.Progress) -> None:
    if progress.metrics.get("episode_return", 0) >= HALF_TRAINED:
        progress.stop()
