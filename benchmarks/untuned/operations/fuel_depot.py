"""A filling station's tank: whether to call the tanker, for a fixed fee, and for how much."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from benchmarks.untuned.episodes import Mask, Optimum
from benchmarks.untuned.planning import Array, Costs, Model, Plan, draw

TANK, FIRST_LEVEL, TANKER = 40_000.0, 9000.0, 30_000.0  # Litres.
PUMP_PRICE, TANKER_FEE, HOLDING = 1.55, 600.0, 0.005  # Euros; holding per litre and day.
WHOLESALE = np.array([1.32, 1.38, 1.44])  # Euros per litre.
SWITCHES = np.array([[0.8, 0.2, 0.0], [0.1, 0.8, 0.1], [0.0, 0.2, 0.8]])
DEMANDS = np.array([1000.0, 2000.0, 3000.0, 4000.0, 5000.0])
CHANCES = np.array([0.1, 0.2, 0.4, 0.2, 0.1])


def advance(day: int, market: int, level: Array, action: Any, demand: Array) -> tuple[Array, Costs]:
    """The tanker comes in the evening. Only what fits in the tank is delivered and paid for."""
    calls, litres = action
    sold = np.minimum(level, demand)
    delivered = calls * np.minimum(litres, TANK - level + sold)
    costs = {
        "ordering_cost": TANKER_FEE * calls,
        "purchase_cost": WHOLESALE[market] * delivered,
        "holding_cost": HOLDING * (level - sold),
        "sales_cost": -PUMP_PRICE * sold,
    }
    return level - sold + delivered, costs


class FuelDepot(gymnasium.Env):
    """Observes the day, the wholesale price and the litres in the tank."""

    def __init__(self, days: int = 90) -> None:
        self.days = days
        self.observation_space = Box(0, np.array([days, 2, TANK], np.float32))
        self.action_space = Dict(call=Discrete(2), litres=Box(0, TANKER, (1,)))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict]:
        super().reset(seed=seed)
        self.day, self.market, self.level = 0, 1, FIRST_LEVEL
        return self._observe(), {}

    def step(self, action: dict) -> tuple[Array, float, bool, bool, dict]:
        order = int(action["call"]), float(action["litres"][0])
        demand = DEMANDS[draw(self.np_random, CHANCES)]
        self.level, costs = advance(self.day, self.market, self.level, order, demand)
        self.day, self.market = self.day + 1, draw(self.np_random, SWITCHES[self.market])
        return self._observe(), -float(sum(costs.values())), False, self.day >= self.days, costs

    def _observe(self) -> Array:
        return np.array([self.day, WHOLESALE[self.market], self.level], np.float32)


def rule(obs: Array, mask: Mask = None) -> dict:
    """Order 20,000 litres when two days' sales are left."""
    return _order(obs[2] <= 6000, 20_000)


def optimum(env: gymnasium.Env) -> Optimum:
    """Demand comes in thousands of litres, so no order between thousands is better."""
    levels = np.arange(0, TANK + 1, 1000)
    orders = np.array([(litres > 0, litres) for litres in np.arange(0, TANKER + 1, 1000)])
    plan = Plan(Model(env.unwrapped.days, levels, SWITCHES, orders, DEMANDS, CHANCES, advance))

    def policy(obs: Array, mask: Mask) -> dict:
        day, price, level = obs
        return _order(*plan.action(day, np.abs(WHOLESALE - price).argmin(), level))

    return Optimum(policy, plan.value(1, FIRST_LEVEL))


def _order(calls: float, litres: float) -> dict:
    return {"call": int(calls), "litres": np.array([litres], np.float32)}
