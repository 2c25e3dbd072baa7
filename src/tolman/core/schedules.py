"""Settings that change over a run."""

from typing import Annotated

from pydantic import Field

from tolman.core.settings import NonNegative, Settings
from tolman.runtime.arrays import Array, namespace
from tolman.runtime.errors import TolmanError


class Schedule(Settings):
    """A setting that moves in a straight line from `start` to `end` over the run.

    If you resume a run with more steps, the line stretches to the new total.
    """

    start: NonNegative
    """The value at the first step."""
    end: NonNegative = 0.0
    """The value from `until` on."""
    until: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of the run at which `end` is reached."""

    def __init__(self, *line: float, **named: float) -> None:
        if len(line) > 3:
            raise TolmanError("A Schedule is one straight line. Give it only start, end and until.")
        super().__init__(**dict(zip(("start", "end", "until"), line, strict=False)), **named)

    def at(self, fraction: Array) -> Array:
        """The value when this share of the run is done."""
        progress = namespace(fraction).minimum(fraction / self.until, 1.0)
        return self.start + (self.end - self.start) * progress


Rate = NonNegative | Schedule
"""The type of a setting that is a number or a `Schedule`. Read it with `clock.value(setting)`."""
