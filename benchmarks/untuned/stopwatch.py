"""The CPU seconds of a run, and the share of them that its environments took."""

import time
from collections.abc import Callable
from typing import Any

import gymnasium


class Timed(gymnasium.Wrapper):
    """Adds the time of making, resetting and stepping to one total for the whole process."""

    seconds = 0.0

    def __init__(self, make: Callable[[], gymnasium.Env]) -> None:
        super().__init__(counted(make))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return counted(self.env.reset, seed=seed, options=options)

    def step(self, action: Any) -> Any:
        return counted(self.env.step, action)


class Stopwatch:
    def __init__(self) -> None:
        self._all, self._env = time.process_time(), Timed.seconds

    def read(self) -> dict[str, float]:
        """`cpu_seconds` includes `env_cpu_seconds`."""
        return {
            "cpu_seconds": round(time.process_time() - self._all, 3),
            "env_cpu_seconds": round(Timed.seconds - self._env, 3),
        }


def counted(function: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    start = time.thread_time()  # Not the process's: JAX may be learning on another thread.
    result = function(*arguments, **named)
    Timed.seconds += time.thread_time() - start
    return result
