"""`tolman plot`, `tolman compare` and `tolman tune`."""

import shlex
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any, Literal

import typer

from tolman.cli import flags
from tolman.cli.console import JsonFlag, only_results_on_stdout, say, show, show_json, show_table
from tolman.cli.flags import Text
from tolman.cli.values import number_option, repeated_option
from tolman.judging.options import EPISODES
from tolman.runtime.errors import TolmanError

Runs = Annotated[
    list[Path],
    typer.Argument(
        metavar="RUN...", help="Run folders, or folders that hold several seeds or runs."
    ),
]
Html = Annotated[
    Path | None,
    typer.Option(metavar="FILE.html", help="Write a report as one self-contained HTML file."),
]
_ARGUMENTS = "An argument for the environment that --against plays, such as its password."


@flags.with_options("against", env_args=_ARGUMENTS)
def plot(
    runs: Runs,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.png",
            help="The image to write, as .png, .svg or .pdf. By default, plot.png.",
        ),
    ] = None,
    x: Annotated[
        Literal["steps", "seconds"], typer.Option("--x", help="What the horizontal axis shows.")
    ] = "steps",
    metric: Annotated[
        flags.Texts,
        repeated_option("--metric", "Draw only this metric. By default, all are drawn.", "NAME"),
    ] = None,
    html: Html = None,
    **given: Any,
) -> None:
    """Plot returns, tracked values and training diagnostics, with bands over seeds."""
    from tolman.experiment.compare.groups import find_groups
    from tolman.experiment.compare.plots import write_page, write_plot
    from tolman.experiment.compare.rivals import with_rival

    groups = find_groups(runs, flags.read_options(given).get("env_args"))
    if (against := flags.read_options(given).get("against")) is not None:
        if isinstance(against, dict):
            raise TolmanError("plot draws one rival. Give --against once, without a name.")
        with only_results_on_stdout():
            groups = [with_rival(group, against) for group in groups]
    if html is not None:
        write_page(groups, None, metric or (), html)
        show(f"Wrote {html}.")
    if out is not None or html is None:
        write_plot(groups, metric or (), x, out := out or Path("plot.png"))
        show(f"Wrote {out}.")


@flags.with_options(
    "against",
    "scenarios",
    env_args=_ARGUMENTS,
    steps="Score each run at this step, not by its chosen policy.",
)
def compare(
    runs: Runs,
    metric: Annotated[
        Text,
        typer.Option(
            metavar="NAME",
            help="The metric to compare; by default eval_return. With a minus sign in "
            "front, lower is better.",
        ),
    ] = None,
    episodes: Annotated[
        int, number_option("How many episodes --against plays; by default 100 or more.")
    ] = EPISODES,
    best: flags.Best = None,
    html: Html = None,
    as_json: JsonFlag = False,
    **given: Any,
) -> None:
    """Say which group of runs is better, and how sure that is."""
    from tolman.experiment.compare.comparison import compare_groups
    from tolman.experiment.compare.groups import find_groups
    from tolman.experiment.compare.rivals import Rival
    from tolman.experiment.compare.tables import heading, tables, verdicts

    options = flags.read_options(given)
    groups = find_groups(runs, options.get("env_args"))
    rival = Rival.of(options.get("against"), options.get("scenarios"), episodes)
    with only_results_on_stdout():
        comparison = compare_groups(groups, metric, given["steps"], rival, flags.WHICH[best])
    if html is not None:
        from tolman.experiment.compare.plots import write_page

        write_page(groups, comparison, (), html)
        say(f"Wrote {html}.")
    if as_json:
        show_json(asdict(comparison))
    else:
        show(heading(comparison))
        for columns, *lines in tables(comparison):
            show("")
            show_table(columns, lines)
        for text in verdicts(comparison):
            show("")
            show(text)
    for text in comparison.warnings:
        say(f"Warning: {text}")


@flags.with_options(*flags.ALL_OPTIONS)
def tune(
    algorithm: flags.Algorithm,
    env: flags.TrainingEnv = None,
    trials: Annotated[int, number_option("How many sets of settings to try in total.")] = 30,
    seeds: Annotated[int, number_option("How many seeds to train in each trial.", "K")] = 2,
    fresh_seeds: Annotated[
        int, number_option("How many new seeds to train the best trial on, to score it again.", "K")
    ] = 3,
    space: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.toml",
            help="The search space: which settings to vary. By default, the agent's own.",
        ),
    ] = None,
    jobs: Annotated[
        int | None, number_option("How many trials run at once; by default one for each core.")
    ] = None,
    ray: flags.Ray = None,
    out: flags.Out = None,
    config: flags.Config = None,
    set_: flags.Sets = None,
    as_json: JsonFlag = False,
    **given: Any,
) -> None:
    """Search for better settings. To resume a study, repeat the command with the same --out."""
    settings, options = flags.read_run(algorithm, env, config, set_, given)
    from tolman.auto.choice import chooser
    from tolman.experiment.tune.search import run_study
    from tolman.experiment.tune.tuning import SearchBudget

    budget = SearchBudget(trials=trials, seeds=seeds, fresh_seeds=fresh_seeds, jobs=jobs)
    with only_results_on_stdout():
        found = run_study(
            chooser(algorithm, settings), options, space, budget, out=out, progress=True, ray=ray
        )
    if as_json:
        scores = {"scores": found.scores, "start_scores": found.start_scores}
        show_json({"config": str(found.config), "settings": found.settings, **scores})
        return
    show_table(["setting", "best"], ([name, str(x)] for name, x in found.settings.items()))
    for name, values in {"The best": found.scores, "The start": found.start_scores}.items():
        each = ", ".join(f"{x:.5g}" for x in values)
        show(f"{name} scores {fmean(values):.5g} on fresh seeds ({each}).")
    from tolman.training.settings.presets import agent_name

    name = agent_name(found.agent)  # If auto chose it, the file holds the whole choice.
    command = ["tolman", "train", name, *filter(None, [env]), "--config", str(found.config)]
    show(f"Use it with: {shlex.join(command)}")
