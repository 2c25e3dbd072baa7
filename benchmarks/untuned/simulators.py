"""Makers of environments. Packages beyond `dev` are imported only when their task is made."""

import importlib
import os
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box


def limited(make: Any, steps: int, **arguments: Any) -> gymnasium.Env:
    """With a time limit that is declared to Gymnasium, as registering it would."""
    spec = EnvSpec("Limited-v0", make, max_episode_steps=steps, disable_env_checker=True)
    return gymnasium.make(spec, **arguments)


def minatar(game: str) -> gymnasium.Env:
    """With its minimal actions and sticky ones. Freeway ends by itself after 2,501 steps."""
    return limited("minatar.gym:BaseEnv", 3000, game=game, use_minimal_action_set=True)


def popgym(name: str) -> gymnasium.Env:
    return getattr(importlib.import_module("popgym.envs"), name)()


def control(domain: str, task: str) -> gymnasium.Env:
    return limited(Control, 1000 // Control.REPEATS, domain=domain, task=task)


class Control(gymnasium.Env):
    """A DeepMind Control task from its state, with each action held for two of its steps."""

    REPEATS = 2

    def __init__(self, domain: str, task: str) -> None:
        os.environ.setdefault("MUJOCO_GL", "disable")
        suite = importlib.import_module("dm_control.suite")
        self._env = suite.load(domain, task, environment_kwargs={"flat_observation": True})
        shape = self._env.observation_spec()["observations"].shape
        self.observation_space = Box(-np.inf, np.inf, shape)
        self.action_space = Box(-1, 1, self._env.action_spec().shape)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._env.task.random.seed(self.np_random.integers(2**32))
        return self._env.reset().observation["observations"].astype(np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        steps = [self._env.step(action) for _ in range(self.REPEATS)]
        obs = steps[-1].observation["observations"].astype(np.float32)
        return obs, float(sum(step.reward for step in steps)), False, steps[-1].last(), {}
