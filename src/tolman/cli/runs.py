"""`tolman train` and `tolman resume`."""

import time
from typing import TYPE_CHECKING, Annotated, Any

import typer

import tolman
from tolman.cli import flags
from tolman.cli.console import JsonFlag, only_results_on_stdout, show, show_json
from tolman.cli.flags import Text
from tolman.cli.values import number_option
from tolman.core.metrics import (
    AGAINST,
    EVALUATION,
    LOGGED_RETURN,
    is_about_rival,
    is_for_one_team,
    read_limits_in,
)
from tolman.core.tracking import meanings

if TYPE_CHECKING:
    from tolman.training.stored import StoredRun


@flags.with_options(*flags.ALL_OPTIONS)
def train(
    algorithm: flags.Algorithm,
    env: flags.TrainingEnv = None,
    seeds: Annotated[
        int | None,
        number_option("Train this many seeds, into the folders seed-0, seed-1 and so on.", "K"),
    ] = None,
    out: flags.Out = None,
    config: flags.Config = None,
    set_: flags.Sets = None,
    ray: flags.Ray = None,
    as_json: JsonFlag = False,
    **given: Any,
) -> None:
    """Train an agent on an environment, on recorded data or on both, into a new run folder."""
    began = time.perf_counter()
    settings, options = flags.read_run(algorithm, env, config, set_, given)
    with only_results_on_stdout():
        from tolman.auto.requests import start
        from tolman.training.request import Request

        request = Request(algorithm, settings, options, seeds)
        runs = start(request, out=out, callback=None, progress=True, ray=ray, began=began)
    _report(runs[0] if seeds is None else runs, as_json)


@flags.with_options(
    "against",
    "scenarios",
    steps="A new total number of steps to train to.",
    time="A new total time to train for, such as 10m.",
    env_args="An argument of the environment, such as a password, which no folder holds.",
    eval_env="The validation environment, if its code has moved.",
    eval_env_args="An argument of the validation environment.",
    wrappers="A wrapper to use instead of the run's wrappers.",
    players="In a game, who controls this player.",
    start_from="The run's rule or policy, if it was stopped before it had started from that.",
    data="The run's data, if it was stopped before it had read that.",
    data_args="An argument for reading that data.",
    eval_every="A new number of steps between evaluations.",
    drop_failed_episodes="From now on, drop an episode in which the environment fails.",
)
def resume(
    run: flags.RunFolder,
    env: Annotated[
        Text,
        typer.Option("--env", metavar="ENV", help="The environment, if its code has moved."),
    ] = None,
    no_callback: Annotated[
        bool, typer.Option("--no-callback", help="Go on without the callback that the run had.")
    ] = False,
    ray: flags.Ray = None,
    as_json: JsonFlag = False,
    **given: Any,
) -> None:
    """Resume a run, or a folder of seeds, from the last checkpoint."""
    with only_results_on_stdout():
        options = flags.read_options(given)
        resumed = tolman.resume(
            run, env=env, callback=False if no_callback else None, ray=ray, **options
        )
    _report([x.stored for x in resumed] if isinstance(resumed, list) else resumed.stored, as_json)


def _report(trained: "StoredRun | list[StoredRun]", as_json: bool) -> None:
    if not as_json:
        for run in trained if isinstance(trained, list) else [trained]:
            show(_summary(run))
            if isinstance(trained, list) and (end := run.folder.load_conclusion()) and end.verdict:
                show(end.sentence)
    elif isinstance(trained, list):
        each = [_totals(run) for run in trained]
        most = {name: max(x[name] for x in each) for name in ("steps", "seconds")}
        show_json({"run": str(trained[0].folder.path.parent), **most, "runs": each})
    else:
        show_json(_totals(trained))


def _totals(run: "StoredRun") -> dict[str, Any]:
    row = _last_row(run)
    judged, means = {k: x for k, x in row.items() if is_about_rival(k)}, EVALUATION.read(row)
    if LOGGED_RETURN in means or read_limits_in(row):
        judged |= EVALUATION.write(means)
    if (conclusion := run.folder.load_conclusion()) and conclusion.verdict:
        judged["verdict"] = conclusion.verdict
    return {"run": str(run.folder.path), "steps": row["steps"], "seconds": row["seconds"], **judged}


def _summary(run: "StoredRun") -> str:
    row, known = _last_row(run), meanings(run.options().track)
    means, spent = EVALUATION.read(row), tolman.Run(run).evaluation_steps
    figures = [_figure(row, name, known) for name in means if not is_for_one_team(name)]
    kind = "estimate" if LOGGED_RETURN in means else "evaluation"
    last = f" Last {kind}: {', '.join(figures)}." if figures else ""
    more = f", and {spent:,} for evaluation," if spent else ""
    return f"{run.folder.path}: {row['steps']:,} steps{more} in {row['seconds']:.1f} s.{last}"


def _figure(row: dict[str, Any], name: str, known: dict[str, str]) -> str:
    ours, theirs = row[EVALUATION.name(name)], row.get(AGAINST.name(name))
    against = "" if theirs is None else f" against {theirs:.5g}"
    if (limit := read_limits_in(row).get(name)) is not None:
        side = "OUTSIDE" if limit.excess(ours) else "within"
        return f"{name} {ours:.5g}{against} ({side} its limit, {limit})"
    meaning = f" ({known[name]})" if name in known else ""
    return f"{name} {ours:.5g}{against}{meaning}"


def _last_row(run: "StoredRun") -> dict[str, Any]:
    return {"steps": 0, "seconds": 0.0} | run.folder.metrics.last_row()
