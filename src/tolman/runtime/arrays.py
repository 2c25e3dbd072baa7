"""Which array library a function should compute with."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""An array of NumPy, JAX or any other library that follows the array API standard."""


def namespace(*values: Any) -> Any:
    """The library of the first array that is not NumPy's; NumPy if there is none."""
    for value in values:
        if type(value) is not np.ndarray and hasattr(value, "__array_namespace__"):
            xp = value.__array_namespace__()
            if xp is not np:
                return xp
    return np


def as_array(value: Any) -> Array:
    """`value` itself if it follows the standard; lists and CPU tensors become NumPy arrays."""
    if hasattr(value, "__array_namespace__"):
        return value
    # A PyTorch tensor that records gradients, as a layer's weight does, must be detached first.
    return np.asarray(value.detach() if hasattr(value, "detach") else value)


def as_floats(value: Any) -> Array:
    """Like `as_array`, but integers and booleans become the library's default floats."""
    if type(value) is np.ndarray and value.dtype.kind == "f":
        return value
    value = as_array(value)
    return value if namespace(value).isdtype(value.dtype, "real floating") else value * 1.0


def clip(x: Array, low: Any, high: Any) -> Array:
    # A third of the cost of `numpy.clip` on the small arrays of one environment step.
    xp = np if type(x) is np.ndarray else namespace(x)
    return xp.minimum(xp.maximum(x, low), high)


def safe_log(x: Array) -> Array:
    """The logarithm, with minus infinity at 0, no warning, and no NaN in its gradient."""
    xp = namespace(x)
    return xp.where(x > 0, xp.log(xp.where(x > 0, x, 1.0)), -xp.inf)
