"""One printing press and a morning's orders, each with a deadline and a penalty for lateness."""

from functools import cache
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from benchmarks.untuned.episodes import Mask, Optimum

Array = np.ndarray


class PrintShop(gymnasium.Env):
    """Chooses the next order to print. Printed orders are masked, and observed as zeros.

    For each order it observes the minutes of work, the minutes to the deadline, and the euros that
    each minute of lateness costs.
    """

    def __init__(self, orders: int = 7) -> None:
        self.observation_space = Box(-60.0 * orders, 60.0 * orders, (orders, 3))
        self.action_space = Discrete(orders)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict]:
        super().reset(seed=seed)
        count = self.action_space.n
        drawn = self.np_random.integers([10, 0, 1], [61, 20 * count, 10], (count, 3))
        self.orders = drawn.astype(np.float32)
        return self.orders.copy(), {"action_mask": self.orders[:, 0] > 0}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict]:
        minutes, deadline, penalty = self.orders[action].tolist()
        self.orders[action] = 0
        waiting = self.orders[:, 0] > 0
        self.orders[waiting, 1] -= minutes
        cost = penalty * max(minutes - deadline, 0)
        info = {"lateness_cost": cost, "action_mask": waiting}
        return self.orders.copy(), -cost, not waiting.any(), False, info


def rule(obs: Array, mask: Mask) -> int:
    """Print the order with the highest penalty for each minute of its work."""
    return int((obs[:, 2] / np.where(mask, obs[:, 0], 1)).argmax())


def optimum(env: gymnasium.Env) -> Optimum:
    """Dynamic programming over the sets of orders that are left."""

    def policy(obs: Array, mask: Mask) -> int:
        orders = obs.tolist()

        @cache
        def best(left: frozenset[int], now: float) -> tuple[float, int]:
            return min(((cost(left, now, order), order) for order in left), default=(0.0, -1))

        def cost(left: frozenset[int], now: float, order: int) -> float:
            minutes, deadline, penalty = orders[order]
            end = now + minutes
            return penalty * max(end - deadline, 0) + best(left - {order}, end)[0]

        return best(frozenset(np.flatnonzero(mask).tolist()), 0.0)[1]

    return Optimum(policy)
