"""`tolman identify`, and what `tolman check` does with a log."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tolman.cli import flags
from tolman.cli.console import only_results_on_stdout, show, show_json
from tolman.cli.values import repeated_option

if TYPE_CHECKING:
    from tolman.data.episodes import Episodes

Plot = Annotated[
    Path | None,
    typer.Option(metavar="FILE.png", help="Draw what the log shows, as .png, .svg or .pdf."),
]
Replayed = Annotated[
    flags.Texts,
    repeated_option(
        "--replayed", "A column that actions do not move. By default, they are found.", "COL"
    ),
]
SetPoints = Annotated[
    flags.Texts,
    repeated_option("--set-point", "A column that only the controller saw.", "COL"),
]


@flags.with_options("data_args", data="The log: a table, or a Minari dataset.")
def identify(
    out: Annotated[Path, typer.Option(metavar="FILE.npz", help="The file to write the model to.")],
    plot: Plot = None,
    replayed: Replayed = None,
    set_points: SetPoints = None,
    episode_steps: Annotated[
        int | None, typer.Option(metavar="N", help="The steps in each of the model's episodes.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="The seed of the ensemble.")] = 0,
    **given: Any,
) -> None:
    """Fit a simulator to a log, and say how far to trust it."""
    from tolman.data.models import identification
    from tolman.data.models.model import MODEL
    from tolman.runtime.io.kinds import require_replaceable

    require_replaceable(out, MODEL)
    options = flags.read_options(given)
    with only_results_on_stdout():
        model = identification.identify(
            _read(options, plot),
            replayed=replayed or None,
            set_points=set_points or (),
            episode_steps=episode_steps,
            seed=seed,
        )
    model.save(out)
    if plot:
        model.plot(plot)
    show(str(model))
    words = ["tolman", "train", "auto", "tolman:load_model", "--env-arg", f"path={out}"]
    if ":" in str(reward := options.get("data_args", {}).get("reward")) and model.has_function:
        words += ["--env-arg", f"reward={reward}"]
    show(f"To train in it, run: {shlex.join(words)}")


def check_data(
    options: dict[str, Any],
    plot: Path | None,
    replayed: list[str] | None,
    set_points: list[str] | None,
    as_json: bool,
) -> None:
    from tolman.data.models.identification import study

    with only_results_on_stdout():
        found = study(_read(options, plot), replayed or None, set_points or ())
    if plot:
        found.draw(plot)
    if as_json:
        show_json(found.findings.figures())
    else:
        show("\n".join(found.findings.sentences()))


def _read(options: dict[str, Any], plot: Path | None) -> "Episodes":
    from tolman.charts.files import require_picture
    from tolman.data.reading import read_any

    if "data" not in options:
        raise typer.BadParameter("Give the log, with --data.")
    if plot:
        require_picture(plot)
    return read_any(options["data"], options.get("data_args", {}))
