"""A shop's stock of one product, where every order carries a fixed fee."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from scipy.stats import poisson

from benchmarks.untuned.episodes import Mask, Optimum
from benchmarks.untuned.planning import Array, Costs, Model, Plan, draw

SHELF, FIRST_STOCK, LARGEST_ORDER = 40, 10, 20  # Crates.
PRICE, UNIT_COST, ORDER_FEE, HOLDING = 12.0, 6.0, 30.0, 0.6  # Euros; holding per crate and day.
SWITCHES = np.array([[0.9, 0.1], [0.1, 0.9]])  # Between quiet and busy days.
DEMANDS = np.arange(21)
CHANCES = poisson.pmf(DEMANDS, [[3.0], [6.0]])
CHANCES /= CHANCES.sum(1, keepdims=True)


def advance(day: int, busy: int, stock: Array, order: Array, demand: Array) -> tuple[Array, Costs]:
    """An order arrives after closing time. Unmet demand is lost, and so is any overflow."""
    sold = np.minimum(stock, demand)
    costs = {
        "ordering_cost": ORDER_FEE * (order > 0),
        "purchase_cost": UNIT_COST * order,
        "holding_cost": HOLDING * (stock - sold),
        "sales_cost": -PRICE * sold,
    }
    return np.minimum(stock - sold + order, SHELF), costs


class Inventory(gymnasium.Env):
    """Observes the day, whether trade is busy, and the stock. Orders a number of crates."""

    def __init__(self, days: int = 60) -> None:
        self.days = days
        self.observation_space = Box(0, np.array([days, 1, SHELF], np.float32))
        self.action_space = Discrete(LARGEST_ORDER + 1)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict]:
        super().reset(seed=seed)
        self.day, self.busy, self.stock = 0, 0, FIRST_STOCK
        return self._observe(), {}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict]:
        demand = draw(self.np_random, CHANCES[self.busy])
        self.stock, costs = advance(self.day, self.busy, self.stock, int(action), demand)
        self.day, self.busy = self.day + 1, draw(self.np_random, SWITCHES[self.busy])
        return self._observe(), -float(sum(costs.values())), False, self.day >= self.days, costs

    def _observe(self) -> Array:
        return np.array([self.day, self.busy, self.stock], np.float32)


def rule(obs: Array, mask: Mask = None) -> int:
    """Order 15 crates when the stock is down to 10."""
    return 15 if obs[2] <= 10 else 0


def optimum(env: gymnasium.Env) -> Optimum:
    levels, orders = np.arange(SHELF + 1), np.arange(LARGEST_ORDER + 1)
    plan = Plan(Model(env.unwrapped.days, levels, SWITCHES, orders, DEMANDS, CHANCES, advance))
    return Optimum(lambda obs, mask: int(plan.action(*obs)), plan.value(0, FIRST_STOCK))
