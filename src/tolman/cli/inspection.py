"""`tolman list` and `tolman check`."""

import shlex
from typing import Annotated, Any

import typer

from tolman.cli import flags, models
from tolman.cli.console import JsonFlag, only_results_on_stdout, show, show_json, show_table
from tolman.runtime.errors import TolmanError
from tolman.training.settings.options import flag_of


def list_(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[ALGO]",
            help="The algorithm whose settings to list, or `options` to list the options of a run.",
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the algorithms and their presets, or one algorithm's settings."""
    from tolman.training.settings import catalogue

    tables = catalogue.overview() if name is None else {"settings": catalogue.settings_of(name)}
    if as_json:
        show_json(tables)
        return
    for number, rows in enumerate(tables.values()):
        if number:
            show("")
        show_table(list(rows[0]), ([str(cell) for cell in row.values()] for row in rows))


@flags.with_options(
    "env_args",
    "wrappers",
    "ignore_keys",
    "data_args",
    data="A log to check in place of an environment.",
)
def check(
    env: flags.TrainingEnv = None,
    as_json: JsonFlag = False,
    plot: models.Plot = None,
    replayed: models.Replayed = None,
    set_points: models.SetPoints = None,
    **given: Any,
) -> None:
    """Report an environment's problems for training, or what a log can support."""
    options = flags.read_options(given)
    is_about_log = plot or replayed or set_points or options.keys() & {"data", "data_args"}
    if env is None and "data" in options and options.keys() <= {"data", "data_args"}:
        models.check_data(options, plot, replayed, set_points, as_json)
    elif env is None or is_about_log:
        raise TolmanError("Give either an environment with its flags, or --data with its flags.")
    else:
        _check_environment(env, as_json, given)


def _check_environment(env: str, as_json: bool, given: dict[str, Any]) -> None:
    from tolman.training.checking import check_up

    with only_results_on_stdout():
        report = check_up(env, **flags.read_options(given))
    if as_json:
        show_json(report)
        return
    warnings, notes = report.pop("warnings"), report.pop("notes")
    for name, value in report.items():
        for number, line in enumerate(_lines(value)):
            show(f"{'' if number else name.replace('_', ' '):<18}{line}")
    show("")
    for text in notes:
        show(f"Note: {text}")
    show("\n".join(f"Warning: {text}" for text in warnings) or "No warnings.")
    words = [x for k, typed in given.items() for y in typed or () for x in (flag_of(k), y)]
    command = ["tolman", "train", "auto", env, *words, "--steps", "50000"]
    show(f"To train on it, run: {shlex.join(command)}")


def _lines(value: Any) -> list[str]:
    if isinstance(value, dict):
        return [f"{path} {text}".strip() for path, text in value.items()]
    if isinstance(value, list):
        return [", ".join(value)]
    if isinstance(value, bool):
        return ["yes" if value else "no"]
    return [f"{value:,}" if isinstance(value, (int, float)) else str(value)]
