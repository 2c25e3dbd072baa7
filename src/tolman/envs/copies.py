"""What is known about an environment's copies, and a check that an instance can be copied."""

import copy
from dataclasses import dataclass

import gymnasium
from gymnasium.utils.env_checker import data_equivalence

from tolman.envs.factories import GymEnv

_TRIAL_STEPS = 30
_COPIED_WHOLE = {"builtins", "collections", "datetime", "numpy", "pandas", "pathlib", "random"}
_COPY_METHODS = ("__deepcopy__", "__getstate__", "__reduce__", "__reduce_ex__")


@dataclass(frozen=True)
class Findings:
    """What `try_copies` showed. A fault that needs more steps to show is missed."""

    shares_simulator: bool = False
    """Stepping one copy changes what another copy in the same process does."""
    carries_state: bool = False
    """A copy that has played gives other episodes than a new copy does, from the same seeds."""
    repeats: bool = True
    """Two new copies give the same episodes from the same seeds."""
    steps: int = 0
    """How many steps the trial took."""


def checked_copy(env: GymEnv) -> GymEnv | None:
    """An untouched copy of `env`, if copies can be made and one plays just as `env` does.

    Copying a MuJoCo or Box2D environment rebuilds it from its arguments, and loses later changes.
    Only such an environment is played itself, since playing moves on any state that it keeps.
    """
    copied: dict[int, object] = {}
    try:
        template = copy.deepcopy(env, copied)
        original = env if any(map(_copies_itself, copied.values())) else copy.deepcopy(env)
        twin, actions = copy.deepcopy(template), copy.deepcopy(env.action_space)
    except Exception:  # Whatever a lock, a socket or a simulator's handle raises.
        return None
    actions.seed(0)
    try:
        return template if _behave_alike(original, twin, actions) else None
    except Exception:  # A random action may be one that a mask forbids, or `env` may be faulty.
        return template


def _copies_itself(part: object) -> bool:
    """Whether `part` has its own way of being copied, which may leave something out."""
    if (kind := type(part)).__module__.partition(".")[0] in _COPIED_WHOLE:
        return False
    return any(getattr(kind, x, None) is not getattr(object, x, None) for x in _COPY_METHODS)


def _behave_alike(first: GymEnv, second: GymEnv, actions: gymnasium.Space[object]) -> bool:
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
