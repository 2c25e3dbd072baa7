"""`tolman bandit`: judge a policy from a log, or learn one."""

import math
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from tolman.charts.files import require_picture, save_figure
from tolman.cli.console import JsonFlag, printable, say, show, show_json, show_table
from tolman.runtime.errors import TolmanError

if TYPE_CHECKING:
    from tolman.bandit import Evaluation

app = typer.Typer(help="Judge and learn one-step policies from logs.", no_args_is_help=True)

NAMES = {"ips": "IPS", "snips": "Self-normalised IPS", "dm": "Direct method", "dr": "Doubly robust"}


def _about_log(help: str, metavar: str | None = None, *flags: str) -> Any:
    return typer.Option(*flags, help=help, metavar=metavar, rich_help_panel="Reading the log")


Logs = Annotated[
    list[Path],
    typer.Argument(metavar="LOG...", help="CSV, TSV, Parquet or JSON Lines files, or folders."),
]
Action = Annotated[str, _about_log("The action taken.", "COL")]
Reward = Annotated[str, _about_log("Its reward.", "COL")]
Propensity = Annotated[
    str | None, _about_log("The probability that it had. By default, 'propensity'.", "COL")
]
Candidates = Annotated[
    str | None, _about_log("The actions on offer. By default 'candidates', if it exists.", "COL")
]
Context = Annotated[
    list[str] | None, _about_log("What was known before the choice. * matches anything.", "COL...")
]
Categorical = Annotated[
    list[str] | None, _about_log("Context whose numbers are names, such as postcodes.", "COL...")
]
Encoding = Annotated[str, _about_log("Of text files, such as cp1252 or utf-16.", "NAME")]
DecimalComma = Annotated[bool, _about_log("Numbers are written as 0,25.", None, "--decimal-comma")]
Wait = Annotated[float | None, _about_log("Replaces a DecisionLog's wait for rewards.", "SECONDS")]
DefaultReward = Annotated[float | None, _about_log("Replaces a DecisionLog's default reward.")]
Model = Annotated[str, typer.Option(metavar="linear|trees", help="The model of the reward.")]
Confidence = Annotated[float, typer.Option(help="The level of the intervals.")]
Seed = Annotated[int, typer.Option(help="Fixes how the rows are split.")]
Plot = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Draw the intervals, as .png, .svg or .pdf.")
]


