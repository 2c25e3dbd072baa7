"""Agents compute in 32 bits, even where a user's simulator has turned on `jax_enable_x64`."""

import functools
from collections.abc import Callable
from typing import TypeVar, cast

import jax
import numpy as np

from tolman.runtime.arrays import Array
from tolman.runtime.errors import TolmanError
from tolman.runtime.spaces.offsets import is_erased

_Function = TypeVar("_Function", bound=Callable[..., object])
_NARROW = {"float64": "float32", "int64": "int32", "uint64": "uint32"}


def in_32_bits(function: _Function) -> _Function:
    """`function`, run as if `jax_enable_x64` were off. Traced 64-bit arguments are narrowed.

    An agent's state is `float32` and `int32`, and a loop must give back the types that it was
    given. With the flag on, any new array inside the agent would widen them.
    """

    @functools.wraps(function)
    def narrowed(*arguments: object) -> object:
        if not jax.config.values["jax_enable_x64"]:
            return function(*arguments)
        with jax.enable_x64(False):
            return function(*jax.tree.map(_narrow, arguments))

    return cast(_Function, narrowed)


def require_distinct_rewards(rewards: np.ndarray) -> None:
    """Refuse large rewards whose differences `float32` would erase.

    They get no offset, because a constant in each step decides whether it pays to end an episode.
    """
    if rewards.size and is_erased(rewards):
        raise TolmanError(
            f"The rewards are all near {rewards.mean():.6g} and differ by at most "
            f"{np.ptp(rewards):.3g}, which is too little to learn from. Leave their constant part "
            "out of the reward."
        )


def _narrow(leaf: Array) -> Array:
    narrow = _NARROW.get(str(leaf.dtype)) if isinstance(leaf, jax.Array) else None
    return leaf if narrow is None else jax.lax.convert_element_type(leaf, narrow)
