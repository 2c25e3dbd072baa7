"""The numbers that loggers and spreadsheets write where they have no reading."""

import numpy as np

_SIZES = [
    *(10**digits - 1 for digits in range(3, 10)),
    *(999.25, 999.9, 999.99, 9999.9, 9999.99, 99999.9),
    *(2**15 - 1, 2**15, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1),
]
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
    found[suspects] = is_below | is_above
    return found


def _is_usual_stand_in(values: np.ndarray) -> np.ndarray:
    """They are rounded, since a float32 holds -999.9 as -999.90002."""
    return (abs(values) >= _HUGE) | np.isin(abs(values).round(3), _SIZES)
