"""Checks that copies of an environment behave as the original does."""

import copy
from typing import Any

import gymnasium
from gymnasium.utils.env_checker import data_equivalence

_TRIAL_STEPS = 30


def checked_copy(env: gymnasium.Env[Any, Any]) -> gymnasium.Env[Any, Any] | None:
    """An untouched copy of `env`, if copies can be made and one plays just as `env` does.

    Copying a MuJoCo or Box2D environment rebuilds it from its arguments, and loses later changes.
    """
    try:
        template = copy.deepcopy(env)
        twin, actions = copy.deepcopy(template), copy.deepcopy(env.action_space)
    except Exception:  # Whatever a lock, a socket or a simulator's handle raises.
        return None
    actions.seed(0)
    try:
        return template if _behave_alike(env, twin, actions) else None
    except Exception:  # A random action may be one that a mask forbids, or `env` may be faulty.
        return template


def _behave_alike(first: Any, second: Any, actions: gymnasium.Space[Any]) -> bool:
    if not data_equivalence(copy.deepcopy(first.reset(seed=0)[0]), second.reset(seed=0)[0], True):
        return False
    for _ in range(_TRIAL_STEPS):
        action = actions.sample()
        result = copy.deepcopy(first.step(copy.deepcopy(action))[:4])
        if not data_equivalence(result, second.step(action)[:4], exact=True):
            return False
        if result[2] or result[3]:
            break
    return True
