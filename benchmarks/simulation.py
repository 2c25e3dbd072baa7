"""The CPU time that `Simulation` adds to a step, beside the same model as a Gymnasium class."""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from benchmarks import provenance, store
from tolman.envs import Simulation

EPISODE, EPISODES, REPEATS = 200, 5, 200
VECTOR, NAMED = Box(0, 1, (8,)), Dict({name: Box(0, 1, ()) for name in "abcd"})
CASES = {
    "8 numbers": (VECTOR, None, None),
    "8 numbers, a mask and a cost": (VECTOR, np.ones(4, bool), {"late": 1.0}),
    "4 named numbers": (NAMED, None, None),
}


class Direct(gymnasium.Env):
    """It does nothing but return the same values."""

    def __init__(self, obs: Any, info: dict[str, Any]) -> None:
        self.obs, self.info = obs, info

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        return self.obs, self.info

    def step(self, action: int) -> Any:
        return self.obs, 1.0, False, False, self.info


def microseconds(env: gymnasium.Env) -> float:
    """For one step, with its share of a reset."""
    began = time.process_time()
    for seed in range(EPISODES):
        env.reset(seed=seed)
        for _ in range(EPISODE):
            env.step(0)
    return (time.process_time() - began) / (EPISODES * EPISODE) * 1e6


def added(space: gymnasium.Space, mask: Any, info: Any) -> float:
    obs = space.sample()

    def model(decide: Callable[..., int], rng: np.random.Generator, options: Any) -> None:
        for _ in range(EPISODE):
            decide(obs, reward=1.0, mask=mask, info=info)

    ours, direct = Simulation(model, space, Discrete(4)), Direct(obs, info or {})
    # The least of many short spells is the one that other processes disturbed least.
    least = np.min([(microseconds(ours), microseconds(direct)) for _ in range(REPEATS)], axis=0)
    return round(float(least[0] - least[1]), 2)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.simulation", description=__doc__)
    parser.add_argument("--results", type=Path, default=store.RESULTS)
    options = parser.parse_args()
    print(found := {name: added(*case) for name, case in CASES.items()})
    machine = provenance.describe(Path(sys.executable))
    store.save({"microseconds": found, **machine}, options.results / "simulation.json")


if __name__ == "__main__":
    main()
