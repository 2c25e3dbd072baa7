"""Tasks whose only signal is a change that float32 cannot hold."""

from functools import partial
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Sequence

import tolman

BASE = 1.28e9
_READING = Box(0, 4e9, (1,), np.float64)
FORMS = {
    "plain": (_READING, lambda x: np.array([BASE + x])),
    "declared float32": (Box(0, np.inf, (1,)), lambda x: np.array([BASE + x])),
    "latitude": (Box(-90, 90, (1,), np.float64), lambda x: np.array([48.137154 + 1e-7 * x])),
    "nanoseconds": (Box(0, 2**62, (1,), np.int64), lambda x: np.array([17 * 10**17 + x])),
    "nested": (
        Dict(mode=Discrete(2), meter=Box(0, 4e9, (), np.float64)),
        lambda x: {"mode": 0, "meter": BASE + x},
    ),
    "sequence": (Sequence(_READING, stack=True), lambda x: np.array([[BASE + x], [BASE]])),
    "padded": (Box(0, 4e9, (2, 1), np.float64), lambda x: np.array([[BASE + x], [0]])),
}


class Meter(gymnasium.Env):
    """One step. Action 1 earns 1 if the reading is 3 above its base, and action 0 if 3 below."""

    action_space = Discrete(2)

    def __init__(self, form="plain", shift=0):
        self.observation_space, self._show = FORMS[form]
        self._shift = shift

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.is_high = int(self.np_random.integers(2))
        return self.reading(self.is_high), {}

    def step(self, action):
        return self.reading(self.is_high), float(action == self.is_high), True, False, {}

    def reading(self, is_high):
        return self._show(self._shift + (3 if is_high else -3))


def meter(form):
    return tolman.envs.as_set(Meter(form)) if form == "padded" else Meter(form)


def above_base(obs):
    return int(obs[0] > BASE)


class Allies:
    """A game of one step, in which each of two players has an environment of its own."""

    possible_agents: ClassVar = ["left", "right"]

    def __init__(self, left, right):
        self._envs = {"left": left(), "right": right()}

    def observation_space(self, player):
        return self._envs[player].observation_space

    def action_space(self, player):
        return self._envs[player].action_space

    def reset(self, seed=None, options=None):
        self.agents, envs = list(self.possible_agents), enumerate(self._envs.items())
        obs = {player: x.reset(seed=2 * seed + seat)[0] for seat, (player, x) in envs}
        return obs, {player: {} for player in obs}

    def step(self, actions):
        self.agents = []
        steps = {player: self._envs[player].step(action) for player, action in actions.items()}
        return tuple({player: x[part] for player, x in steps.items()} for part in range(5))


def meters(apart=0):
    return Allies(Meter, partial(Meter, shift=apart))
