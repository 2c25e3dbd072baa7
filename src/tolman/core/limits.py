"""A limit on the mean, over episodes, of each episode's sum of an `info` key."""

import math
import re
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import NamedTuple, TypeAlias

from tolman.core.settings import NONE
from tolman.runtime.errors import TolmanError

LimitsLike: TypeAlias = Mapping[str, float | Sequence[float | None]]
"""For each key, the most that it may be, or a pair of the least and the most."""

_MOST_LIMITS = 32
_LARGEST = 1e30
_FORMS = "Give the most that it may be, or a pair of the least and the most, with none for either."


class Summed(str):
    """A tracked key whose values are amounts, which are added up over an episode."""


class Cost(Summed):
    """A tracked key that has a limit. A NaN under it is a fault, and not a missing value."""


class Limit(NamedTuple):
    """`None` leaves a side open."""

    least: float | None
    most: float | None

    def excess(self, value: float) -> float:
        """How far `value` is outside, as a share of the bound that it passes. It is 0 inside."""
        for bound, sign in self.bounds:
            if (beyond := sign * (value - bound)) > 1e-6 * abs(bound):  # More than rounding.
                return beyond / (abs(bound) or 1)
        return 0.0

    @property
    def bounds(self) -> list[tuple[float, int]]:
        """Each bound, with 1 if values must stay below it and -1 if above."""
        return [(x, sign) for x, sign in zip(self, (-1, 1), strict=True) if x is not None]

    def __str__(self) -> str:
        if self.least is None or self.most is None:
            return f"at most {self.most:g}" if self.least is None else f"at least {self.least:g}"
        return f"from {self.least:g} to {self.most:g}"


def read_limits(given: object) -> dict[str, Limit]:
    """From numbers and pairs, or from text such as `5,none` as it is typed on a command line."""
    if not isinstance(given, Mapping) or not all(isinstance(key, str) for key in given):
        raise TolmanError(f"it is {given!r:.60}. Give a table, such as {{'violation': 0.5}}.")
    if len(given) > _MOST_LIMITS:
        raise TolmanError(f"there are {len(given)}. Give at most {_MOST_LIMITS}.")
    if own := given.keys() & {"return", "length"}:
        raise TolmanError(f"{min(own)!r} is not a key of info. Put what you want to limit in info.")
    if "success" in given:
        raise TolmanError(
            "success is reported by its last value, and a limit bounds a sum. Put another key in "
            "info, which is 1 once in each episode that succeeds."
        )
    return {key: _read_limit(key, value) for key, value in given.items()}


def _read_limit(key: str, value: object) -> Limit:
    if isinstance(value, str) and re.fullmatch(r"\s*[-+]?\d+,\d+\s*", value):
        raise TolmanError(
            f"{key!r} has {value!r}, which could be one number or two. Write a number with a "
            f"point and no comma, or a pair as [{value.strip()}]."
        )
    parts = value.strip("()[]").split(",") if isinstance(value, str) else value
    parts = parts if isinstance(parts, (list, tuple)) else [parts]
    try:
        limit = Limit(*map(_read_bound, [None, *parts] if len(parts) == 1 else parts))
    except (TypeError, ValueError):
        raise TolmanError(f"{key!r} has {value!r:.60}. {_FORMS}") from None
    if not limit.bounds:
        raise TolmanError(f"{key!r} has no bound. {_FORMS}")
    if limit.least is not None and limit.most is not None and limit.least > limit.most:
        raise TolmanError(f"{key!r} must be {limit}, which nothing is. Put the least first.")
    return limit


def _read_bound(value: object) -> float | None:
    if value is None or (isinstance(value, str) and value.strip().lower() in (NONE, "")):
        return None
    if isinstance(value, bool) or not isinstance(value, (Real, str)):
        raise TypeError
    if not math.isfinite(number := float(value)) or abs(number) > _LARGEST:
        raise ValueError
    return number
