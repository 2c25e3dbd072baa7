"""From a plant's log to a served policy, with the evidence that it beats the plant's rule."""

import csv
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

import tolman

TANK, FLOW, POWER = 1000.0, 100.0, 0.05  # Cubic metres; each pump's in an hour, and its MW.
SHORTAGE = 1.0  # Euros for each cubic metre that the town asks for and does not get.
HOURS = 48


class Station(gymnasium.Env):
    """Up to two pumps fill a water tower. Electricity is cheap at night and dear in the evening."""

    observation_space = Dict(level=Box(0, TANK, ()), price=Box(0, 300, ()), hour=Box(0, 23, ()))
    action_space = Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.level = 0, (options or {}).get("level", self.np_random.uniform(200, 800))
        return self.observe(), {}

    def step(self, pumps):
        self.level = min(self.level + FLOW * pumps, TANK) - self.np_random.uniform(40, 100)
        cost = POWER * pumps * self.price + SHORTAGE * max(-self.level, 0)
        self.time, self.level = self.time + 1, max(self.level, 0)
        return self.observe(), -cost, False, self.time == HOURS, {}

    def observe(self):
        hour = self.time % 24
        self.price = 120 - 80 * np.cos(np.pi * (hour - 4) / 12) + self.np_random.uniform(-20, 20)
        readings = {"level": self.level, "price": self.price, "hour": hour}
        return {name: np.array(x, np.float32) for name, x in readings.items()}


def rule(obs):
    """Pump when the level is low, whatever the price."""
    return int(obs["level"] < 500) + int(obs["level"] < 300)


def write_log(path, shifts=400):
    """A log as a plant keeps it. The operators follow the rule, and now and then overrule it."""
    station, rng = Station(), np.random.default_rng(0)
    with Path(path).open("w", newline="") as file:
        table = csv.DictWriter(file, ["shift", "step", "level", "price", "hour", "pumps", "profit"])
        table.writeheader()
        for shift in range(shifts):
            obs, _ = station.reset(seed=shift)
            for step in range(HOURS):
                pumps = rng.integers(3) if rng.random() < 0.3 else rule(obs)
                row = {"shift": shift, "step": step, **obs, "pumps": pumps}
                obs, profit, *_ = station.step(pumps)
                table.writerow(row | {"profit": round(profit, 2)})


def main():
    write_log("station.csv")
    episodes = tolman.read_episodes(
        "station.csv", observation=["level", "price", "hour"], action="pumps", reward="profit",
        episode="shift", time="step", action_space=Station.action_space,
    )  # fmt: skip
    run = tolman.train("auto", data=episodes)
    result = run.evaluate(env=Station, against=rule)
    print(result)
    actor = tolman.load(run.export("pumps.npz"))
    print("Pumps to run at 3 in the morning:", actor.act({"level": 620, "price": 41, "hour": 3}))
    return result


if __name__ == "__main__":
    main()
