"""Searching for better settings, and then checking the winner on seeds that did not choose it."""

import math
from collections.abc import Collection, Mapping, Sequence, Sized
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.envs.registration import EnvSpec

from tolman.core.metrics import EVALUATION
from tolman.core.settings import changed
from tolman.experiment.executors.executor import Executor, open_executor, runs_at_once
from tolman.experiment.executors.jobs import Job, Monitor, Report
from tolman.experiment.seeds import create_seed_runs, require_portable
from tolman.experiment.tune.search_space import SearchSpace
from tolman.experiment.tune.tuning import SearchBudget, Tuning
from tolman.judging.difference import Difference
from tolman.judging.naming import absolute
from tolman.remote.cluster import connect
from tolman.runtime.errors import TolmanError, warn
from tolman.runtime.io.files import PathLike
from tolman.runtime.redaction import hiding_secrets
from tolman.training.interrupts import deferred_signals, last_line
from tolman.training.launch import dry_run
from tolman.training.settings import config
from tolman.training.settings.options import RunOptions
from tolman.training.spec import Chooser, RunSpec, new_spec
from tolman.training.storage.folder import STUDY, Folder, folder_chooser
from tolman.training.stored import StoredRun
from tolman.training.terminal import say

if TYPE_CHECKING:
    from optuna import Trial

    from tolman.experiment.tune.study import Study

_SLACK = 0.05
"""A trial may end outside its limits by this share. Further out, it has failed."""


@hiding_secrets()
def run_study(
    choose: Chooser,
    options: RunOptions,
    space: Mapping[str, Any] | PathLike | None,
    budget: SearchBudget,
    *,
    out: PathLike | None,
    progress: bool,
    ray: str | None,
) -> Tuning:
    """Start a study, or go on with the one in `out`."""
    choose_folder, space = folder_chooser(out), absolute(space)
    if options.data is not None and not options.has_environment:
        raise TolmanError(
            "tune cannot score trials on data alone: it would find the policy whose return is "
            "most overestimated. Give a simulator to score the trials on, as eval_env."
        )
    if options.time is not None:
        raise TolmanError("Trials are compared at equal steps, so tune takes no time. Give steps.")
    if options.eval_budget is not None:
        raise TolmanError(
            "Trials are compared at every evaluation, so tune takes no eval_budget. Set eval_every "
            "and eval_episodes."
        )
    with connect(ray) as cluster, new_spec(choose, options, is_budgeted=False) as spec:
        if progress and spec.auto:
            say("\n".join(spec.auto.reasons))
        spec = replace(spec, auto=None)  # The trials start from its settings, as from a preset's.
        space = SearchSpace(space, spec.agent).table
        if not spec.options.is_evaluated:
            raise TolmanError("A trial's score is its evaluation. Set eval_every above 0.")
        require_portable(spec, None, cluster)
        most = max(budget.trials, 2 * budget.fresh_seeds)
        dry_run(spec, runs_at_once(most, cluster, budget.jobs))
        folder = choose_folder(f"tune-{spec.folder_name}")
        with folder.locked(), deferred_signals() as signals:
            spec = _open_study(folder, spec, {"space": space, "seeds": budget.seeds})
            with open_executor(most, cluster, budget.jobs) as executor:
                found = _Search(
                    spec,
                    spec.registrations,
                    SearchSpace(space, spec.agent),
                    budget,
                    folder,
                    executor,
                    signals,
                    progress,
                ).run(options.model_fields_set)
            if found is not None:
                return found
            stopped = f"Stopped. To resume, repeat the command with: --out {folder.path}"
            say(stopped)
    raise TolmanError(stopped)  # A handler of the user's own has let the signal pass.


