"""CartPole, with a fault that the variable `TOLMAN_FAULT` sets off at one of its steps.

The variable holds the fault's name and the step's number, as in `error:100`. A resume without the
variable meets no fault.
"""

import os
import signal
import sys
from typing import Any

import gymnasium

VARIABLE = "TOLMAN_FAULT"


def _fill_disk() -> None:
    """From now on no file may grow. Writes fail partway, as they do on a full disk."""
    import resource  # Windows has none.

    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))


FAULTS = {
    "error": lambda: 1 / 0,
    "sys.exit": lambda: sys.exit(1),
    "lost worker": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "full disk": _fill_disk,
}


class Faulty(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))
        self._fault, _, at = os.environ.get(VARIABLE, ":0").partition(":")
        self._steps_left = int(at)

    def step(self, action: Any) -> Any:
        self._steps_left -= 1
        if self._steps_left == 0:
            FAULTS[self._fault]()
        return self.env.step(action)
