"""Moving a run's environments into workers while it trains, if that will save time.

Workers change no result, so this choice may follow a timing. The environments move as they do in a
resume: the workers play their last episodes again, and must get the same rewards and observations.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import psutil

from tolman.envs.pools.pool import Pool
from tolman.envs.pools.workers import WorkerPool
from tolman.ops.memory import free_host_memory

_ROLLOUTS_MEASURED, _SECONDS_MEASURED = 3, 1.0
"""The collecting that comes before any worker is started."""
_SLOW_ROLLOUT = 5.0
"""If a rollout takes so many seconds, one is enough to measure, and the next waits for workers."""
_SECONDS_FOR_A_WORKER = 0.01
"""What each rollout must take to pay for one worker's messages."""
_LEAST_SHARE, _LEAST_SHARE_WITH_OVERLAP = 0.25, 0.55
"""Of all the work, that which must be collecting. With overlap, it is hidden unless it is most."""
_LEAST_GROWTH = 1.5


class Spreading:
    """`own` is the pool in this process. It is kept, in case the workers are lost."""

    def __init__(
        self, own: Pool, start_workers: Callable[[int], WorkerPool] | None, has_overlap: bool
    ) -> None:
        self.pool: Pool = own
        """Where the environments are now."""
        self.cores = 1
        """How many the run may use."""
        self._own, self._start_workers = own, start_workers
        self._least_share = _LEAST_SHARE_WITH_OVERLAP if has_overlap else _LEAST_SHARE
        self._starting: WorkerPool | None = None
        self._count = 1
        """How many processes step the environments, or are starting to."""
        self._rollouts, self._collecting, self._learning = 0, 0.0, 0.0
        self._collected_at = 0.0

    @contextmanager
    def measuring(self) -> Iterator[None]:
        """Around each rollout. The work that follows the first is left out, since it compiles."""
        began, own_work = time.perf_counter(), time.thread_time()
        yield
        if self.pool is not self._own:
            return
        self._rollouts += 1
        self._collecting += time.perf_counter() - began
        now, own_work = time.process_time(), time.thread_time() - own_work
        if self._rollouts > 2:
            self._learning += now - self._collected_at - own_work
        self._collected_at = now

    def move_if_due(self, can_act: Callable[[], bool]) -> None:
        """Between two rollouts, if workers `can_act` for themselves. They start meanwhile."""
        if self._start_workers is None:
            return
        try:
            if self._starting is None and (count := self._useful_count()) and can_act():
                self._starting, self._count = self._start_workers(count), count
            if self._starting is not None and (self._is_slow or not self._starting.is_opening):
                self._starting.reset(0)
                self._starting.restore(self.pool.snapshot())
                self._change_to(self._starting)
                self._starting = None
        except Exception:  # The environment cannot be sent, made or restored there. It stays here.
            self._stop_starting()

    def end(self) -> None:
        """Close the workers, and start no more. `pool` must be reset before it is used again."""
        if self._count > 1:
            self._stop_starting()
            self._change_to(self._own)

    @property
    def _rollout_seconds(self) -> float:
        return self._collecting / max(1, self._rollouts)

    @property
    def _is_slow(self) -> bool:
        return self._rollout_seconds >= _SLOW_ROLLOUT

    def _useful_count(self) -> int:
        """How many workers to start in place of the present processes, or 0."""
        is_known = self._rollouts >= _ROLLOUTS_MEASURED and self._collecting >= _SECONDS_MEASURED
        if not (is_known or self._is_slow):
            return 0
        work = self._rollout_seconds + self._learning / max(1, self._rollouts - 2)
        if self._rollout_seconds < self._least_share * work:
            return 0
        paid_for = int(self._rollout_seconds / _SECONDS_FOR_A_WORKER)
        count, least = min(self.cores, self._own.size, paid_for), _LEAST_GROWTH * self._count
        if count >= least:  # Each needs less memory than this process. Half of the room is left.
            count = min(count, free_host_memory() // (2 * psutil.Process().memory_info().rss))
        return count if count >= least else 0

    def _change_to(self, pool: Pool) -> None:
        last, self.pool = self.pool, pool
        if last is not self._own:
            last.close()

    def _stop_starting(self) -> None:
        starting, self._starting, self._start_workers = self._starting, None, None
        if starting is not None:
            starting.close()
