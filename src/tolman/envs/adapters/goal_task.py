"""A goal environment's own reward and termination, as a function that compiled code can call."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tolman.core.protocols import ACHIEVED, DESIRED, GoalMotion
from tolman.envs.source import EnvSource
from tolman.runtime.arrays import Array
from tolman.runtime.errors import TolmanError
from tolman.runtime.spaces import Box, Choice, Spaces

GoalFunction = Callable[[Array, Array], Array]
_PROBES = 7


def has_goals(source: EnvSource) -> bool:
    """Whether it is in Gymnasium-Robotics' form."""
    space = source.spaces.observation
    pair = [space.get(key) for key in (ACHIEVED, DESIRED)] if isinstance(space, dict) else [None]
    kinds = {(type(x), x.shape) if isinstance(x, (Box, Choice)) else None for x in pair}
    return len(kinds) == 1 and None not in kinds and bool(source.attribute("compute_reward"))


def motion_of(source: EnvSource) -> GoalMotion | None:
    motion = source.attribute("goal_motion")
    return motion if isinstance(motion, GoalMotion) else None


def with_goals(spaces: Spaces, source: EnvSource) -> Spaces:
    if not has_goals(source):
        raise TolmanError(
            f"hindsight needs goals, and {source.name} has none. Give it a Dict observation whose "
            f"{ACHIEVED!r} and {DESIRED!r} are alike and a compute_reward method, or wrap it in "
            "tolman.envs.GoalWrapper; or leave hindsight out."
        )
    space, is_pure = spaces.observation[DESIRED], source.kind == "jax"
    methods = [source.attribute(name) for name in ("compute_reward", "compute_terminated")]
    reward, ends = [x and (_vmapped(x) if is_pure else _batched(x, space)) for x in methods]
    return replace(spaces, goals=_GoalTask(space, reward, ends, is_pure, motion_of(source)))


@dataclass(frozen=True, eq=False)
class _GoalTask:
    space: Box | Choice
    reward: GoalFunction
    terminated: GoalFunction | None
    is_pure: bool
    motion: GoalMotion | None = None

    def reward_and_termination(self, achieved: Array, desired: Array) -> tuple[Array, Array]:
        if self.is_pure:
            return self._compute(achieved, desired)
        shapes = tuple(jax.ShapeDtypeStruct(achieved.shape[:1], x) for x in (np.float32, bool))
        return jax.pure_callback(self._compute, shapes, achieved, desired)

    def _compute(self, *stored: Array) -> tuple[Array, Array]:
        xp = jnp if self.is_pure else np
        achieved, desired = (self.space.restore(xp.asarray(x)) for x in stored)
        reward = self.reward(achieved, desired)
        if self.terminated is None:  # A goal is reached where it pays as much as being on it does.
            return reward.astype(np.float32), reward == self.reward(desired, desired)
        return reward.astype(np.float32), self.terminated(achieved, desired).astype(bool)


def _vmapped(method: Callable[..., Any]) -> GoalFunction:
    return jax.vmap(lambda achieved, desired: jnp.asarray(method(achieved, desired, {})))


def _batched(method: Callable[..., Any], space: Box | Choice) -> GoalFunction:
    """`method` on a whole batch, if that gives what it gives row by row."""

    def by_row(achieved: Array, desired: Array) -> Array:
        return np.ravel([method(*pair, {}) for pair in zip(achieved, desired, strict=True)])

    def at_once(achieved: Array, desired: Array) -> Array:
        return np.ravel(method(achieved, desired, {}))

    bits = np.random.default_rng(0).integers(2, size=(2, _PROBES, *space.shape))
    bits[1, 0] = bits[0, 0]
    probes = space.restore(bits)
    try:
        expected = by_row(*probes)
    except (LookupError, TypeError) as error:
        raise TolmanError(
            f"hindsight calls {method.__name__}(achieved, desired, info) with an empty info, and "
            f"it raised {error!r:.80}. Make it need only the two goals, or set hindsight to none."
        ) from None
    try:
        found = at_once(*probes)
    except (IndexError, TypeError, ValueError):
        return by_row
    return at_once if found.shape == expected.shape and np.allclose(found, expected) else by_row
