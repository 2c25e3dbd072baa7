"""`tolman bandit`: judge a policy from a log, or learn one."""

import math
import re
import sys
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from tolman.charts.files import require_picture, save_figure
from tolman.cli.console import (
    JsonFlag,
    only_results_on_stdout,
    printable,
    say,
    show,
    show_json,
    show_table,
)
from tolman.cli.flags import with_flags
from tolman.cli.tables import TABLE_FLAGS, about_table
from tolman.runtime.errors import TolmanError
from tolman.runtime.io.kinds import require_replaceable

if TYPE_CHECKING:
    from tolman.bandit import Estimate, Evaluation

app = typer.Typer(
    help="Evaluate and learn contextual bandit policies from logged decisions.",
    no_args_is_help=True,
)

NAMES = {"ips": "IPS", "snips": "Self-normalised IPS", "dm": "Direct method", "dr": "Doubly robust"}


Logs = Annotated[
    list[Path],
    typer.Argument(
        metavar="LOG...",
        help="The log: CSV, TSV, xlsx, Parquet or JSON Lines files, or folders of them.",
    ),
]


def _column(meaning: str) -> object:
    return Annotated[str | None, about_table(meaning, "COL")]


def _columns(meaning: str) -> object:
    return Annotated[list[str] | None, about_table(meaning, "COL...")]


_LOG_FLAGS: dict[str, object] = {
    "action": _column("The column with the action that was taken. By default, 'action'."),
    "reward": _column("The column with the reward. By default, 'reward'."),
    "propensity": _column(
        "The column with the probability of the logged action. By default, 'propensity'."
    ),
    "candidates": _column(
        "The column that lists the available actions. By default, 'candidates', if it exists."
    ),
    "context": _columns("The columns that were known before the choice. * matches anything."),
    **TABLE_FLAGS,
    "categorical": _columns("Context columns whose numbers are categories, such as postcodes."),
    "items": Annotated[
        Path | None, about_table("A table of the actions' features, with a row for each.", "FILE")
    ],
    "wait": Annotated[
        float | None,
        about_table(
            "Count only the rewards that came within this time, and wait no longer.", "SECONDS"
        ),
    ],
    "default_reward": Annotated[
        float | None,
        about_table(
            "The reward of a decision that got none, instead of the DecisionLog's own default."
        ),
    ],
    "repeats": Annotated[
        str | None,
        about_table(
            "What a decision with several rewards earns. By default, the sum.", "sum|first"
        ),
    ],
}
Target = Annotated[
    str,
    typer.Option(
        help="The policy to evaluate: uniform, constant:ACTION, column:COL, "
        "probability:COL, matrix:FILE, frequencies:LOG, a saved FILE.npz, or a "
        "function of a row as module:name."
    ),
]
Against = Annotated[
    str | None,
    typer.Option(metavar="TARGET", help="Compare with this other target, instead of with the log."),
]
Explore = Annotated[
    bool,
    typer.Option(
        "--explore", help="Evaluate a saved policy or bandit with its exploration turned on."
    ),
]
Split = Annotated[
    str, typer.Option(metavar="random|latest", help="Which rows are held out for evaluation.")
]
Time = Annotated[
    str | None,
    typer.Option(metavar="COL", help="The time column, which says which rows are the latest."),
]
Refit = Annotated[
    bool, typer.Option("--refit", help="After the evaluation, train the policy again on all rows.")
]
Model = Annotated[str, typer.Option(metavar="linear|trees", help="The kind of reward model.")]
Confidence = Annotated[float, typer.Option(help="The confidence level of the intervals.")]
Range = Annotated[
    tuple[float, float] | None,
    typer.Option(metavar="LOW HIGH", help="The least and the greatest reward that are possible."),
]
Seed = Annotated[int, typer.Option(help="The random seed that decides how the rows are split.")]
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
@with_flags(_LOG_FLAGS)
def evaluate(
    logs: Logs,
    target: Target,
    against: Against = None,
    explore: Explore = False,
    estimators: Annotated[
        str,
        typer.Option(
            metavar="LIST", help="The estimators to compute. Only dm and dr train a reward model."
        ),
    ] = "ips,snips,dm,dr",
    clip: Annotated[
        float | None, typer.Option(help="Clip importance weights to this maximum.")
    ] = None,
    model: Model = "linear",
    confidence: Confidence = 0.95,
    reward_range: Range = None,
    seed: Seed = 0,
    plot: Plot = None,
    as_json: JsonFlag = False,
    **given: Any,
) -> None:
    """Estimate what another policy would have earned in a log."""
    from tolman import bandit

    if plot is not None:
        require_picture(plot)
    with only_results_on_stdout():
        evaluation = bandit.evaluate(
            logs,
            _resolved(target),
            against=None if against is None else _resolved(against),
            explore=explore,
            estimators=estimators.replace(",", " ").split(),
            model=model,
            confidence=confidence,
            clip=clip,
            reward_range=reward_range,
            seed=seed,
            **_typed(given),
        )
    compared = target if against is None else f"{target} against {against}"
    _report(evaluation, f"{compared} on {evaluation.rows:,} rows", given["reward"], plot, as_json)


