"""Driving a run to its end: metrics, evaluations, the callback, checkpoints and faults."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tolman.envs.pools.pool import WorkerLost
from tolman.envs.source import EnvSource
from tolman.runtime.errors import warn
from tolman.runtime.io.policy_file import save_policy
from tolman.training.callback import Callback, Progress
from tolman.training.evaluation.play import Trial, play
from tolman.training.learning import Learning
from tolman.training.seeds import Stream
from tolman.training.setup.options import Plan
from tolman.training.storage.folder import STOPPED, Folder, Row


@dataclass
class Validation:
    source: EnvSource
    only_at_end: bool
    """Whether evaluating would disturb training, because both use the one instance."""


@dataclass
class Trainer:
    plan: Plan
    learning: Learning
    validation: Validation
    callback: Callback | None
    origin: dict[str, Any]
    folder: Folder
    log: Callable[[Row], None]

    def __post_init__(self) -> None:
        self.counters, self.going, self._restarts = self.learning.counters, True, 0
        self.saved_steps, self._saved_at = self.counters.steps, time.monotonic()
        self._began = self._saved_at - self.counters.seconds

    def step(self) -> Row:
        """One iteration, and a checkpoint if one is due. It gives the metrics to show."""
        row = self._despite_lost_workers(self._iterate)
        if not self.going or time.monotonic() - self._saved_at >= self.plan.checkpoint_every:
            self.save()
        return row

    def save(self) -> None:
        self._despite_lost_workers(self._save)

    def rescue(self, fault: Exception) -> None:
        """Save the last whole iteration, if `fault` has left it as it was."""
        is_new = self.counters.steps > self.saved_steps
        if is_new and self.learning.is_sound and not isinstance(fault, WorkerLost):
            with suppress(Exception):  # The fault is what the user must see.
                self._save()

    def _save(self) -> None:
        content = self.learning.snapshot()
        # The policy first: were the process killed between the two, a finished run would be left
        # with an old policy and no reason to write it again.
        self._save_policy(self.folder.policy)
        self.folder.save_checkpoint(self.counters.steps, content)
        self.saved_steps, self._saved_at = self.counters.steps, time.monotonic()

    def _iterate(self) -> Row:
        """After a fault in a review, this takes that review up again."""
        counters = self.counters
        if counters.unreviewed is None:
            counters.unreviewed = self.learning.iterate()
        row = self._review(counters.unreviewed)
        counters.unreviewed, counters.reviewed_steps = None, counters.steps
        return row | counters.evaluation

    def _review(self, row: Row) -> Row:
        """Evaluate, call back and write a row, whichever are due."""
        plan, counters = self.plan, self.counters
        going, logged = counters.steps < plan.steps, {}

        def passed(interval: int | None) -> bool:
            return bool(
                interval and counters.steps // interval > counters.reviewed_steps // interval
            )

        evaluated = passed(plan.eval_every) and not self.validation.only_at_end
        if evaluated:
            going &= self._evaluate()
        if self.callback is not None:
            progress = self._call(self.callback, self._timed(row) | counters.evaluation)
            going, logged = going and not progress._stopped, progress._logged
        if not going and not evaluated and plan.eval_every:
            evaluated = True
            self._evaluate()
        is_early = not going and counters.steps < plan.steps
        row = self._timed(row) | logged | ({STOPPED: 1} if is_early else {})
        if evaluated or logged or not going or passed(plan.log_every):
            self.log(row | counters.evaluation if evaluated else row)
        self.going = going
        return row

    def _evaluate(self) -> bool:
        """Evaluate, keep the policy if it is the best, and say whether the target is unmet."""
        plan, counters, source = self.plan, self.counters, self.validation.source
        trial = Trial(
            episodes=plan.eval_episodes, seed=plan.seed, stream=Stream.VALIDATION, track=plan.track,
            max_steps=plan.eval_max_steps, workers=plan.workers if source.supports_workers else 0,
            worker_timeout=plan.worker_timeout,
        )  # fmt: skip
        means = play(self.learning.deployed(), source, trial).means
        counters.evaluation = {f"eval_{name}": value for name, value in means.items()}
        if plan.best_by not in means:
            warn(f"best.npz was not updated: evaluation's info never had the key {plan.best_by!r}.")
        elif means[plan.best_by] >= counters.best:
            self._save_policy(self.folder.best)
            counters.best = means[plan.best_by]
        return plan.target_return is None or means["return"] < plan.target_return

    def _call(self, callback: Callback, metrics: Row) -> Progress:
        progress = Progress(metrics, self.learning.deployed(), self.plan.seed)
        callback(progress)
        if progress._attributes:
            self.learning.set_env(progress._attributes)
        return progress

    def _despite_lost_workers(self, work: Callable[[], Any]) -> Any:
        while True:
            try:
                return work()
            except WorkerLost as lost:
                if self._restarts == (most := self.plan.worker_restarts):
                    raise
                self._restarts += 1
                restart = f"restart {self._restarts} of {most}"
                warn(f"{lost.what} Going on from fresh episodes: {restart}.")
                self.learning.restart_episodes(self._restarts)

    def _save_policy(self, path: Any) -> None:
        save_policy(self.learning.deployed(), path, {**self.origin, "steps": self.counters.steps})

    def _timed(self, row: Row) -> Row:
        self.counters.seconds = time.monotonic() - self._began
        return row | {"seconds": round(self.counters.seconds, 3)}
