"""The least that lets Stable-Baselines3 run on masks, mixed actions and actions without bounds."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.wrappers import TransformAction

from benchmarks.untuned.episodes import next_allowed

FAR = 1e6  # A bound that PPO's Gaussian never meets.


class Unmasked(gymnasium.Wrapper):
    """Replaces a forbidden action by the next allowed one."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        obs, info = self.env.reset(seed=seed, options=options)
        self._mask = info.get("action_mask")
        return obs, info

    def step(self, action: Any) -> Any:
        *outcome, info = self.env.step(next_allowed(int(action), self._mask))
        self._mask = info.get("action_mask")
        return *outcome, info


def adapted(env: gymnasium.Env) -> gymnasium.Env:
    space = env.action_space
    if isinstance(space, Discrete):
        return Unmasked(env)
    if isinstance(space, Dict):
        return _flattened(env)
    return (
        env if space.is_bounded() else TransformAction(env, np.asarray, Box(-FAR, FAR, space.shape))
    )


def _flattened(env: gymnasium.Env) -> gymnasium.Env:
    """One box from -1 to 1: a score for each discrete option, and each continuous part rescaled."""
    parts = env.action_space
    ends = np.cumsum([gymnasium.spaces.flatdim(part) for part in parts.values()])

    def read(part: gymnasium.Space, numbers: np.ndarray) -> Any:
        if isinstance(part, Discrete):
            return int(numbers.argmax())
        return part.low + (numbers + 1) / 2 * (part.high - part.low)

    def nested(action: np.ndarray) -> dict[str, Any]:
        return dict(zip(parts, map(read, parts.values(), np.split(action, ends[:-1])), strict=True))

    return TransformAction(env, nested, Box(-1, 1, (int(ends[-1]),)))
