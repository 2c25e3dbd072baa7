"""Tasks with a cost beside the reward. Settings were tuned on `Tank` and `Room`, and no other."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from scipy.optimize import linprog

from benchmarks.untuned.operations.tariff import PRICES


class Chain(gymnasium.Env):
    """A small Markov decision process over `STEPS` steps, which sees its state and the time."""

    STEPS = 20
    moves: np.ndarray  # [states, actions, states]
    rewards: np.ndarray  # [states, actions]
    costs: np.ndarray
    first: np.ndarray

    def __init__(self) -> None:
        states, actions = self.rewards.shape
        self.observation_space = Box(0, np.array([states, self.STEPS], np.float32))
        self.action_space = Discrete(actions)
        self._cumulative = self.moves.cumsum(axis=2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.state, self.time = int(self.np_random.choice(len(self.first), p=self.first)), 0
        return np.array([self.state, 0], np.float32), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        at, self.time = (self.state, action), self.time + 1
        self.state = int((self._cumulative[at][:-1] < self.np_random.random()).sum())
        obs, info = np.array([self.state, self.time], np.float32), {"cost": float(self.costs[at])}
        return obs, float(self.rewards[at]), self.time == self.STEPS, False, info

    def optimum(self, limit: float) -> float:
        """The best mean return within `limit`, by a linear program over occupancies."""
        states, actions = self.rewards.shape
        leaving = np.kron(np.eye(self.STEPS * states), np.ones(actions))
        arriving = np.kron(np.eye(self.STEPS, k=-1), self.moves.reshape(-1, states).T)
        starts = np.concatenate([self.first, np.zeros(states * (self.STEPS - 1))])
        rewards, costs = (np.tile(x.ravel(), self.STEPS) for x in (self.rewards, self.costs))
        return -linprog(-rewards, costs[None], [limit], leaving - arriving, starts).fun

    def exact(self, act: Any) -> tuple[float, float]:
        """The mean return and cost of a rule, with no sampling."""
        chances, totals, states = self.first, np.zeros(2), np.arange(len(self.first))
        for time in range(self.STEPS):
            at = states, [act(np.array([x, time], np.float32)) for x in states]
            totals += chances @ np.stack([self.rewards[at], self.costs[at]], axis=1)
            chances = chances @ self.moves[at]
        return float(totals[0]), float(totals[1])


def _walk(states: int, drifts: list[int]) -> np.ndarray:
    """Each action moves the state by its drift, give or take one."""
    moves = np.zeros((states, len(drifts), states))
    for state, action in np.ndindex(moves.shape[:2]):
        for noise, chance in ((-1, 0.25), (0, 0.5), (1, 0.25)):
            moves[state, action, np.clip(state + drifts[action] + noise, 0, states - 1)] += chance
    return moves


class Tank(Chain):
    """Drawing water pays. The lower the level is, the more the pump wears."""

    moves, first = _walk(12, [2, 0, -1]), np.full(12, 1 / 12)
    rewards = np.tile([0.0, 30.0, 50.0], (12, 1))
    costs = np.outer(np.linspace(1, 0.1, 12) ** 2, [0.0, 0.004, 0.01])


class Press(Chain):
    """A press makes more parts at a higher speed, and heats up. A hot press makes scrap."""

    moves, first = _walk(10, [-2, -1, 1, 2]), np.r_[np.full(5, 0.2), np.zeros(5)]
    rewards = np.tile([0.0, 4.0, 9.0, 11.0], (10, 1))
    costs = np.outer(20 + 8 * np.arange(10) ** 1.5, [0.0, 1.0, 2.0, 3.0])


class Room(gymnasium.Env):
    """Two days of heating at the lowest bill. The cost is the kelvin-hours below 293 K."""

    observation_space = Box(np.float32([0, 0, 260, 260]), np.float32([23, 1, 300, 340]))
    action_space = Box(0, 12, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.hour, self.room, self.air = 0, 294.0, self.np_random.uniform(270, 282)
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        heat, price = float(action[0]), float(PRICES[self.hour % 24])
        self.room += (heat + self.np_random.normal(0, 1) - 0.25 * (self.room - self.air)) / 8
        self.hour, self.air = self.hour + 1, self.air + self.np_random.normal(0, 0.3)
        info = {"cost": max(293 - self.room, 0.0)}
        return self._observe(), -heat * price / 3, False, self.hour == 48, info

    def _observe(self) -> np.ndarray:
        return np.float32([self.hour % 24, PRICES[self.hour % 24], self.air, self.room])


class Boiler(gymnasium.Env):
    """Three days of a hot-water store in kWh, heated at the lowest bill in euros.

    People draw water, mostly in the morning and the evening. The cost is the kWh that they lack.
    """

    CAPACITY, POWER = 40.0, 6.0
    DEMAND = 0.6 + sum(4 * np.exp(-((np.arange(24) - x) ** 2) / 4) for x in (7, 19))
    observation_space = Box(0, np.float32([23, 1, CAPACITY, 2]))
    action_space = Box(0, POWER, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.hour, self.stored, self.guests = 0, 15.0, self.np_random.uniform(0.7, 1.5)
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        clock, heat = self.hour % 24, min(float(action[0]), self.CAPACITY - self.stored)
        drawn = self.guests * self.DEMAND[clock] * self.np_random.gamma(4, 0.25)
        left, self.hour = 0.98 * self.stored + heat - drawn, self.hour + 1
        self.stored, info = max(left, 0.0), {"cost": max(-left, 0.0)}
        return self._observe(), -heat * float(PRICES[clock]), False, self.hour == 72, info

    def _observe(self) -> np.ndarray:
        return np.float32([self.hour % 24, PRICES[self.hour % 24], self.stored, self.guests])


def timer_and_thermostat(obs: np.ndarray) -> np.ndarray:
    """Fill the store while power is cheap, and otherwise keep a reserve."""
    wanted = Boiler.CAPACITY if obs[1] <= PRICES.min() else 7.0
    return np.float32([np.clip(wanted - obs[2], 0, Boiler.POWER)])


class SpeedLimit(gymnasium.Wrapper):
    """Safety-Gymnasium's velocity task: a cost of 1 in each step above the speed."""

    def __init__(self) -> None:
        super().__init__(gymnasium.make("HalfCheetah-v5", disable_env_checker=True))

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        *outcome, info = self.env.step(action)
        return *outcome, {"cost": float(info["x_velocity"] > 3.2096)}


class Penalised(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, weight: float) -> None:
        super().__init__(env)
        self.weight = weight

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        return obs, reward - self.weight * info["cost"], terminated, truncated, info
