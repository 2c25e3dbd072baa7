"""The Python side of the compiled code in `native/`. Each kernel equals a plain function, which
runs in its place where Tolman was installed without a compiler, or on a GPU."""

import os
from importlib.util import find_spec

from tolman.runtime.errors import TolmanError

PLAIN = "plain"
VARIABLE = "TOLMAN_KERNELS"


def _choose() -> str:
    offered = [PLAIN]
    if find_spec("tolman._native"):
        from tolman import _native

        offered = [*_native.instruction_sets(), PLAIN]
    if (chosen := os.environ.get(VARIABLE) or offered[0]) not in offered:
        raise TolmanError(
            f"The environment variable {VARIABLE} is {chosen!r}. Unset it, or set it to one of "
            f"those that can run here: {', '.join(offered)}."
        )
    if chosen != PLAIN:
        _native.use(chosen)
    return chosen


INSTRUCTION_SET = _choose()
"""The one that the compiled code uses, or `PLAIN` if that code is not in use."""


def description() -> str:
    if INSTRUCTION_SET != PLAIN:
        return f"compiled kernels for {INSTRUCTION_SET}, on a CPU"
    if os.environ.get(VARIABLE):
        return f"plain JAX and NumPy, as {VARIABLE} asks"
    return "plain JAX and NumPy: for the faster kernels, install it again with GCC or Clang present"