@app.command(cls=_ColumnLists)
@with_flags(_LOG_FLAGS)
def fit(
    logs: Logs,
    out: Annotated[Path, typer.Option(metavar="FILE.npz", help="The file to write the policy to.")],
    held_out: Annotated[
        float, typer.Option(help="The share of rows that is held out to evaluate the policy.")
    ] = 0.25,
    split: Split = "random",
    time: Time = None,
    refit: Refit = False,
    epsilon: Annotated[
        float, typer.Option(help="The probability that the policy's sample() explores.")
    ] = 0.05,
    model: Model = "trees",
    confidence: Confidence = 0.95,
    reward_range: Range = None,
    seed: Seed = 0,
    plot: Plot = None,
    as_json: JsonFlag = False,
    **given: Any,
) -> None:
    """Learn a policy from a log, and report its value on held-out rows."""
    from tolman import bandit
    from tolman.bandit.saving import FITTED_POLICY

    if out.suffix.lower() != ".npz":
        raise TolmanError(f"--out is {out}. Give a file ending in .npz.")
    require_replaceable(out, FITTED_POLICY)
    if plot is not None:
        require_picture(plot)
    policy, evaluation = bandit.fit(
        logs,
        model=model,
        held_out=held_out,
        split=split,
        time=time,
        refit=refit,
        epsilon=epsilon,
        confidence=confidence,
        seed=seed,
        reward_range=reward_range,
        **_typed(given),
    )
    policy.save(out)
    reads = textwrap.shorten(", ".join(policy.features), 200) or "nothing: there is no --context"
    say(f"Wrote {out}. It chooses among {len(policy.actions):,} actions, and reads {reads}.")
    if refit:
        say("It learned from all the rows. The estimates are for the policy before that refit.")
    facts = {"policy": str(out), "actions": policy.actions, "context": policy.features}
    title = f"{out} on {evaluation.rows:,} held-out rows"
    _report(evaluation, title, given["reward"], plot, as_json, **facts)


def _typed(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def _resolved(target: str) -> Any:
    """The function that `module:name` names. Any other target is left for the library."""
    from tolman.bandit.offline.targets.reading import KINDS
    from tolman.core.references import resolve

    is_reference = re.fullmatch(r"[\w.]+:[\w.]+", target) and not target.lower().endswith(".npz")
    if not is_reference or target.partition(":")[0] in KINDS or Path(target).exists():
        return target
    try:
        return resolve(target)
    except TolmanError as error:
        if target.partition(":")[0] in sys.modules:
            raise
        kinds = ", ".join(f"'{kind}:'" for kind in KINDS)
        raise TolmanError(f"{error} Or begin the target with one of {kinds}.") from None


def _report(
    evaluation: "Evaluation",
    title: str,
    reward: str | None,
    plot: Path | None,
    as_json: bool,
    **facts: object,
) -> None:
    """`facts` are further fields for the JSON."""
    if as_json:
        show_json({**facts, **_as_json(evaluation)})
    else:
        _show_table(evaluation, title)
    if plot is not None:
        _draw(evaluation, title, reward or "reward", plot)


def _as_json(evaluation: "Evaluation") -> dict[str, object]:
    return {
        **vars(evaluation),
        "estimates": {name: each._asdict() for name, each in evaluation.estimates.items()},
        "logged": evaluation.logged._asdict(),
        "difference": evaluation.difference._asdict(),
        "against": evaluation.against and _as_json(evaluation.against),
        "observed": evaluation.observed and evaluation.observed._asdict(),
    }


def _labelled(evaluation: "Evaluation") -> dict[str, "Estimate"]:
    rows = {NAMES[name]: each for name, each in evaluation.estimates.items()}
    if evaluation.observed:
        rows["Observed in its own log"] = evaluation.observed
    if evaluation.against:
        rows |= {
            f"{name}, other target": each for name, each in _labelled(evaluation.against).items()
        }
    return rows


def _show_table(evaluation: "Evaluation", title: str) -> None:
    size = evaluation.effective_sample_size
    show(title if math.isnan(size) else f"{title} (effective sample size {size:,.1f})")
    rows = {**_labelled(evaluation), "The log itself": evaluation.logged}
    level = f"{100 * evaluation.confidence:g}%"
    show_table(
        ["", "mean reward", f"{level} low", f"{level} high"],
        ([name, *map(_cell, each)] for name, each in rows.items()),
    )
    show(evaluation.summary)


def _cell(number: float) -> str:
    return "-" if math.isnan(number) else f"{number:.6g}"


def _draw(evaluation: "Evaluation", title: str, reward: str, path: Path) -> None:
    from tolman.charts.intervals import interval_chart

    figure = interval_chart(
        _labelled(evaluation),
        ("The log itself", evaluation.logged),
        printable(title),
        printable(f"Mean {reward}, with {100 * evaluation.confidence:g}% intervals"),
    )
    save_figure(figure, path)
    say(f"Wrote {path}.")
