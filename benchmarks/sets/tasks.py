"""Two classic problems in raw units. Neither shows the ratios that rules go by."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Sequence

from tolman.envs import Pick

Step = tuple[Any, float, bool, bool, dict[str, Any]]


class Tardiness(gymnasium.Env):
    """One machine works through its jobs, and each costs its weight times how late it ends.

    Instances are drawn as by Potts and Van Wassenhove (1985): durations from 1 to 100, weights from
    1 to 10, and due dates with a tardiness factor and a range of 0.6.
    """

    def __init__(self, least: int = 8, most: int = 16) -> None:
        self._sizes = least, most + 1
        jobs = Sequence(Box(0, np.inf, (3,)), stack=True)  # Duration, weight and due date.
        self.observation_space = Dict(jobs=jobs, clock=Box(0, np.inf, (1,)))
        self.action_space = Pick("jobs", most=most)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        rng = self.np_random
        count = rng.integers(*self._sizes)
        durations, weights = rng.integers(1, 101, count), rng.integers(1, 11, count)
        due = np.round(durations.sum() * rng.uniform(0.1, 0.7, count))
        self._jobs, self._clock = np.float32([durations, weights, due]).T, 0.0
        return self._show(), {}

    def step(self, action: int) -> Step:
        duration, weight, due = self._jobs[action].tolist()
        self._jobs, self._clock = np.delete(self._jobs, action, axis=0), self._clock + duration
        return self._show(), -weight * max(0.0, self._clock - due), not len(self._jobs), False, {}

    def _show(self) -> dict[str, np.ndarray]:
        return {"jobs": self._jobs, "clock": np.float32([self._clock])}


def apparent_tardiness_cost(obs: dict[str, np.ndarray], look_ahead: float = 2.0) -> int:
    """The rule of Vepsalainen and Morton (1987), with its usual look-ahead for one machine."""
    durations, weights, due = obs["jobs"].T.astype(float)
    slack = np.maximum(due - durations - obs["clock"][0], 0)
    return int(np.argmax(np.log(weights / durations) - slack / (look_ahead * durations.mean())))


class Knapsack(gymnasium.Env):
    """Take items until none fits. There are 10 to 20, with room for half their total weight."""

    observation_space = Dict(items=Sequence(Box(1, 100, (2,)), stack=True), room=Box(0, 1000, (1,)))
    action_space = Pick("items", most=20)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        count = self.np_random.integers(10, 21)
        self._items = np.float32(self.np_random.integers(1, 101, (count, 2)))  # Weight and value.
        self._room = self._items[:, 0].sum() // 2
        return self._show()

    def step(self, action: int) -> Step:
        weight, value = self._items[action].tolist()
        self._items, self._room = np.delete(self._items, action, axis=0), self._room - weight
        obs, info = self._show()
        return obs, value, not info["action_mask"].any(), False, info

    def _show(self) -> tuple[Any, dict[str, Any]]:
        obs = {"items": self._items, "room": np.float32([self._room])}
        return obs, {"action_mask": self._items[:, 0] <= self._room}


def best_packing(obs: dict[str, np.ndarray]) -> int:
    """An item of an exactly optimal packing, by dynamic programming."""
    room = int(obs["room"][0])
    values, last_item = np.zeros(room + 1), np.zeros(room + 1, int)
    for index, (weight, value) in enumerate(obs["items"].astype(int)):
        if weight <= room:
            with_it = np.concatenate([np.zeros(weight), values[: room + 1 - weight] + value])
            last_item[with_it > values], values = index, np.maximum(values, with_it)
    return int(last_item[room])


def best_ratio(obs: dict[str, np.ndarray], mask: np.ndarray) -> int:
    """The item that fits, and has the most value for its weight."""
    weights, values = obs["items"].T
    return int(np.argmax(mask[: len(weights)] * values / weights))
