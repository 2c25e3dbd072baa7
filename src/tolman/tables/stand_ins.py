"""The numbers that loggers and spreadsheets write where they have no reading."""

import numpy as np

_SIZES = [
    *(round(10**digits - last, 3) for digits in range(3, 11) for last in (1, 0.1, 0.01, 0.001)),
    *(999.25, 3276.7, 3276.8, 6553.5),
    *(2**15 - 1, 2**15, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1),
]
_ONLY_NEGATIVE = [-99.9, -99.99, -6999, -7777, -7999, -8888]
_HUGE = 1e30
_LEAST_OTHERS, _LEAST_OTHERS_IF_NEGATIVE = 20, 2


def find_stand_ins(values: np.ndarray) -> np.ndarray:
    """Which of `values` are such numbers, and lie far from all the others."""
    found = np.zeros(len(values), bool)
    extremes = np.array([x.reduce(values, initial=np.nan) for x in (np.fmin, np.fmax)])
    if not _is_usual_stand_in(extremes).any():
        return found
    suspects = _is_usual_stand_in(values)
    rest = values[~suspects & ~np.isnan(values)]
    if len(rest) < _LEAST_OTHERS_IF_NEGATIVE:
        return found
    low, high, suspected = rest.min(), rest.max(), values[suspects]
    is_below = (suspected < 0) & ((4 * (low - suspected) > high - low) | (low >= 0))
    is_above = (suspected - high > high - low) & (len(rest) >= _LEAST_OTHERS)
    if is_above.any() and _are_prices(rest):
        is_above &= suspected > 20 * high
    found[suspects] = is_below | is_above
    return found


def _is_usual_stand_in(values: np.ndarray) -> np.ndarray:
    """They are rounded, since a float32 holds -999.9 as -999.90002."""
    rounded = values.round(3)
    return (abs(values) >= _HUGE) | np.isin(abs(rounded), _SIZES) | np.isin(rounded, _ONLY_NEGATIVE)


def _are_prices(values: np.ndarray) -> bool:
    """Whether most end in nine, as 49 and 19.99 do. Then 999 is only the highest of them."""
    cents = np.unique(np.round(100 * values[values != 0]))
    ends_in_nine = (cents % 1000 == 900) | (cents % 100 == 99)
    return bool(2 * ends_in_nine.sum() > len(cents))
