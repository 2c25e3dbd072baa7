"""Gymnasium's normalising wrappers, whose running statistics outlive every reset.

A policy needs the observation statistics that it was trained behind. Where it can, it applies them
itself, and evaluation then turns the wrapper off. Otherwise evaluation gives them to the wrapper.
Scaled rewards cannot be compared between evaluations, so there they are left unscaled.
"""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from gymnasium import RewardWrapper, wrappers
from gymnasium.vector import AsyncVectorEnv, VectorRewardWrapper

from tolman.envs.inspection import Layer, changes_observations, is_frozen, layers_of, members_of
from tolman.envs.sets import declaration_of
from tolman.runtime.errors import TolmanError
from tolman.runtime.policy import Policy
from tolman.runtime.wrappers import WRAPPER

OF_OBSERVATIONS = (wrappers.NormalizeObservation, wrappers.vector.NormalizeObservation)
OF_REWARDS = (wrappers.NormalizeReward, wrappers.vector.NormalizeReward)
_REWARD_WRAPPERS = (RewardWrapper, VectorRewardWrapper)
_UNMOVABLE = 1e15

Statistics: TypeAlias = list[dict[str, Any]]
"""The `mean`, `var` and `count` of each `NormalizeObservation`, outermost first. The one that a
policy can apply also has its `epsilon`."""


def running(layers: Sequence[Layer], kinds: tuple[type, ...]) -> list[Layer]:
    """The wrappers of these kinds that still update their statistics."""
    return [x for x in layers if isinstance(x, kinds) and not is_frozen(x)]


def applied_normaliser(layers: Sequence[Layer]) -> Layer | None:
    """The `NormalizeObservation` that a deployed policy applies itself, if there is one.

    It still updates its statistics, is in this process, and is the last to change observations.
    """
    if not (found := running(layers, OF_OBSERVATIONS)):
        return None
    for layer in layers[: layers.index(found[0])]:
        space = getattr(layer, "single_observation_space", layer.observation_space)
        is_set = declaration_of(space) is not None
        if is_set or changes_observations(layer) or isinstance(layer, AsyncVectorEnv):
            return None
    return found[0]


def observation_statistics(env: Layer) -> Statistics:
    """Those of `env`, and of a vector environment's first member."""
    layers = _stacks(env)[0]
    found = running(layers, OF_OBSERVATIONS)
    moments = [*(layer.obs_rms for layer in found), *_of_members(layers[-1], "obs_rms")[:1]]
    statistics = [{key: np.array(x) for key, x in vars(each).items()} for each in moments]
    if (applied := applied_normaliser(layers)) is not None:
        statistics[0]["epsilon"] = applied.epsilon
    return statistics


def with_statistics(policy: Policy, statistics: Statistics) -> Policy:
    """The policy to deploy, given the statistics that it was trained behind."""
    if not statistics or "epsilon" not in statistics[0]:
        return replace(policy, wrapper_statistics=statistics)
    own, *inner = statistics
    mean, scale = own["mean"], 1 / np.sqrt(own["var"] + own["epsilon"])
    applied = {"mean": np.asarray(mean, np.float32), "scale": np.asarray(scale, np.float32)}
    off = own | {"mean": np.zeros_like(mean), "var": np.ones_like(mean), "epsilon": 0.0}
    return replace(policy.with_params(**{WRAPPER: applied}), wrapper_statistics=[off, *inner])


def bypassed(env: Layer) -> Layer:
    """`env` itself, changed so that its `applied_normaliser` passes observations on as they are."""
    vars(applied_normaliser(layers_of(env)))["observation"] = _same
    return env


def statistics_of(policy: Policy) -> Statistics:
    return list(policy.wrapper_statistics)


def require_evaluable(layers: Sequence[Layer], lacks_statistics: bool) -> None:
    """Refuse what `frozen` cannot put right."""
    if lacks_statistics and any(x.obs_rms.count < 100 for x in running(layers, OF_OBSERVATIONS)):
        raise TolmanError(
            "This environment has a NormalizeObservation, and the policy holds no statistics for "
            "it. If the policy was trained without the wrapper, evaluate it without. Otherwise "
            "resume its run for a few steps, which stores them."
        )
    vectors = [at for at, x in enumerate(layers) if isinstance(x, AsyncVectorEnv)]
    if vectors and (outer := _around_scaled_rewards(layers[vectors[0] :])):
        raise TolmanError(
            f"The members of an AsyncVectorEnv have a {type(outer[0]).__name__} around "
            "NormalizeReward, so their true returns cannot be measured. Remove both, as Tolman "
            "scales rewards itself, or give an eval_env that has neither."
        )


