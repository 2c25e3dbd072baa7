"""Train Stable-Baselines3 with its defaults on one untuned task, and score its last policy.

It has one environment, `MlpPolicy` and no normalisation. PPO finishes its last rollout, so it may
take up to 2,047 steps more than the budget. `action_wrappers.py` holds all the help that it gets.
"""

from functools import partial
from pathlib import Path
from statistics import fmean

import stable_baselines3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback

from benchmarks.job import EVALUATION_SEED, Job
from benchmarks.peers import protocol
from benchmarks.peers.action_wrappers import adapted
from benchmarks.untuned.episodes import play
from benchmarks.untuned.stopwatch import Stopwatch, Timed
from benchmarks.untuned.tasks import TASKS


def train(job: Job, folder: Path) -> protocol.Answer:
    env, algorithm = adapted(Timed(TASKS[job.env].make)), job.algorithm.upper()
    make = partial(getattr(stable_baselines3, algorithm), "MlpPolicy", device="cpu", **job.agent)
    model, curve = make(env, seed=job.seed), Curve(job)
    stopwatch = Stopwatch()  # After the model, whose optimiser imports much of PyTorch.
    model.learn(job.steps, callback=curve)
    return {
        "steps": model.num_timesteps,
        **stopwatch.read(),
        "settings": {"algorithm": algorithm, **job.agent},
        "curve": curve.points,
        "returns": _returns(model, job, job.final_episodes, EVALUATION_SEED),
    }


class Curve(BaseCallback):
    """Evaluates during training, on other episodes than those that give the score."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job
        self.points: list[tuple[int, float]] = []

    def _on_step(self) -> bool:
        job = self._job
        if self.num_timesteps % job.eval_every == 0:
            mean = fmean(_returns(self.model, job, job.eval_episodes, 2 * EVALUATION_SEED))
            self.points.append((self.num_timesteps, mean))
        return True


def _returns(model: BaseAlgorithm, job: Job, episodes: int, first_seed: int) -> list[float]:
    def policy(obs: object, mask: object) -> object:
        return model.predict(obs, deterministic=True)[0]

    with adapted(Timed(TASKS[job.env].make)) as env:
        return play(env, policy, episodes, first_seed=first_seed)


if __name__ == "__main__":
    protocol.serve(train=train)
