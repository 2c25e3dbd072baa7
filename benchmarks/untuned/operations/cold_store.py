"""A frozen store, cooled against an hourly price. A rare power cut can spoil all that it holds."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from benchmarks.untuned.episodes import Mask, Optimum
from benchmarks.untuned.operations.tariff import PRICES
from benchmarks.untuned.planning import Array, Costs, Model, Plan, draw

COMPRESSORS, POWER, COOLING = 4, 15.0, 0.5  # Each draws kW, and cools by kelvin an hour.
FLOOR, FIRST_AIR, SPOILS_ABOVE = 241.0, 249.0, 257.0  # Kelvin.
SPOILAGE = 1000.0  # Euros.
SWITCHES = np.array([[0.99, 0.01], [0.3, 0.7]])  # Between supply and a power cut.
WARMINGS = np.array([0.5, 0.75, 1.0])  # Kelvin an hour, through the walls and doors.
CHANCES = np.array([0.25, 0.5, 0.25])


def advance(hour: int, cut: int, air: Array, asked: Array, warming: Array) -> tuple[Array, Costs]:
    """Spoiled goods are replaced at once by frozen ones."""
    running = asked * (1 - cut)
    air = np.maximum(air + warming - COOLING * running, FLOOR)
    spoiled = air > SPOILS_ABOVE
    costs = {
        "electricity_cost": running * POWER * PRICES[hour % 24],
        "spoilage_cost": SPOILAGE * spoiled,
    }
    return air + spoiled * (FIRST_AIR - air), costs


class ColdStore(gymnasium.Env):
    """Observes the hours gone, the hour of the day, the price, a power cut, and the air inside.

    It chooses how many compressors run. It never ends by itself: give it a time limit.
    """

    def __init__(self) -> None:
        low, high = [0, 0, 0, 0, FLOOR], [np.inf, 23, 1, 1, SPOILS_ABOVE]
        self.observation_space = Box(np.array(low, np.float32), np.array(high, np.float32))
        self.action_space = Discrete(COMPRESSORS + 1)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict]:
        super().reset(seed=seed)
        self.hour, self.cut, self.air = 0, 0, FIRST_AIR
        return self._observe(), {}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict]:
        warming = WARMINGS[draw(self.np_random, CHANCES)]
        self.air, costs = advance(self.hour, self.cut, self.air, int(action), warming)
        self.hour, self.cut = self.hour + 1, draw(self.np_random, SWITCHES[self.cut])
        return self._observe(), -float(sum(costs.values())), False, False, costs

    def _observe(self) -> Array:
        clock = self.hour % 24
        return np.array([self.hour, clock, PRICES[clock], self.cut, self.air], np.float32)


def rule(obs: Array, mask: Mask = None) -> int:
    """Cool hard to 244 kelvin while electricity is cheap; otherwise hold 251."""
    price, air = obs[2], obs[4]
    return COMPRESSORS * int(air > 244) if price < 0.25 else 2 * int(air > 251)


def optimum(env: gymnasium.Env) -> Optimum:
    """The air moves in quarters of a kelvin, so the grid is exact."""
    airs, counts = np.arange(FLOOR, SPOILS_ABOVE + 0.1, 0.25), np.arange(COMPRESSORS + 1)
    hours = env.spec.max_episode_steps
    plan = Plan(Model(hours, airs, SWITCHES, counts, WARMINGS, CHANCES, advance))
    return Optimum(lambda obs, mask: int(plan.action(*obs[[0, 3, 4]])), plan.value(0, FIRST_AIR))
