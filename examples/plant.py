"""A small plant in its own units, and the rule that controls it. The demo trains on it."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

# Euros for each MWh of electricity, in each hour from midnight.
TARIFF = [60] * 6 + [180] * 4 + [110] * 6 + [300] * 5 + [140] * 3
COLDEST, WARMEST = -26.0, -18.0  # Degrees Celsius.


class ColdStore(gymnasium.Env):
    """Up to four compressors cool a store of frozen food. One step is one hour."""

    observation_space = Dict(
        temperature=Box(COLDEST, 60, ()), price=Box(0, 400, ()), hour=Box(0, 23, ())
    )
    action_space = Discrete(5)  # How many compressors run.

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.temperature = 0, self.np_random.uniform(-21, -19)
        return self.observe(), {}

    def step(self, action):
        warming, cooling = self.np_random.uniform(0.5, 1.0), 0.5 * action
        self.temperature = max(self.temperature + warming - cooling, COLDEST)
        bill = 0.02 * action * self.price  # A compressor uses 0.02 MWh in an hour.
        spoilage = 30 * max(self.temperature - WARMEST, 0)  # Euros.
        self.time += 1
        info = {"bill": bill, "spoilage": spoilage}
        return self.observe(), -(bill + spoilage), False, self.time == 72, info

    def observe(self):
        hour = self.time % 24
        self.price = TARIFF[hour] * self.np_random.uniform(0.8, 1.2)
        readings = {"temperature": self.temperature, "price": self.price, "hour": hour}
        return {name: np.array(x, np.float32) for name, x in readings.items()}


def rule(obs):
    """Cool hard while electricity is cheap. Otherwise, act as a thermostat."""
    if obs["price"] < 135:
        return 4 if obs["temperature"] > -24 else 1
    return 2 if obs["temperature"] > -19 else 0
