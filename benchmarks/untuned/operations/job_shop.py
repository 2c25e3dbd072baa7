"""A job shop: each job visits every machine in its own order, and should finish early."""

from functools import cache
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from benchmarks.untuned.episodes import Mask, Optimum

Array = np.ndarray
Table = tuple[tuple[int, ...], ...]

ROUTES = ((0, 1, 2), (1, 0, 2), (2, 1, 0), (0, 2, 1), (1, 2, 0))
USUAL_MINUTES = np.array([[50, 20, 40], [15, 25, 15], [60, 45, 30], [15, 20, 25], [35, 15, 55]])
SPREAD = 10  # Minutes either way.
WAITING = 2.0  # Euros for each minute until a job is finished.


class Floor(NamedTuple):
    """A schedule so far."""

    stages: tuple[int, ...]
    """How many of each job's operations are booked."""
    ready: tuple[int, ...]
    """When each job's last booked operation ends."""
    free: tuple[int, ...]
    """When each machine's does."""

    def open_jobs(self) -> list[int]:
        return [job for job, stage in enumerate(self.stages) if stage < len(self.free)]

    def machine(self, job: int) -> int:
        return ROUTES[job][self.stages[job]]

    def start(self, job: int) -> int:
        return max(self.ready[job], self.free[self.machine(job)])

    def end(self, job: int, minutes: Table) -> int:
        return self.start(job) + minutes[job][self.stages[job]]

    def book(self, job: int, minutes: Table) -> "Floor":
        stages, ready, free = map(list, self)
        ready[job] = free[self.machine(job)] = self.end(job, minutes)
        stages[job] += 1
        return Floor(tuple(stages), tuple(ready), tuple(free))


class JobShop(gymnasium.Env):
    """Chooses a job, whose next operation is booked after all others on its machine.

    For each job it observes the stage, the next start, the minutes of the next operation and of
    each that is left, and when it is ready; then when each machine is free.
    Finished jobs are masked.
    """

    def __init__(self, jobs: int = len(ROUTES)) -> None:
        self.jobs, self.machines = jobs, len(ROUTES[0])
        self.observation_space = Box(0, 1000, (jobs * (4 + self.machines) + self.machines,))
        self.action_space = Discrete(jobs)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict]:
        super().reset(seed=seed)
        usual = USUAL_MINUTES[: self.jobs]
        drawn = self.np_random.integers(usual - SPREAD, usual + SPREAD + 1)
        self.minutes: Table = tuple(map(tuple, drawn.tolist()))
        self.floor = Floor((0,) * self.jobs, (0,) * self.jobs, (0,) * self.machines)
        return self._observe(), {"action_mask": self._mask()}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict]:
        """A finished job cannot be booked, so choosing one changes nothing."""
        job, before = int(action), self.floor
        if job in before.open_jobs():
            self.floor = before.book(job, self.minutes)
        cost = WAITING * (self.floor.ready[job] - before.ready[job])
        info = {"waiting_cost": cost, "action_mask": self._mask()}
        return self._observe(), -cost, not self.floor.open_jobs(), False, info

    def _mask(self) -> Array:
        return np.array(self.floor.stages) < self.machines

    def _observe(self) -> Array:
        floor, numbers = self.floor, []
        for job, stage in enumerate(floor.stages):
            left = [0] * stage + [*self.minutes[job][stage:]]
            coming = (floor.start(job), left[stage]) if stage < self.machines else (0, 0)
            numbers += [stage, *coming, *left, floor.ready[job]]
        return np.array([*numbers, *floor.free], np.float32)


def rule(obs: Array, mask: Mask) -> int:
    """Book the operation that would end first."""
    jobs = obs[: -len(ROUTES[0])].reshape(len(mask), -1)
    return int(np.where(mask, jobs[:, 1] + jobs[:, 2], np.inf).argmin())


def optimum(env: gymnasium.Env) -> Optimum:
    """Searches the active schedules (Giffler and Thompson 1960), among which is a best one."""

    @cache
    def best(floor: Floor, minutes: Table) -> tuple[int, int]:
        """The least sum of finishing times, and the job to book for it."""
        if not (jobs := floor.open_jobs()):
            return sum(floor.ready), -1
        first = min(jobs, key=lambda job: floor.end(job, minutes))
        machine, end = floor.machine(first), floor.end(first, minutes)
        rivals = [job for job in jobs if floor.machine(job) == machine and floor.start(job) < end]
        return min((best(floor.book(job, minutes), minutes)[0], job) for job in rivals)

    def policy(obs: Array, mask: Mask) -> int:
        numbers, machines = obs.astype(int), len(ROUTES[0])
        jobs, free = numbers[:-machines].reshape(len(mask), -1), numbers[-machines:]
        floor = Floor(*(tuple(x.tolist()) for x in (jobs[:, 0], jobs[:, -1], free)))
        best.cache_clear()
        return best(floor, tuple(map(tuple, jobs[:, 3:-1].tolist())))[1]

    return Optimum(policy)
