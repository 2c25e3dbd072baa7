"""Checks of what `reset` and `step` return, in a single or a vector Gymnasium environment."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tolman.core.limits import Cost
from tolman.envs.inspection import Layer
from tolman.runtime.errors import NotFinite, SpaceError
from tolman.runtime.masks import allowed_actions
from tolman.runtime.rules import accepts
from tolman.runtime.spaces import Spaces
from tolman.runtime.trees import Tree

SUCCESS, IS_SUCCESS = "success", "is_success"
"""Success is always tracked, from the first of these `info` keys or else from the second."""

BEFORE_FIRST_STEP = "tolman.before_first_step"
"""The `info` key under which a first step has the `info` of the time before its action."""

FLOAT32_MAX = float(np.finfo(np.float32).max)

MaskGetter = Callable[[Any, Mapping[str, Any]], Any]


def for_each_env(indices: range, call: Callable[[int], Any]) -> list[Any]:
    """`call` on each row of a batch. A `SpaceError` is told which environment it came from."""
    results: list[Any] = []
    try:
        for row in range(len(indices)):
            results.append(call(row))
    except SpaceError as error:
        raise error.at(f"in environment {indices[len(results)]}") from None
    return results


def unpack_reset(result: Any) -> tuple[Any, Any]:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        expected = "Expected (observation, info), as Gymnasium's reset returns."
        raise SpaceError(f"reset returned {result!r:.60}", expected)
    return result


def unpack_step(result: Any) -> tuple[Any, Any, Any, Any, Any]:
    if not isinstance(result, (tuple, list)) or len(result) != 5:
        came = f"{len(result)} values" if isinstance(result, tuple) else f"{result!r:.60}"
        raise SpaceError(
            f"step returned {came}",
            "Expected 5: (observation, reward, terminated, truncated, info). The old Gym's `done` "
            "is `truncated` at a time limit, and `terminated` otherwise.",
        )
    if not isinstance(result[4], dict):
        raise SpaceError(f"step returned the info {result[4]!r:.60}", "Expected a dictionary.")
    return tuple(result)


def read_number(value: Any, name: str, not_finite: type[SpaceError] = SpaceError) -> float:
    """A finite number, from a Python or NumPy one or an array of size 1."""
    try:
        number = float(value if isinstance(value, float) else np.asarray(value).item())
    except (TypeError, ValueError):
        raise SpaceError(f"{name} is {value!r:.60}", "Expected one number.") from None
    if not abs(number) <= FLOAT32_MAX:
        raise not_finite(
            f"{name} is {'NaN' if math.isnan(number) else number}", "It must be finite."
        )
    return number


def read_reward(value: Any) -> float:
    try:
        return read_number(value, "The reward", NotFinite)
    except SpaceError:
        if not isinstance(value, Mapping) and np.array(value, object).size < 2:
            raise
        raise SpaceError(
            f"The reward is {value!r:.60}",
            "Expected one number. Combine the parts in a wrapper, such as lambda env: "
            "gymnasium.wrappers.TransformReward(env, lambda r: r[0] + 0.5 * r[1]). To follow each "
            "part, put it in info and track it.",
        ) from None


def read_tracked(info: Mapping[str, Any], key: str) -> float:
    """One tracked value, or NaN if this step has none."""
    value = info.get(key)
    if value is None and key == SUCCESS:
        value = info.get(IS_SUCCESS)
    is_nan = isinstance(value, float) and math.isnan(value) and not isinstance(key, Cost)
    if value is None or is_nan:
        return math.nan
    if key == SUCCESS and not (np.size(value) == 1 and np.asarray(value).dtype.kind in "biuf"):
        return math.nan  # Nobody asked for this key, so it may mean something else.
    return read_number(value, f"info[{key!r}]")


def mask_getter(
    obs: Any, info: Mapping[str, Any], method: Callable[[], Any] | None
) -> MaskGetter | None:
    """Where an environment keeps its mask, judging by one reset."""
    if "action_mask" in info:
        return _mask_in_info
    if isinstance(obs, Mapping) and "action_mask" in obs:
        return lambda obs, _: obs["action_mask"]
    return None if method is None else lambda *_: method()


def mask_method(layers: Sequence[Layer]) -> Callable[[], Any] | None:
    """What reads the outermost `action_masks`: a method with no arguments, or an array."""
    for layer in layers:
        found = getattr(layer, "action_masks", None)
        if accepts(found, 0):
            return found
        if isinstance(found, (np.ndarray, list, tuple)):
            return lambda: layer.action_masks
    return None


def checked_mask(spaces: Spaces, find: Callable[[], Any], ended: bool, obs: Tree) -> np.ndarray:
    """The mask that `find` gives. No action follows an episode's end, so then any will do.

    A `Pick` needs the stored `obs`.
    """
    try:
        return allowed_actions(spaces, find(), obs)
    except SpaceError:
        if not ended:
            raise
        return allowed_actions(spaces, None, obs)


def refuse_late_mask(info: Mapping[str, Any]) -> None:
    if "action_mask" in info:
        raise SpaceError("step gave an action mask but reset did not", "Put it in both infos.")


def _mask_in_info(_: Any, info: Mapping[str, Any]) -> Any:
    if "action_mask" not in info:
        raise SpaceError("info has no 'action_mask'", "Put it in the info of every reset and step.")
    return info["action_mask"]
