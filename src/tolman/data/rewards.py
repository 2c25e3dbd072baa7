"""The rewards of a table's steps: from a column, or from the user's function."""

import re
from collections.abc import Mapping

import numpy as np

from tolman.core.references import resolve
from tolman.core.steps import Step
from tolman.data.boundaries import Boundaries
from tolman.data.ordering import Where
from tolman.data.origin import OnDemand, RewardFunction
from tolman.runtime.errors import TolmanError, suggest
from tolman.tables.columns import Categories, Column
from tolman.tables.table import Table

STUDIED = 10_000
"""So many steps show whether a column repeats the reward."""
_FEWEST_VALUES = 10
"""Two columns with more values than this do not agree by chance."""


def find_function(reward: object, table: Table) -> RewardFunction | None:
    """A column's name comes before a `module:name`, because a historian's tags have colons too."""
    if not isinstance(reward, str):
        return reward if callable(reward) else None
    if table.has(reward) or not re.fullmatch(r"[\w.]+:[\w.]+", reward):
        return None
    try:
        function = resolve(reward)
    except TolmanError as error:
        raise TolmanError(
            f"reward is {reward!r}, which is neither a column nor a function. {error}"
        ) from error
    if not callable(function):
        raise TolmanError(f"reward is {reward!r}, which is no function. Name one that takes step.")
    return function


def logged_rewards(
    column: np.ndarray, found: Boundaries, has_action: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The reward of each step, and for each episode that of a last action that made no step.

    A reward beside a last observation, with no action, was earned by the last step.
    """
    rewards, lasts = column[found.outcome_rows], np.flatnonzero(found.is_last)
    rows = found.next_rows[lasts]
    is_counted = np.zeros(len(column), bool)
    is_counted[found.outcome_rows] = True
    left = np.where(is_counted[rows] | ~np.isfinite(column[rows]), 0, column[rows])
    is_earned = ~has_action[rows] & (found.terminated[lasts] | (not has_action[rows].any()))
    rewards[lasts] += np.where(is_earned, left, 0)
    return rewards, np.where(is_earned, 0, left)


def computed_rewards(
    function: RewardFunction,
    observed: Mapping[str, Column],
    taken: Mapping[str, Column],
    found: Boundaries,
    where: Where,
) -> np.ndarray:
    """`observed` and `taken` are whole columns of the table."""
    step, count = _step(observed, taken, found), len(found.rows)
    try:
        with np.errstate(all="ignore"):
            given = function(step)
    except Exception as error:
        raise TolmanError(
            f"The reward function failed with {type(error).__name__}: {error!s:.300}"
            f"\n{_hint(error, [*observed, *taken], count)}"
        ) from error
    try:
        rewards = np.asarray(given)
    except ValueError:  # Lists of different lengths.
        rewards = np.array(None)
    if rewards.dtype.kind not in "biuf" or rewards.shape not in ((), (count,), (count, 1)):
        is_numbers = rewards.dtype.kind in "biuf"
        came = f"the shape {rewards.shape}" if is_numbers else f"{given!r:.60}"
        raise TolmanError(
            f"The reward function returned {came}. It must return a number for each of the "
            f"{count:,} steps, as an array of the shape ({count},)."
        )
    if rewards.shape == () and type(given) not in (int, float):
        raise TolmanError(
            f"The reward function returned one number for all {count:,} steps. Return one for "
            "each: leave out any sum or mean over the steps."
        )
    rewards = np.broadcast_to(rewards.ravel(), count).astype(float)
    _require_finite(rewards, found, where)
    return rewards


def require_known_before(name: str, column: np.ndarray, rewards: np.ndarray, acted: Column) -> None:
    """Refuse an observed `column` that repeats its step's reward, unless it is plainly a state.

    A state follows from the step before. A copy of the reward follows from its own step's action.
    """
    if not np.array_equal(abs(column), abs(rewards)) or len(np.unique(column)) <= _FEWEST_VALUES:
        return
    actions = acted.codes if isinstance(acted, Categories) else acted
    before, own = (_unexplained(column[1:], column[:-1], x) for x in (actions[:-1], actions[1:]))
    if before > min(0.5, own + 1e-6):
        raise TolmanError(
            f"{name!r} is in the observation, and repeats the reward of its own row, which is not "
            "known before acting. Take it out of the observation. If the controller did see it, "
            "give the reward as a function of what followed, such as "
            f"reward=lambda step: -step.next_obs[{name!r}]."
        )


def _unexplained(values: np.ndarray, *causes: np.ndarray) -> float:
    """The share of their variance that a linear fit leaves."""
    inputs = np.column_stack(causes).astype(float)
    inputs, values = inputs - inputs.mean(axis=0), values - values.mean()
    errors = values - inputs @ np.linalg.lstsq(inputs, values)[0]
    return float(errors.var() / values.var())


def _step(observed: Mapping[str, Column], taken: Mapping[str, Column], found: Boundaries) -> Step:
    def at(column: Column, rows: np.ndarray) -> np.ndarray:
        if isinstance(column, Categories):
            return np.array(column.names)[column.codes[rows]]
        return column[rows]

    def following(name: str) -> np.ndarray:
        values = at(observed[name], found.next_rows)
        values[found.next_rows == found.rows] = np.nan if values.dtype.kind == "f" else ""
        return values

    is_first = np.roll(found.is_last, 1)
    last_rows = np.where(is_first, found.action_rows, np.roll(found.action_rows, 1))
    actions = [
        {k: at(x, rows) for k, x in taken.items()} for rows in (found.action_rows, last_rows)
    ]
    action, last_action = (x if len(x) > 1 else next(iter(x.values())) for x in actions)
    obs = OnDemand(observed, lambda name: at(observed[name], found.rows))
    return Step(obs, OnDemand(observed, following), action, last_action)


def _hint(error: Exception, names: list[str], count: int) -> str:
    if isinstance(error, KeyError):
        key = str(error).strip("'")
        return f"It has only the columns of observation and action. {suggest(key, names)}"
    return (
        f"It takes one argument, whose fields {', '.join(Step._fields)} hold arrays over all "
        f"{count:,} steps. So use numpy.where and numpy.maximum in place of if and max."
    )


def _require_finite(rewards: np.ndarray, found: Boundaries, where: Where) -> None:
    if not len(steps := np.flatnonzero(~np.isfinite(rewards))):
        return
    row, cure = found.rows[steps[0]], "It must give a finite number for every step."
    if found.next_rows[steps[0]] == row:
        cure = (
            "That step ends its episode, and the log has no observation after it, so next_obs is "
            "NaN there. Say what such a step earns, with numpy.where and numpy.isnan."
        )
    more = f" (and for {len(steps) - 1:,} more)" if len(steps) > 1 else ""
    raise TolmanError(
        f"The reward function returned {rewards[steps[0]]} for the step in {where(row)}{more}. "
        f"{cure}"
    )