def _open_study(folder: Folder, spec: RunSpec, search: dict[str, Any]) -> RunSpec:
    """Record a new study, or check that the folder holds this one. Give the spec to go on with."""
    path, table = folder.path / STUDY, spec.to_config({}) | search
    if not path.exists():
        if any(x.name != ".lock" for x in folder.path.iterdir()):
            raise TolmanError(f"{folder.path} is not empty, and holds no study. Choose another.")
        config.write_config(path, table)
    stored = config.read_toml(path)
    if names := [x for x in config.differences(stored, table) if x != "workers"]:  # Only speed.
        raise TolmanError(
            f"{folder.path} holds a study with another {names[0]}. Give the value that {path} "
            "records, or choose another folder."
        )
    return _with_settings_of(stored, spec)


def _with_settings_of(stored: dict[str, Any], spec: RunSpec) -> RunSpec:
    """A setting that is newer than the study keeps the value that its earlier trials had."""
    ours = spec.to_config({})["agent"]
    newer = [name for name in ours if stored["agent"].get(name) != ours[name]]
    if not newer:
        return spec
    same = {name: getattr(spec.agent, name) for name in ours if name not in newer}
    try:
        then = config.stored_agent(stored, same)
    except TolmanError:  # Its class cannot be imported, so nothing more is known about it.
        return spec
    values = {x: getattr(then, x) for x in newer if getattr(then, x) != getattr(spec.agent, x)}
    if values:
        kept = ", ".join(f"{name} = {config.plain_setting(x)}" for name, x in values.items())
        warn(f"This study is older than some of the agent's settings. It continues with {kept}.")
    return replace(spec, agent=changed(spec.agent, **values))


