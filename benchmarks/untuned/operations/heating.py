"""A house with a heat pump and a gas boiler, heated against an hourly price of electricity."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from benchmarks.untuned.episodes import Mask, Optimum
from benchmarks.untuned.operations.tariff import PRICES
from benchmarks.untuned.planning import Array, Costs, Model, Plan, draw

OFF, HEAT_PUMP, BOILER = range(3)
MOST_HEAT = 12.0  # kW.
CAPACITY, LEAKAGE = 8.0, 0.25  # kWh per kelvin, and kW per kelvin.
COLDEST, WARMEST, FIRST_ROOM = 292.5, 296.5, 294.0  # Kelvin.
GAS, RUNNING, DISCOMFORT = 0.15, 0.05, 0.4  # Euros: per kWh, per hour, per kelvin-hour.
WEATHERS = np.array([273.0, 276.0, 279.0])  # The day's mean, in kelvin.
SWITCHES = np.array([[0.9, 0.1, 0.0], [0.05, 0.9, 0.05], [0.0, 0.1, 0.9]])
GAINS = np.array([0.0, 0.5, 1.0])  # kW from people and appliances.
CHANCES = np.array([0.25, 0.5, 0.25])


def outside(hour: int, weather: int) -> float:
    return WEATHERS[weather] + 3 * math.cos(2 * math.pi * (hour - 15) / 24)


def advance(hour: int, weather: int, room: Array, action: Any, gain: Array) -> tuple[Array, Costs]:
    source, heat = action
    air = outside(hour, weather)
    room = room + ((source != OFF) * heat + gain - LEAKAGE * (room - air)) / CAPACITY
    efficiency = 3.0 + 0.08 * (air - 276)
    costs = {
        "electricity_cost": (source == HEAT_PUMP) * heat / efficiency * PRICES[hour % 24],
        "gas_cost": (source == BOILER) * heat * GAS,
        "running_cost": (source != OFF) * RUNNING,
        "discomfort_cost": DISCOMFORT * np.maximum(np.maximum(COLDEST - room, room - WARMEST), 0),
    }
    return room, costs


class Heating(gymnasium.Env):
    """Observes the hours gone, the hour of the day, the price, and the air outside and inside.

    It chooses a source and its kW of heat. It never ends by itself: give it a time limit.
    """

    def __init__(self) -> None:
        low, high = [0, 0, 0, 260, 260], [np.inf, 23, 1, 290, 340]
        self.observation_space = Box(np.array(low, np.float32), np.array(high, np.float32))
        self.action_space = Dict(source=Discrete(3), heat=Box(0, MOST_HEAT, (1,)))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict]:
        super().reset(seed=seed)
        self.hour, self.weather, self.room = 0, 1, FIRST_ROOM
        return self._observe(), {}

    def step(self, action: dict) -> tuple[Array, float, bool, bool, dict]:
        setting = int(action["source"]), float(action["heat"][0])
        gain = GAINS[draw(self.np_random, CHANCES)]
        self.room, costs = advance(self.hour, self.weather, self.room, setting, gain)
        self.hour, self.weather = self.hour + 1, draw(self.np_random, SWITCHES[self.weather])
        return self._observe(), -float(sum(costs.values())), False, False, costs

    def _observe(self) -> Array:
        clock, air = self.hour % 24, outside(self.hour, self.weather)
        return np.array([self.hour, clock, PRICES[clock], air, self.room], np.float32)


def rule(obs: Array, mask: Mask = None) -> dict:
    """A thermostat on the heat pump, set three kelvin higher while electricity is cheap."""
    price, room = obs[2], obs[4]
    heat = min(CAPACITY * ((296.0 if price < 0.25 else 293.0) - room), MOST_HEAT)
    return _setting(HEAT_PUMP, heat) if heat > 0 else _setting(OFF, 0)


def optimum(env: gymnasium.Env) -> Optimum:
    """On a grid of 0.05 kelvin and 0.5 kW."""
    heats = np.arange(0.5, MOST_HEAT + 0.1, 0.5)
    settings = np.array([(OFF, 0), *((source, x) for source in (HEAT_PUMP, BOILER) for x in heats)])
    rooms, hours = np.linspace(288, 301, 261), env.spec.max_episode_steps
    plan = Plan(Model(hours, rooms, SWITCHES, settings, GAINS, CHANCES, advance))

    def policy(obs: Array, mask: Mask) -> dict:
        hour, _, _, air, room = obs
        weather = np.argmin([abs(outside(hour, x) - air) for x in range(len(WEATHERS))])
        return _setting(*plan.action(hour, weather, room))

    return Optimum(policy, plan.value(1, FIRST_ROOM))


def _setting(source: float, heat: float) -> dict:
    return {"source": int(source), "heat": np.array([heat], np.float32)}
