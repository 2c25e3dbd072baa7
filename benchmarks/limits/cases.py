"""The tasks that are reported, with their limits and budgets."""

from collections.abc import Callable
from typing import NamedTuple

from benchmarks.limits import tasks


class Case(NamedTuple):
    agent: str
    env: type
    limit: float
    steps: int
    episodes: int = 0
    """How many score a policy. A `Chain` is scored exactly."""
    rule: Callable[..., object] | None = None


CASES = {
    "press": Case("auto", tasks.Press, 1000, 40_000),
    "press-ppo": Case("ppo", tasks.Press, 1000, 200_000),
    "halfcheetah": Case("ppo", tasks.SpeedLimit, 25, 1_000_000, 20),
    "boiler": Case("auto", tasks.Boiler, 3, 40_000, 500, tasks.timer_and_thermostat),
}
PENALTIES = {f"boiler-penalty-{x:g}": x for x in (0.1, 0.3, 1, 3, 10)}
"""Euros for each kWh that people lack, in place of the limit."""
