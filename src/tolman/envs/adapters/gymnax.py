"""A Gymnax 1.x environment as a Tolman one. Gymnax itself is never imported."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from tolman.core.protocols import Key
from tolman.core.records import Outcome
from tolman.runtime.errors import TolmanError
from tolman.runtime.trees import Tree


@dataclass(frozen=True, eq=False)
class _Gymnax:
    env: Any
    params: Any
    observation_space: Any
    action_space: Any

    @property
    def max_episode_steps(self) -> int | None:
        return getattr(self.params, "max_steps_in_episode", None)

    def reset(self, key: Key) -> tuple[Any, Tree, None]:
        obs, state = self.env.reset(key, self.params)
        return state, obs, None

    def step(self, state: Any, action: Tree, key: Key) -> tuple[Any, Outcome]:
        result = self.env.step(key, state, action, self.params)
        if len(result) != 6:
            raise TolmanError(
                "This version of Gymnax cannot tell a time limit from termination. Install "
                "gymnax>=1."
            )
        _, state, reward, terminated, truncated, info = result
        return state, Outcome(info["final_observation"], None, reward, terminated, truncated, info)


def from_gymnax(given: Any) -> _Gymnax:
    """From an environment, or the (environment, parameters) that `gymnax.make` returns."""
    env, *rest = given if isinstance(given, tuple) else (given,)
    if not hasattr(env, "default_params"):
        raise TolmanError(f"{given!r:.60} is not an environment. Give one, not a tuple.")
    params = rest[0] if rest else env.default_params
    return _Gymnax(
        env, params, _space(env.observation_space(params)), _space(env.action_space(params))
    )


def _space(space: Any) -> Any:
    if hasattr(space, "spaces") and isinstance(space.spaces, dict):
        return spaces.Dict({key: _space(part) for key, part in space.spaces.items()})
    if hasattr(space, "spaces"):
        return spaces.Tuple([_space(part) for part in space.spaces])
    if hasattr(space, "n"):
        return spaces.Discrete(space.n)
    low, high = (np.broadcast_to(np.float32(x), space.shape) for x in (space.low, space.high))
    return spaces.Box(low, high)
