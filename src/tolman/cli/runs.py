"""`tolman train` and `tolman resume`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

import tolman
from tolman.cli import flags
from tolman.cli.console import JsonFlag, only_results_on_stdout, show, show_json
from tolman.cli.flags import Text
from tolman.cli.values import number_option, parse_value

if TYPE_CHECKING:
    from tolman.training.run import Run


def train(
    algorithm: flags.Algorithm,
    env: flags.Env,
    steps: flags.Steps = None,
    seed: flags.Seed = None,
    seeds: Annotated[Text, number_option("Train this many, into seed-0 and so on.", "K")] = None,
    out: flags.Out = None,
    config: flags.Config = None,
    set_: flags.Sets = None,
    env_arg: flags.EnvArgs = None,
    wrapper: flags.Wrappers = None,
    workers: Annotated[Text, number_option("Processes that step the environments.")] = None,
    worker_timeout: Annotated[
        Text, number_option("When a worker counts as hung.", "SECONDS")
    ] = None,
    worker_restarts: Annotated[Text, number_option("How often to replace a lost worker.")] = None,
    devices: Annotated[Text, number_option("Devices to share out compiled environments.")] = None,
    ray: flags.Ray = None,
    start_from: Annotated[
        Text, typer.Option(metavar="RUN_OR_POLICY", help="Begin from this trained policy.")
    ] = None,
    eval_env: flags.EvalEnv = None,
    eval_env_arg: flags.EvalEnvArgs = None,
    eval_every: flags.EvalEvery = None,
    eval_episodes: flags.EvalEpisodes = None,
    eval_max_steps: Annotated[Text, number_option("Cut evaluation episodes here.")] = None,
    track: flags.Track = None,
    best_by: flags.BestBy = None,
    target_return: Annotated[Text, number_option("Stop when evaluation reaches this.", "R")] = None,
    log_every: Annotated[Text, number_option("Steps between rows of metrics.")] = None,
    tensorboard: Annotated[
        bool | None, typer.Option("--tensorboard", help="Also write TensorBoard's events.")
    ] = None,
    checkpoint_every: Annotated[Text, number_option("Time between checkpoints.", "SECONDS")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Train an agent on an environment, into a new run folder."""
    request = flags.request_from(dict(locals()))
    with only_results_on_stdout():
        if seeds is None:
            from tolman.training.launch import start

            trained: Any = start(request, out, None, True, ray)
        else:
            from tolman.experiment.seeds import start_seeds

            trained = start_seeds(request, parse_value(seeds), out, None, True, ray)
    _report(trained, as_json)


def resume(
    run: flags.RunFolder,
    steps: Annotated[Text, number_option("A new total of steps.")] = None,
    env: Annotated[
        Text, typer.Option("--env", metavar="ENV", help="Where its code is now.")
    ] = None,
    ray: flags.Ray = None,
    as_json: JsonFlag = False,
) -> None:
    """Go on with a run, or with a folder of seeds, from the last checkpoint."""
    total = None if steps is None else parse_value(steps)
    with only_results_on_stdout():
        resumed = tolman.resume(run, steps=total, env=env, ray=ray)
    _report(resumed, as_json)


def _report(trained: "Run | list[Run]", as_json: bool) -> None:
    if not as_json:
        for run in trained if isinstance(trained, list) else [trained]:
            show(_summary(run))
    elif isinstance(trained, list):
        each = [_totals(run) for run in trained]
        most = {name: max(x[name] for x in each) for name in ("steps", "seconds")}
        show_json({"run": str(trained[0].path.parent), **most, "runs": each})
    else:
        show_json(_totals(trained))


def _totals(run: "Run") -> dict[str, Any]:
    row = _last_row(run)
    return {"run": str(run.path), "steps": row["steps"], "seconds": row["seconds"]}


def _summary(run: "Run") -> str:
    row = _last_row(run)
    means = [f"{k.removeprefix('eval_')} {x:.5g}" for k, x in row.items() if k.startswith("eval_")]
    last = f" Last evaluation: {', '.join(means)}." if means else ""
    return f"{run.path}: {row['steps']:,} steps in {row['seconds']:.1f} s.{last}"


def _last_row(run: "Run") -> dict[str, Any]:
    return (run.metrics or [{"steps": 0, "seconds": 0.0}])[-1]