@dataclass
class _Search:
    """Runs a study's trials on an executor."""

    spec: RunSpec
    registrations: Sequence[EnvSpec]
    """Those of the spec, found beforehand so that no two threads look for them."""
    space: SearchSpace
    budget: SearchBudget
    folder: Folder
    executor: Executor
    signals: Sized
    progress: bool
    errors: list[Exception] = field(default_factory=list)

    def run(self, given: Collection[str]) -> Tuning | None:
        """`None` if a signal has stopped it. `given` names the options to keep in `best.toml`."""
        from tolman.experiment.tune.study import Study

        warmup = self._evaluations // 3
        seed, score = self.spec.options.seed, self.spec.options.score
        study = Study(self.folder, self.space.distributions, seed, warmup, score.sign)
        self._say(f"The best trial is the one {score.description}.")
        self.executor.map(lambda _: self._run_trial(study), range(study.ended, self.budget.trials))
        if self.signals:
            return None
        if (best := study.best) is None:
            raise self.errors[0] if self.errors else TolmanError("Every trial failed. Add trials.")
        if self.errors:
            warn(
                f"{len(self.errors)} of the trials failed. The first error was: "
                f"{last_line(self.errors[0])}"
            )
        settings = self.space.settings(best.params)
        trial = replace(self.spec, agent=self.space.agent(settings))
        self._say(
            f"Scoring the best trial and the starting settings on {self.budget.fresh_seeds} fresh "
            "seeds."
        )
        scores = self._fresh_scores({f"best-{best.number}": trial, "start": self.spec})
        if self.signals:
            return None
        # A run that has failed has no score, so the settings that fail less often win first.
        failures, gain = (
            np.isnan(scores).sum(axis=1),
            score.sign * Difference.of(scores[0], scores[1]).mean,
        )
        winner = trial
        if not (failures[0] < failures[1] or (failures[0] == failures[1] and gain > 0)):
            self._say("On fresh seeds, the starting settings did at least as well, and are kept.")
            winner, settings = self.spec, {}
        kept = {"algorithm", "agent", "steps", *given} - {"seed"}
        path = self.folder.path / "best.toml"
        config.write_config(path, {k: x for k, x in winner.to_config({}).items() if k in kept})
        return Tuning(winner.agent, settings, path, *scores)

    def _run_trial(self, study: "Study") -> None:
        if self.signals:
            return
        trial, folder = study.ask()
        settings = self.space.settings(trial.params)
        try:
            spec = replace(self.spec, agent=self.space.agent(settings))
            score = self._trial_score(trial, spec, folder)
        except Exception as error:
            if self.signals:  # A third Ctrl-C ends the processes, and the trial is not at fault.
                return
            self.errors.append(error)
            study.tell(trial, failed=True)
            outcome = f"failed ({last_line(error)})"
        else:
            if self.signals:
                return
            study.tell(trial, score)
            outcome = "pruned" if score is None else f"{score:.5g}"
        for seed in folder.seeds():  # They would fill a disk, and no trial is taken further.
            seed.delete_checkpoints()
        shown = ", ".join(
            f"{k} {x:.3g}" if isinstance(x, float) else f"{k} {x}" for k, x in settings.items()
        )
        self._say(f"{study.ended}/{self.budget.trials}  {folder.path.name}: {outcome}  [{shown}]")

    def _trial_score(self, trial: "Trial", spec: RunSpec, folder: Folder) -> float | None:
        """The mean of its seeds' last evaluations, or `None` if it fell behind the median trial."""
        options, scores, reported, is_pruned = spec.options, list[float](), set[int](), False

        def monitor(report: Report) -> bool:
            nonlocal is_pruned
            if report.evaluated and (value := report.row.get(self._metric)) is not None:
                number = min(report.row["steps"], options.steps) // (options.eval_every or 1)
                if (step := len(scores) * (self._evaluations + 1) + number) not in reported:
                    reported.add(step)
                    trial.report(fmean([*scores, value]), step)
                    # An early lead may come from breaking limits, so it prunes nothing.
                    is_pruned = is_pruned or (not options.limits and trial.should_prune())
            return not (is_pruned or self.signals)

        seeds = range(options.seed, options.seed + self.budget.seeds)
        for run in create_seed_runs(spec, folder, seeds):
            self._train(run, monitor)
            if is_pruned or self.signals:
                return None
            scores.append(self._last_score(run))
        return fmean(scores)

    def _fresh_scores(self, specs: dict[str, RunSpec]) -> list[list[float]]:
        """Each spec's scores on seeds that no trial has used. The keys name their folders."""
        first = self.spec.options.seed + self.budget.seeds
        seeds = range(first, first + self.budget.fresh_seeds)
        groups = [
            create_seed_runs(x, Folder(self.folder.path / k), seeds) for k, x in specs.items()
        ]
        scores = iter(self.executor.map(self._fresh_score, [run for x in groups for run in x]))
        return [[next(scores) for _ in group] for group in groups]

    def _fresh_score(self, run: StoredRun) -> float:
        try:
            self._train(run, lambda _: not self.signals)
            return self._last_score(run)
        except Exception as error:
            if not self.signals:
                warn(f"{run.folder.path} has failed, and scores NaN: {last_line(error)}")
            return math.nan

    def _train(self, run: StoredRun, monitor: Monitor) -> None:
        # A trial whose score never reached the journal has finished runs with no checkpoints.
        is_done = run.steps >= self.spec.options.steps and not run.folder.saved_steps
        if not (self.signals or is_done or run.has_stopped):
            self.executor.train(replace(Job.of(run, self.registrations), concludes=False), monitor)

    def _last_score(self, run: StoredRun) -> float:
        if (score := (row := run.folder.metrics.last_row()).get(self._metric)) is None:
            raise TolmanError(f"Evaluation did not give {self._metric}. Choose another best_by.")
        if self.spec.options.score.excess(EVALUATION.read(row)) > _SLACK:
            raise TolmanError(
                f"The last policy of {run.folder.path} breaks a limit. Loosen the limits."
            )
        return score

    @property
    def _metric(self) -> str:
        return EVALUATION.name(self.spec.options.score.key)

    @property
    def _evaluations(self) -> int:
        return self.spec.options.steps // (self.spec.options.eval_every or 1)

    def _say(self, message: str) -> None:
        if self.progress:
            say(message)
