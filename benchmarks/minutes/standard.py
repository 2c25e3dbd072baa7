"""Tasks from the literature that have no rule, and how long `auto` gets on each."""

from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from benchmarks.untuned.planning import Array
from benchmarks.untuned.tasks import TASKS as UNTUNED
from benchmarks.untuned.tasks import registered


class Cue(gymnasium.Env):
    """The first observation says which answer earns a point, twenty steps later.

    The second number marks that step, and the other four are noise.
    """

    DELAY = 20
    observation_space, action_space = Box(-1, 1, (6,)), Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict]:
        super().reset(seed=seed)
        self.time, self.answer = 0, int(self.np_random.integers(2))
        self.shown = self.np_random.uniform(-1, 1, (self.DELAY + 2, 6)).astype(np.float32)
        self.shown[:, :2] = 0
        self.shown[0, 0], self.shown[self.DELAY, 1] = 2 * self.answer - 1, 1
        return self.shown[0], {}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict]:
        is_last, self.time = self.time == self.DELAY, self.time + 1
        return self.shown[self.time], float(is_last and action == self.answer), is_last, False, {}


class Standard(NamedTuple):
    make: Callable[[], gymnasium.Env]
    episodes: int
    minutes: int
    goal: float
    """A mean return. For `pusher` and the games, it is 0.8 on the scale of `benchmarks.untuned`."""


STANDARD = {
    "hopper": Standard(registered("Hopper-v5"), 20, 5, 3000),
    "halfcheetah": Standard(registered("HalfCheetah-v5"), 20, 10, 7000),
    "pusher": Standard(UNTUNED["pusher"].make, 50, 5, -29.7),
    "freeway": Standard(UNTUNED["freeway"].make, 5, 5, 52.8),
    "breakout": Standard(UNTUNED["breakout"].make, 100, 5, 22.5),
    "cue": Standard(Cue, 400, 2, 0.95),
}
