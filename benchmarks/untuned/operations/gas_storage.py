"""A gas cavern. Filling it costs money in spring, and pays some 200 days later."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from benchmarks.untuned.episodes import Mask, Optimum
from benchmarks.untuned.planning import Array, Costs, Model, Plan, draw

CAVERN, DAILY_FLOW = 60_000.0, 1000.0  # MWh.
PUMPING, HOLDING = 2.0, 0.01  # Euros per MWh: each way, and each day.
MARKETS = np.array([-1.0, 0.0, 1.0])  # Euros per MWh, beside the season's price.
SWITCHES = np.array([[0.9, 0.1, 0.0], [0.05, 0.9, 0.05], [0.0, 0.1, 0.9]])


def price(day: float, market: int) -> float:
    """Lowest on day 40 and highest on day 250."""
    return 32 - 8 * math.cos(math.pi * (day - 40) / 210) + MARKETS[market]


def advance(day: int, market: int, level: Array, valve: Array, _: Any = 0) -> tuple[Array, Costs]:
    after = np.minimum(np.maximum(level + DAILY_FLOW * valve, 0), CAVERN)
    costs = {
        "purchase_cost": price(day, market) * (after - level),
        "pumping_cost": PUMPING * abs(after - level),
        "holding_cost": HOLDING * after,
    }
    return after, costs


class GasStorage(gymnasium.Env):
    """Observes the day, the price and the MWh held. The valve buys at 1 and sells at -1.

    Gas that is left when the lease ends is lost.
    """

    def __init__(self, days: int = 300) -> None:
        self.days = days
        self.observation_space = Box(0, np.array([days, 50, CAVERN], np.float32))
        self.action_space = Box(-1, 1, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict]:
        super().reset(seed=seed)
        self.day, self.market, self.level = 0, 1, 0.0
        return self._observe(), {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict]:
        self.level, costs = advance(self.day, self.market, self.level, float(action[0]))
        self.day, self.market = self.day + 1, draw(self.np_random, SWITCHES[self.market])
        return self._observe(), -float(sum(costs.values())), self.day >= self.days, False, costs

    def _observe(self) -> Array:
        return np.array([self.day, price(self.day, self.market), self.level], np.float32)


def rule(obs: Array, mask: Mask = None) -> Array:
    """Buy under 28 euros, and sell over 36."""
    return np.array([int(obs[1] < 28) - int(obs[1] > 36)], np.float32)


def optimum(env: gymnasium.Env) -> Optimum:
    """Costs are linear in the flow, so a valve is best fully open or shut."""
    levels, valves = np.arange(0, CAVERN + 1, DAILY_FLOW), np.array([0.0, -1.0, 1.0])
    no_shock = np.zeros(1), np.ones(1)
    plan = Plan(Model(env.unwrapped.days, levels, SWITCHES, valves, *no_shock, advance))

    def policy(obs: Array, mask: Mask) -> Array:
        day, today, level = obs
        market = np.abs(price(day, 1) + MARKETS - today).argmin()
        return np.array([plan.action(day, market, level)], np.float32)

    return Optimum(policy, plan.value(1, 0))
