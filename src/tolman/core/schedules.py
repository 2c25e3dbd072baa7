"""Settings that change over a run."""

from typing import Annotated, Any

from pydantic import Field

from tolman.core.records import Clock
from tolman.core.settings import NonNegative, Settings
from tolman.runtime.arrays import Array, namespace
from tolman.runtime.errors import TolmanError


class Schedule(Settings):
    """A straight line from `start` to `end`. It follows the share of the run that is done, so a run
    that is given more steps moves back along it."""

    start: NonNegative
    """The value at the first step."""
    end: NonNegative = 0.0
    """The value from `until` on."""
    until: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of the run at which `end` is reached."""

    def __init__(self, *line: float, **named: Any) -> None:
        if len(line) > 3:
            raise TolmanError("A Schedule is one line. Give it start, end and until, and no more.")
        super().__init__(**dict(zip(("start", "end", "until"), line, strict=False)), **named)


Rate = NonNegative | Schedule


def now(rate: float | Schedule, clock: Clock) -> Array:
    if not isinstance(rate, Schedule):
        return rate
    progress = namespace(clock.fraction).minimum(clock.fraction / rate.until, 1.0)
    return rate.start + (rate.end - rate.start) * progress
