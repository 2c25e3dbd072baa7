"""An environment with scenarios, and rules for it, whose returns can be worked out by hand."""

import numpy as np

from tests.tasks import Counter


class Market(Counter):
    """Each of four steps pays the price if the action is 1. The price is an option, or drawn."""

    def reset(self, *, seed=None, options=None):
        self.price = 0.0
        super().reset(seed=seed)
        self.price = (options or {}).get("price", self.np_random.uniform(1, 2))
        return self.show(), {}

    def step(self, action):
        obs, _, terminated, truncated, info = super().step(action)
        return obs, float(self.price * action), terminated, truncated, info

    def show(self):
        return np.array([self.time, self.price, 0, 0], np.float32)


def always(obs):
    return 1


def never(obs):
    return 0


def late(obs):
    """Sells in the last two steps."""
    return int(obs[0] >= 2)
