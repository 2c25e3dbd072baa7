"""Looks through an environment's wrappers, and into the members of a vector environment."""

import re
from collections.abc import Sequence
from typing import Any

import gymnasium
from gymnasium import spaces, vector

from tolman.envs.sets import parts_of
from tolman.runtime.errors import warn
from tolman.runtime.wrappers import HARMLESS

Layer = Any
"""A wrapper or an environment, single or vector. Tolman reads only attributes that it has."""

_OBSERVATION_WRAPPERS = (gymnasium.ObservationWrapper, vector.VectorObservationWrapper)
_ACTION_WRAPPERS = (gymnasium.ActionWrapper, vector.VectorActionWrapper)
_USUAL = {"TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics"}
"""Wrappers that are no reason to inspect a vector's members."""


def layers_of(env: Layer) -> list[Layer]:
    """The wrappers of `env`, outermost first, and then the environment inside them."""
    layers = [env]
    while is_wrapper(layers[-1]):
        layers.append(layers[-1].env)
    return layers


def members_of(env: Layer) -> list[gymnasium.Env[Any, Any]]:
    """The environments inside a vector environment, if they live in this process."""
    base = layers_of(env)[-1]
    members = None if isinstance(base, gymnasium.Env) else getattr(base, "envs", None)
    return [x for x in members if isinstance(x, gymnasium.Env)] if type(members) is list else []


def extra_member(base: Layer) -> list[gymnasium.Env[Any, Any]]:
    """The members of an `AsyncVectorEnv` live in other processes, so one more is made here."""
    if not isinstance(base, vector.AsyncVectorEnv):
        return []
    if not (_unseen_wrappers(base) or base.call("has_wrapper_attr", "compute_reward")[0]):
        return []
    try:
        return [base.env_fns[0]()]
    except Exception as error:
        warn(
            f"Making one more member of the AsyncVectorEnv raised {error!r:.100}. So Tolman "
            "assumes that the policy needs the members' wrappers, and cannot use their "
            "compute_reward for hindsight. Give the members' factory instead of the "
            "AsyncVectorEnv, and set workers."
        )
        return []


def _unseen_wrappers(base: Layer) -> list[str]:
    """The unusual wrappers of an `AsyncVectorEnv`'s members, which print as `<Outer<Inner>>`."""
    if not isinstance(base, vector.AsyncVectorEnv):
        return []
    printed = re.sub(r"<[^<>]*-v\d+>", "", base.call("__str__")[0])  # An id is no layer.
    wrappers = re.findall(r"<(\w+)", printed)[:-1]
    return [name for name in reversed(wrappers) if name not in _USUAL]


def find_attribute(layers: Sequence[Layer], name: str) -> Any:
    """The attribute of the outermost layer that has it, or `None`."""
    return next((getattr(layer, name) for layer in layers if hasattr(layer, name)), None)


def transforming_wrappers(layers: Sequence[Layer], applied: Layer | None) -> list[str]:
    """The wrappers without which a deployed policy would silently act wrongly, innermost first.

    One that changes the form of the observation is not among them, as to leave it out is an error.
    Nor is `applied`, which the policy applies itself.
    """
    found = [x for x in reversed(layers) if x is not applied and changes_meanings(x)]
    names = [f"a frozen {type(x).__name__}" if is_frozen(x) else type(x).__name__ for x in found]
    return [*(x for x in _unseen_wrappers(layers[-1]) if x not in HARMLESS), *names]


def is_frozen(layer: Layer) -> bool:
    """Whether it is a normalising wrapper that no longer updates its statistics."""
    return not vars(layer).get("_update_running_mean", True)


def declared_time_limit(layers: Sequence[Layer]) -> int | None:
    """The least number of steps that any layer calls its limit. An episode may still pass it."""
    holders = [*layers, getattr(layers[0], "spec", None), getattr(layers[-1], "spec", None)]
    limits = [getattr(holder, "max_episode_steps", None) for holder in holders]
    limits += [vars(x).get("_max_episode_steps") for x in layers if is_wrapper(x)]
    return min((x for x in limits if type(x) is int and x > 0), default=None)


def changes_meanings(layer: Layer) -> bool:
    if not is_wrapper(layer) or type(layer).__name__ in HARMLESS:
        return False
    if isinstance(layer, _ACTION_WRAPPERS) or layer.action_space != layer.env.action_space:
        return True
    inner, outer = layer.env.observation_space, layer.observation_space
    return changes_observations(layer) and passes_for(inner, outer)


def changes_observations(layer: Layer) -> bool:
    return isinstance(layer, _OBSERVATION_WRAPPERS) or (
        is_wrapper(layer) and layer.observation_space != layer.env.observation_space
    )


def passes_for(given: spaces.Space[Any], wanted: spaces.Space[Any]) -> bool:
    """Whether a policy for `wanted` would take a member of `given`. It ignores further keys."""
    ours = dict(parts_of(given))
    if parts := parts_of(wanted):
        return all(key in ours and passes_for(ours[key], part) for key, part in parts)
    return not ours and given.shape == wanted.shape


def is_wrapper(layer: Layer) -> bool:
    return isinstance(layer, (gymnasium.Wrapper, vector.VectorWrapper))
