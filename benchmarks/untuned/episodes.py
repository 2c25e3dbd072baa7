"""The fixed episodes on which every policy is scored, whichever library it comes from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from benchmarks.job import EVALUATION_SEED

Mask = np.ndarray | None
Policy = Callable[[Any, Mask], Any]


@dataclass(frozen=True)
class Optimum:
    policy: Policy
    expected_return: float | None = None
    """What the calculation predicts. None where each episode is a new problem to solve."""


def play(
    env: gymnasium.Env,
    policy: Policy,
    episodes: int,
    *,
    first_seed: int = EVALUATION_SEED,
    forget: Callable[[], object] = lambda: None,
) -> list[float]:
    """The return of each episode. `forget` clears a policy's memory before each."""
    returns = []
    for seed in range(first_seed, first_seed + episodes):
        forget()
        (obs, info), total, is_over = env.reset(seed=seed), 0.0, False
        while not is_over:
            action = policy(obs, info.get("action_mask"))
            obs, reward, terminated, truncated, info = env.step(action)
            total, is_over = total + float(reward), terminated or truncated
        returns.append(total)
    return returns


def next_allowed(action: Any, mask: Mask) -> Any:
    """`action` if the mask allows it; otherwise the next that it does allow, wrapping round."""
    if mask is None:
        return action
    return (int(action) + int(np.argmax(np.roll(mask, -int(action))))) % len(mask)


def standard_error(returns: list[float]) -> float:
    return float(np.std(returns, ddof=1) / np.sqrt(len(returns)))
