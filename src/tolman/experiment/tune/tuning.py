"""Searching for better settings, and then checking the winner on seeds that did not choose it."""

import math
import sys
from collections.abc import Sequence, Sized
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import TYPE_CHECKING, Annotated, Any

from gymnasium.envs.registration import EnvSpec
from pydantic import Field

from tolman.core.settings import Few, Settings
from tolman.experiment.executors.executor import Executor, executor_for
from tolman.experiment.executors.jobs import Job, Report, Watch
from tolman.experiment.finishing import last_line
from tolman.experiment.seeds import create_seed_runs, require_portable
from tolman.experiment.tune.search_space import Space
from tolman.experiment.tune.verdict import Tuning
from tolman.remote.cluster import joined
from tolman.runtime.errors import TolmanError, warn
from tolman.training.launch import Out
from tolman.training.run import Run
from tolman.training.setup import config
from tolman.training.setup.design import Design, Request
from tolman.training.setup.options import absolute
from tolman.training.signals import deferred_signals
from tolman.training.storage.folder import STUDY, Folder, destination

if TYPE_CHECKING:
    from tolman.experiment.tune.study import Study


class Effort(Settings):
    trials: Annotated[int, Field(ge=1, le=100_000)]
    seeds: Few
    fresh_seeds: Few
    jobs: Few | None


def run_study(
    request: Request, given: Any, effort: Effort, out: Out, progress: bool, ray: str | None
) -> Tuning:
    place, given = destination(out), absolute(given)
    with joined(ray) as cluster, request.designed() as design:
        space, plan = Space(given, design.agent), design.plan
        if not plan.eval_every:
            raise TolmanError("A trial's score is its evaluation. Set eval_every above 0.")
        require_portable(design, None, cluster)
        design.rehearse()
        folder = place(f"tune-{design.stem}")
        most = max(effort.trials, 2 * effort.fresh_seeds)
        with folder.held(), deferred_signals() as signals:
            _claim(folder, design.table({}) | {"space": space.table, "seeds": effort.seeds})
            specs = design.registrations
            with executor_for(most, cluster, effort.jobs) as executor:
                search = _Search(design, specs, space, effort, folder, executor, signals, progress)
                found = search.run(set(request.options))
            if found is not None:
                return found
            stopped = f"Stopped. To go on, repeat the command with: --out {folder.path}"
            print(stopped, file=sys.stderr)
    raise TolmanError(stopped)  # A handler of the user's own has let the signal pass.


def _claim(folder: Folder, table: dict[str, Any]) -> None:
    path = folder.path / STUDY
    if not path.exists():
        if any(x.name != ".lock" for x in folder.path.iterdir()):
            raise TolmanError(f"{folder.path} is not empty, and holds no study. Choose another.")
        config.write_config(path, table)
    stored = config.read_toml(path)
    for name in (x for x in {**table, **stored} if table.get(x) != stored.get(x)):
        raise TolmanError(
            f"{folder.path} holds a study with another {name}. Give what {path} records, or "
            "choose another folder."
        )


