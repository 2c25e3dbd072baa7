"""The checks on what a caller hands to a bandit."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tolman.bandit.tables.columns import LARGEST
from tolman.runtime.errors import TolmanError, suggest
from tolman.runtime.masks import read_mask
from tolman.runtime.spaces import Choice, Spaces

Action: TypeAlias = str | int
Context: TypeAlias = Mapping[str, object] | ArrayLike
"""What is known before a choice: values by name, or a vector."""
Mask: TypeAlias = ArrayLike


def require(name: str, value: object, low: float, high: float = math.inf, *, ends: bool) -> float:
    """`value` as a float between `low` and `high`, which themselves count only if `ends`."""
    if isinstance(value, Real):
        number = float(value)
        if low < number < high or (ends and number in (low, high) and math.isfinite(number)):
            return number
    if high == math.inf:
        wanted = f"of at least {low:g}" if ends else f"above {low:g}"
    else:
        wanted = f"from {low:g} to {high:g}" if ends else f"above {low:g} and below {high:g}"
    raise TolmanError(f"{name} is {value!r:.60}. Give a number {wanted}.")


def require_count(name: str, value: object, low: int) -> int:
    if not isinstance(value, Integral) or int(value) < low:
        raise TolmanError(f"{name} is {value!r:.60}. Give a whole number of at least {low}.")
    return int(value)


def require_one_of(name: str, value: str, valid: Sequence[str]) -> str:
    if value not in valid:
        raise TolmanError(f"There is no {name} {value!r:.60}. {suggest(str(value), valid)}")
    return value


def read_names(name: str, given: Iterable[object]) -> tuple[Action, ...]:
    """Distinct strings or whole numbers, as the plain Python values that a log or file holds."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise TolmanError(f"{name} is {given!r:.60}. Give a count, or a list of names.")
    names: tuple[Any, ...] = tuple(
        item.item() if isinstance(item, np.generic) else item for item in given
    )
    for item in names:
        if type(item) is not int and not (isinstance(item, str) and item.strip()):
            raise TolmanError(f"{name} holds {item!r:.60}. Use names or whole numbers.")
    spellings = Counter(str(item).strip() for item in names)
    if len(spellings) < len(names):
        raise TolmanError(f"{name} holds {spellings.most_common(1)[0][0]!r} twice. Keep one.")
    return names


def read_numbers(name: str, value: object, shape: tuple[int, ...]) -> np.ndarray:
    """`value` as finite floats of `shape`."""
    try:
        array = np.asarray(value, float)
    except (TypeError, ValueError, OverflowError):
        raise TolmanError(f"{name} is {value!r:.60}. Give numbers of shape {shape}.") from None
    if array.shape != shape:
        raise TolmanError(f"{name} has shape {array.shape}. Give numbers of shape {shape}.")
    if not (sound := abs(array) < LARGEST).all():
        index = np.argwhere(~sound)[0]
        place = index.tolist() if shape else ""
        raise TolmanError(
            f"{name}{place} is {array[tuple(index)]}. Give finite numbers, below {LARGEST:g}."
        )
    return array


def read_allowed(mask: Mask, actions: int) -> np.ndarray:
    """The indices that `mask` allows."""
    spaces = Spaces(None, Choice(np.asarray(actions), np.asarray(0)))
    allowed = read_mask(spaces, mask).nonzero()[0]
    if not len(allowed):
        raise TolmanError("The mask allows no action. Allow at least one.")
    return allowed
