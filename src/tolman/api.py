"""The functions that `tolman` offers."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import Any

from tolman.core.protocols import Agent, Learner
from tolman.envs.pools.pool import WORKER_TIMEOUT
from tolman.envs.source import EnvSource
from tolman.experiment.compare.comparison import Comparison, compare_runs
from tolman.experiment.tune.verdict import Tuning
from tolman.runtime.policy import Actor, Policy
from tolman.training.callback import Callback
from tolman.training.evaluation.episodes import Reduction
from tolman.training.evaluation.play import Evaluation, Trial, play
from tolman.training.run import Run
from tolman.training.setup.presets import build_preset
from tolman.training.storage.folder import Folder


def train(
    agent: str | Agent | Learner,
    env: Any,
    *,
    steps: float | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[Any] = (),
    workers: int = 0,
    worker_timeout: float = WORKER_TIMEOUT,
    worker_restarts: int = 0,
    devices: int = 1,
    start_from: str | os.PathLike[str] | None = None,
    eval_env: Any = None,
    eval_env_args: Mapping[str, Any] | None = None,
    eval_every: int | None = None,
    eval_episodes: int = 10,
    eval_max_steps: int | None = None,
    track: Mapping[str, Reduction] | None = None,
    best_by: str = "return",
    target_return: float | None = None,
    log_every: int | None = None,
    tensorboard: bool = False,
    checkpoint_every: float = 60.0,
    callback: Callback | None = None,
    progress: bool = True,
    ray: str | None = None,
) -> Run:
    """Train `agent` on `env`, into the folder `out` or a new numbered one under `runs`.

    A name such as `"ppo"` means `preset(name, env)`; an object is used as it is. `steps` defaults
    to the preset's, or 100,000. `callback` is given a `Progress` after every iteration, and
    `progress=False` prints nothing. `ray` is the address of a cluster to step the environments on.
    `tolman list options` describes the other options.
    """
    options = dict(locals())
    for name in ("agent", "env", "out", "callback", "progress", "ray"):
        del options[name]
    from tolman.training.launch import start

    return start(_request(agent, env, options), out, callback, progress, ray)


def train_seeds(
    agent: str | Agent | Learner,
    env: Any,
    *,
    seeds: int = 5,
    out: str | os.PathLike[str] | None = None,
    callback: Callback | None = None,
    progress: bool = True,
    ray: str | None = None,
    **options: Any,
) -> list[Run]:
    """Train `seeds` runs that differ only in their seed, into `out/seed-0` and so on.

    `options` are those of `train`, whose `seed` is here the first. A compiled environment's runs
    are one program. Others run in processes, or as tasks on the cluster at `ray`, each with its own
    copy of `callback`. If any fails, its error is raised once the rest have finished.
    """
    from tolman.experiment.seeds import start_seeds

    return start_seeds(_request(agent, env, options), seeds, out, callback, progress, ray)


def tune(
    agent: str | Agent | Learner,
    env: Any,
    *,
    space: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    trials: int = 30,
    seeds: int = 2,
    fresh_seeds: int = 3,
    jobs: int | None = None,
    out: str | os.PathLike[str] | None = None,
    progress: bool = True,
    ray: str | None = None,
    **options: Any,
) -> Tuning:
    """Search for better settings than `agent` has, with `trials` of `seeds` runs each.

    `space` is a table, or a TOML file, of the settings to vary; by default the agent's own.
    `options` are those of `train`. The same call goes on with a study that `out` already holds.
    """
    from tolman.experiment.tune.tuning import Effort, run_study

    effort = Effort(trials=trials, seeds=seeds, fresh_seeds=fresh_seeds, jobs=jobs)
    return run_study(_request(agent, env, options), space, effort, out, progress, ray)


def compare(
    *runs: str | os.PathLike[str] | Sequence[Run], metric: str | None = None,
    steps: float | None = None,
) -> Comparison:  # fmt: skip
    """Statistics over seeds, for folders of runs or for lists that `train_seeds` returned.

    A run's score is its latest `metric`, or that nearest to `steps`; by default `eval_return`.
    """
    paths: list[Any] = [
        x for run in runs for x in (run if isinstance(run, (list, tuple)) else [run])
    ]
    return compare_runs(paths, metric, steps)


def resume(
    run: str | os.PathLike[str],
    *,
    steps: float | None = None,
    env: Any = None,
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[Any] | None = None,
    eval_env: Any = None,
    eval_env_args: Mapping[str, Any] | None = None,
    agent: Agent | Learner | None = None,
    callback: Callback | None = None,
    progress: bool = True,
    ray: str | None = None,
) -> Run | Any:
    """Go on from a run's last checkpoint, to its total of steps or to the new total `steps`.

    The other arguments give again the Python objects that a folder cannot hold. A folder of several
    seeds has each of them finished, and gives a list of runs.
    """
    given = {name: value for name, value in locals().items() if value is not None}
    for name in ("run", "steps", "callback", "progress", "ray"):
        given.pop(name, None)
    if Folder(run).seeds():
        from tolman.experiment.seeds import resume_seeds

        return resume_seeds(Folder(run), given, steps, callback, progress, ray)
    from tolman.training.launch import resume_run

    opened = Run(run.path, run._given | given) if isinstance(run, Run) else Run(run, given)
    return resume_run(opened, steps, callback, progress, ray)


def open_run(path: str | os.PathLike[str], *, agent: Agent | Learner | None = None) -> Run:
    """The run in a folder. Give `agent` again only if it had a torso that cannot be imported."""
    return Run(path, {} if agent is None else {"agent": agent})


def preset(
    name: str,
    env: Any = None,
    *,
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[Any] = (),
    **settings: Any,
) -> Agent | Learner:
    """The agent `name` with its tuned settings for `env`, or the defaults for its kind of spaces.

    `settings` are laid over those. An environment that cannot be used without the `env_args` or
    `wrappers` that were left out gets the general defaults.
    """
    if env is None:
        return build_preset(name, None, settings)
    with closing(EnvSource(env, env_args, wrappers)) as source:
        try:
            _ = source.spaces
        except Exception:  # `train` will report whatever its own arguments do not cure.
            return build_preset(name, None, settings)
        return build_preset(name, source, settings)


def evaluate(
    actor: Actor | Policy | Callable[..., Any],
    env: Any,
    *,
    episodes: int = 100,
    seed: int = 0,
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[Any] = (),
    track: Mapping[str, Reduction] | None = None,
    max_steps: int | None = None,
    render: bool = False,
    paths: str | os.PathLike[str] | None = None,
    video: str | os.PathLike[str] | None = None,
) -> Evaluation:
    """Play `episodes` with an actor's best actions, or with a rule: `rule(obs)`, `rule(obs, mask)`.

    The same `seed` gives every player the same episodes, and the same as `Run.evaluate` does.
    On a maze, `paths` names a PNG file to draw the first episodes in. `video` names an MP4 or GIF
    file for all of them.
    """
    files = {"paths": paths, "video": video}
    trial = Trial(episodes=episodes, seed=seed, track=track or {}, max_steps=max_steps, **files)
    player = actor.policy if isinstance(actor, Actor) else actor
    return play(player, EnvSource(env, env_args, wrappers, trial.render_mode(render)), trial)


def _request(agent: Any, env: Any, options: Mapping[str, Any]) -> Any:
    from tolman.training.setup.design import Request

    return Request(agent, {}, {"env": env, **{k: x for k, x in options.items() if x is not None}})