@contextmanager
def frozen(env: Layer, statistics: Statistics) -> Iterator[None]:
    """Hold the observation statistics at `statistics`, if there are any, and unscale rewards."""
    changes: dict[Layer, dict[str, Any]] = {}
    for layers in _stacks(env):
        normalisers = running(layers, OF_OBSERVATIONS)
        if not normalisers and statistics and "epsilon" in statistics[0]:
            # The user has frozen the wrapper that the policy applies. It must still be turned off.
            normalisers = [x for x in layers if isinstance(x, OF_OBSERVATIONS)]
        for layer, given in zip(normalisers, statistics, strict=False):
            moments = _with(layer.obs_rms, mean=given["mean"], var=given["var"])
            changes[layer] = {"obs_rms": moments, "epsilon": given.get("epsilon", layer.epsilon)}
        for layer in running(layers, OF_REWARDS):
            changes[layer] = {"return_rms": _with(layer.return_rms, var=1.0), "epsilon": 0.0}
        for layer in _around_scaled_rewards(layers):
            changes[layer] = {
                "rewards" if isinstance(layer, VectorRewardWrapper) else "reward": _same
            }
    before = {layer: {**vars(layer)} for layer in changes}
    for layer, change in changes.items():
        vars(layer).update(change, _update_running_mean=False)
    try:
        with _members_frozen(layers_of(env)[-1], statistics[len(normalisers) :]):
            yield
    finally:  # The environment may be the user's own object.
        for layer, attributes in before.items():
            for name in {*changes[layer], "_update_running_mean"} - attributes.keys():
                del vars(layer)[name]
            vars(layer).update(attributes)


@contextmanager
def _members_frozen(base: Layer, statistics: Statistics) -> Iterator[None]:
    """The members of an `AsyncVectorEnv` are given moments that no new step can move."""
    wanted = {"return_rms": {"var": 1.0}}
    if statistics:
        wanted["obs_rms"] = {name: statistics[0][name] for name in ("mean", "var")}
    before = {name: moments for name in wanted if (moments := _of_members(base, name))}
    for name, each in before.items():
        base.set_attr(name, [_with(x, **wanted[name], count=_UNMOVABLE) for x in each])
    try:
        yield
    finally:
        for name, each in before.items():
            base.set_attr(name, list(each))


def _of_members(base: Layer, name: str) -> Sequence[Any]:
    """An attribute of each member of an `AsyncVectorEnv`, or nothing."""
    has_it = isinstance(base, AsyncVectorEnv) and all(base.call("has_wrapper_attr", name))
    return base.get_attr(name) if has_it else ()


def _around_scaled_rewards(layers: Sequence[Layer]) -> list[Layer]:
    """The wrappers that change what `NormalizeReward` gives. They mean nothing without it."""
    inside = max(map(layers.index, running(layers, OF_REWARDS)), default=0)
    return [x for x in layers[:inside] if isinstance(x, _REWARD_WRAPPERS)]


def _same(value: object) -> object:
    return value


class SavedStatistics:
    """Gives one normalising wrapper the methods `get_state` and `set_state`, for checkpoints."""

    def __init__(self, layer: Layer) -> None:
        self._layer: Layer = layer
        self._moments: Any = (
            layer.obs_rms if isinstance(layer, OF_OBSERVATIONS) else layer.return_rms
        )

    def get_state(self) -> dict[str, Any]:
        names = vars(self._layer).keys() & {"discounted_reward"}
        return {"moments": vars(self._moments), "layer": {x: vars(self._layer)[x] for x in names}}

    def set_state(self, state: dict[str, Any]) -> None:
        self._moments.__dict__.update(state["moments"])
        self._layer.__dict__.update(state["layer"])


def saved_statistics(env: Layer) -> list[SavedStatistics]:
    layers = [layer for part in (env, *members_of(env)) for layer in layers_of(part)]
    return [SavedStatistics(layer) for layer in running(layers, OF_OBSERVATIONS + OF_REWARDS)]


def _stacks(env: Layer) -> list[list[Layer]]:
    """All the layers that each member's steps pass through."""
    outer = layers_of(env)
    return [outer + layers_of(member) for member in members_of(env)] or [outer]


def _with(moments: Any, **values: Any) -> Any:
    changed = copy.copy(moments)
    vars(changed).update(values)
    return changed