@dataclass
class _Search:
    design: Design
    specs: Sequence[EnvSpec]
    """The design's registrations, found beforehand so that no two threads look for them."""
    space: Space
    effort: Effort
    folder: Folder
    executor: Executor
    signals: Sized
    visible: bool
    faults: list[Exception] = field(default_factory=list)

    def run(self, options: set[str]) -> Tuning | None:
        """`None` if a signal has cut it short. `options` are those to keep in the config."""
        from tolman.experiment.tune.study import Study

        warmup = self._evaluations // 3
        study = Study(self.folder, self.space.distributions, self.design.plan.seed, warmup)
        self.executor.each(lambda _: self._trial(study), range(study.ended, self.effort.trials))
        if self.signals:
            return None
        if (best := study.best) is None:
            raise self.faults[0] if self.faults else TolmanError("Every trial failed. Add trials.")
        if self.faults:
            warn(f"{len(self.faults)} of the trials failed, first by: {last_line(self.faults[0])}")
        settings = self.space.settings(best.params)
        winner = replace(self.design, agent=self.space.agent(settings))
        kept = {"algorithm", "agent", "steps", *options} - {"seed"}
        path = self.folder.path / "best.toml"
        config.write_config(path, {k: x for k, x in winner.table({}).items() if k in kept})
        self._say(f"Scoring the best and the start on {self.effort.fresh_seeds} fresh seeds.")
        scores = self._afresh({f"best-{best.number}": winner, "start": self.design})
        if self.signals:
            return None
        if fmean(scores[0]) <= fmean(scores[1]):
            warn("On fresh seeds, the best trial did not beat the start. Keep the start.")
        return Tuning(winner.agent, settings, path, *scores)

    def _trial(self, study: "Study") -> None:
        if self.signals:
            return
        trial, folder = study.ask()
        settings = self.space.settings(trial.params)
        try:
            score = self._score(
                trial, replace(self.design, agent=self.space.agent(settings)), folder
            )
        except Exception as fault:
            if self.signals:  # A second Ctrl-C ends the processes, and the trial is not at fault.
                return
            self.faults.append(fault)
            study.tell(trial, failed=True)
            outcome = f"failed ({last_line(fault)})"
        else:
            if self.signals:
                return
            study.tell(trial, score)
            outcome = "pruned" if score is None else f"{score:.5g}"
        for seed in folder.seeds():  # They would fill a disk, and no trial is taken further.
            seed.drop_checkpoints()
        shown = ", ".join(
            f"{k} {x:.3g}" if isinstance(x, float) else f"{k} {x}" for k, x in settings.items()
        )
        self._say(f"{study.ended}/{self.effort.trials}  {folder.path.name}: {outcome}  [{shown}]")

    def _score(self, trial: Any, design: Design, folder: Folder) -> float | None:
        """The mean of its seeds' last evaluations; `None` if it fell behind the median trial."""
        plan, scores, told, is_pruned = design.plan, list[float](), set[int](), False

        def watch(report: Report) -> bool:
            nonlocal is_pruned
            if report.evaluated and (value := report.row.get(self._key)) is not None:
                number = min(report.row["steps"], plan.steps) // (plan.eval_every or 1)
                if (step := len(scores) * (self._evaluations + 1) + number) not in told:
                    told.add(step)
                    trial.report(fmean([*scores, value]), step)
                    is_pruned = is_pruned or trial.should_prune()
            return not (is_pruned or self.signals)

        for run in create_seed_runs(
            design, folder, range(plan.seed, plan.seed + self.effort.seeds)
        ):
            self._train(run, watch)
            if is_pruned or self.signals:
                return None
            scores.append(self._last_score(run))
        return fmean(scores)

    def _afresh(self, designs: dict[str, Design]) -> list[list[float]]:
        first = self.design.plan.seed + self.effort.seeds
        seeds = range(first, first + self.effort.fresh_seeds)
        groups = [
            create_seed_runs(x, Folder(self.folder.path / k), seeds) for k, x in designs.items()
        ]
        scores = iter(self.executor.each(self._fresh_score, [run for x in groups for run in x]))
        return [[next(scores) for _ in group] for group in groups]

    def _fresh_score(self, run: Run) -> float:
        try:
            self._train(run, lambda _: not self.signals)
            return self._last_score(run)
        except Exception as fault:
            if not self.signals:
                warn(f"{run.path} has failed, and scores NaN: {last_line(fault)}")
            return math.nan

    def _train(self, run: Run, watch: Watch) -> None:
        if not (self.signals or run._has_stopped()):
            self.executor.train(Job.of(run, self.specs), watch)

    def _last_score(self, run: Run) -> float:
        if (score := run.metrics[-1].get(self._key)) is None:
            raise TolmanError(f"Evaluation did not give {self._key}. Choose another best_by.")
        return score

    @property
    def _key(self) -> str:
        return f"eval_{self.design.plan.best_by}"

    @property
    def _evaluations(self) -> int:
        return self.design.plan.steps // (self.design.plan.eval_every or 1)

    def _say(self, message: str) -> None:
        if self.visible:
            print(message, file=sys.stderr, flush=True)
