"""The Python side of the compiled code in `native/`. Each kernel equals a plain function, which
runs in its place where Tolman was installed without a compiler, where the compiled code cannot be
loaded, or on a GPU."""

import os

from tolman.runtime.errors import TolmanError

PLAIN = "plain"
VARIABLE = "TOLMAN_KERNELS"


def _choose() -> tuple[str, str | None]:
    if os.environ.get(VARIABLE) == PLAIN:  # To load them would end a Python's free threading.
        return PLAIN, None
    try:
        import tolman._native as native

        offered, failure = [*native.instruction_sets(), PLAIN], None
    except ImportError as error:
        offered, failure = [PLAIN], None if isinstance(error, ModuleNotFoundError) else str(error)
    if (chosen := os.environ.get(VARIABLE) or offered[0]) not in offered:
        raise TolmanError(
            f"The environment variable {VARIABLE} is {chosen!r}. Unset it, or set it to one of "
            f"those that can run here: {', '.join(offered)}."
        )
    if chosen != PLAIN:
        native.use(chosen)
    return chosen, failure


INSTRUCTION_SET, _LOADING_ERROR = _choose()
"""The one that the compiled code uses, or `PLAIN` if that code is not in use."""


def description() -> str:
    if INSTRUCTION_SET != PLAIN:
        return f"compiled kernels for {INSTRUCTION_SET}, on a CPU"
    if os.environ.get(VARIABLE):
        return f"plain JAX and NumPy, as {VARIABLE} asks"
    if _LOADING_ERROR:
        return (
            f"plain JAX and NumPy, as the kernels cannot be loaded ({_LOADING_ERROR}). To build "
            "them for this system, install it again from source"
        )
    return "plain JAX and NumPy: for the faster kernels, install it again with GCC or Clang present"