class _ColumnLists(TyperCommand):
    """Once the log is named, `--context a b` means `--context a --context b`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spread: list[str] = []
        for word in args:
            listing = spread[-2:-1] in (["--context"], ["--categorical"])
            if listing and not word.startswith("-") and not args[0].startswith("-"):
                spread.append(spread[-2])
            spread.append(word)
        return super().parse_args(ctx, spread)


@app.command(cls=_ColumnLists)
def evaluate(
    logs: Logs,
    target: Annotated[
        str, typer.Option(help="uniform, constant:ACTION, column:COL or a saved FILE.npz.")
    ],
    action: Action = "action", reward: Reward = "reward", propensity: Propensity = None,
    candidates: Candidates = None, context: Context = None, categorical: Categorical = None,
    encoding: Encoding = "utf-8", decimal_comma: DecimalComma = False, wait: Wait = None,
    default_reward: DefaultReward = None,
    estimators: Annotated[
        str, typer.Option(metavar="LIST", help="Only dm and dr train a reward model.")
    ] = "ips,snips,dm,dr",
    clip: Annotated[float | None, typer.Option(help="The largest importance weight.")] = None,
    model: Model = "linear", confidence: Confidence = 0.95, seed: Seed = 0, plot: Plot = None,
    as_json: JsonFlag = False,
) -> None:  # fmt: skip
    """Estimate what another policy would have earned in a log."""
    from tolman import bandit

    if plot is not None:
        require_picture(plot)
    evaluation = bandit.evaluate(
        logs, target, estimators=estimators.replace(",", " ").split(), model=model,
        confidence=confidence, clip=clip, seed=seed, action=action, reward=reward,
        propensity=propensity, candidates=candidates, context=context or (),
        categorical=categorical or (), encoding=encoding, decimal_comma=decimal_comma, wait=wait,
        default_reward=default_reward,
    )  # fmt: skip
    _report(evaluation, f"{target} on {evaluation.rows:,} rows", reward, plot, as_json)


@app.command(cls=_ColumnLists)
def fit(
    logs: Logs,
    out: Annotated[Path, typer.Option(metavar="FILE.npz", help="Where the policy goes.")],
    action: Action = "action", reward: Reward = "reward", propensity: Propensity = None,
    candidates: Candidates = None, context: Context = None, categorical: Categorical = None,
    encoding: Encoding = "utf-8", decimal_comma: DecimalComma = False, wait: Wait = None,
    default_reward: DefaultReward = None,
    held_out: Annotated[float, typer.Option(help="The share of rows that judge it.")] = 0.25,
    epsilon: Annotated[float, typer.Option(help="How often its sample() explores.")] = 0.05,
    model: Model = "trees", confidence: Confidence = 0.95, seed: Seed = 0, plot: Plot = None,
    as_json: JsonFlag = False,
) -> None:  # fmt: skip
    """Learn a policy from a log, and report its value on held-out rows."""
    from tolman import bandit

    if out.suffix.lower() != ".npz":
        raise TolmanError(f"--out is {out}. Give a file ending in .npz.")
    if plot is not None:
        require_picture(plot)
    policy, evaluation = bandit.fit(
        logs, model=model, held_out=held_out, epsilon=epsilon, confidence=confidence, seed=seed,
        action=action, reward=reward, propensity=propensity, candidates=candidates,
        context=context or (), categorical=categorical or (), encoding=encoding,
        decimal_comma=decimal_comma, wait=wait, default_reward=default_reward,
    )  # fmt: skip
    policy.save(out)
    reads = textwrap.shorten(", ".join(policy.features), 200) or "nothing: there is no --context"
    say(f"Wrote {out}. It chooses among {len(policy.actions):,} actions, and reads {reads}.")
    facts = {"policy": str(out), "actions": policy.actions, "context": policy.features}
    title = f"{out} on {evaluation.rows:,} held-out rows"
    _report(evaluation, title, reward, plot, as_json, **facts)


def _report(
    evaluation: "Evaluation", title: str, reward: str, plot: Path | None, as_json: bool,
    **facts: Any,
) -> None:  # fmt: skip
    """`facts` are further fields for the JSON."""
    if as_json:
        estimates = {name: each._asdict() for name, each in evaluation.estimates.items()}
        logged = evaluation.logged._asdict()
        show_json({**facts, **vars(evaluation), "estimates": estimates, "logged": logged})
    else:
        _show_table(evaluation, title)
    for warning in evaluation.warnings:
        say(f"Warning: {warning}")
    if plot is not None:
        _draw(evaluation, title, reward, plot)


def _show_table(evaluation: "Evaluation", title: str) -> None:
    size = evaluation.effective_sample_size
    show(title if math.isnan(size) else f"{title} (effective sample size {size:,.1f})")
    rows = {NAMES[name]: each for name, each in evaluation.estimates.items()}
    rows["The log itself"] = evaluation.logged
    level = f"{100 * evaluation.confidence:g}%"
    show_table(
        ["", "mean reward", f"{level} low", f"{level} high"],
        ([name, *map(_cell, each)] for name, each in rows.items()),
    )


def _cell(number: float) -> str:
    return "-" if math.isnan(number) else f"{number:.6g}"


def _draw(evaluation: "Evaluation", title: str, reward: str, path: Path) -> None:
    from tolman.charts.intervals import interval_chart

    figure = interval_chart(
        {NAMES[name]: each for name, each in evaluation.estimates.items()},
        ("The log itself", evaluation.logged),
        printable(title),
        printable(f"Mean {reward}, with {100 * evaluation.confidence:g}% intervals"),
    )
    save_figure(figure, path)
    say(f"Wrote {path}.")
