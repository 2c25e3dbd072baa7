"""Runs' curves as a picture, and with their comparison as one page that needs nothing else."""

import base64
import io
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import Literal

from matplotlib.figure import Figure

from tolman.charts.bands import band_chart
from tolman.charts.files import require_picture, save_figure
from tolman.core.metrics import (
    AGAINST,
    DIFFERENCE,
    EVALUATION,
    OPPONENTS,
    TRAINING,
    is_for_one_team,
    outcome_figure,
    split,
)
from tolman.experiment.compare.comparison import Comparison
from tolman.experiment.compare.groups import RunGroup, metric_names, require_metric
from tolman.experiment.compare.tables import Lines, heading, tables, verdicts
from tolman.runtime.errors import TolmanError
from tolman.runtime.io.files import replacing
from tolman.runtime.io.kinds import marked, require_replaceable
from tolman.training.storage.folder import STOPPED

Axis = Literal["steps", "seconds"]

_LABELS = {"steps": "environment steps", "seconds": "seconds"}
_WINS = [outcome_figure(x, opponent) for opponent in OPPONENTS for x in ("win", "loss")]
_RETURNS = [
    *map(EVALUATION.name, [*_WINS, "return"]),
    DIFFERENCE[0],
    TRAINING.name("return"),
    EVALUATION.name("success"),
]
_COUNTS = ("steps", "seconds", "iteration", "episodes", "updates", STOPPED)
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>Tolman report</title>
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; color: #1c2126; background: #fff;
        max-width: 72rem; margin: 2rem auto; padding: 0 1rem; }}
h1 {{ font-size: 1.5rem; overflow-wrap: anywhere; }}
h2 {{ font-size: 1.15rem; margin-top: 2rem; }}
div {{ overflow-x: auto; margin: 1rem 0; }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums; }}
th, td {{ text-align: left; padding: .3rem 1.2rem .3rem 0; border-bottom: 1px solid #dde1e5; }}
img {{ max-width: 100%; }}
.warning {{ border-left: 3px solid #c2491d; padding-left: .7rem; overflow-wrap: anywhere; }}
</style>
{body}
</html>
"""
_KEY = (
    "<p>IQM is the mean of the middle half of the runs' scores. P(beats first) is the chance that "
    "a run of this group beats a run of the first. A group of under four seeds has no interval.</p>"
)


def write_plot(groups: list[RunGroup], metrics: Sequence[str], axis: Axis, path: Path) -> None:
    """By default, the tracked figures, the returns, and then every other metric."""
    require_picture(path)
    returns, diagnostics = _split(groups, metrics)
    save_figure(_chart(groups, returns + diagnostics, axis), path)


def write_page(
    groups: list[RunGroup], comparison: Comparison | None, metrics: Sequence[str], path: Path
) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise TolmanError(f"Cannot write a page to {path}. End its name in .html.")
    require_replaceable(path, marked("a report of Tolman's", rb"<title>Tolman report<"))
    parts = [f"<h1>{'Learning curves' if comparison is None else escape(heading(comparison))}</h1>"]
    if comparison is not None:
        parts += [f'<p class="warning">{escape(text)}</p>' for text in comparison.warnings]
        scores, *others = map(_table, tables(comparison))
        parts += [scores, _KEY, *(f"<p>{escape(x)}</p>" for x in verdicts(comparison))]
        parts += [f"<h2>Settings that differ</h2>{x}" for x in others]
    returns, diagnostics = _split(groups, metrics)
    sections: list[tuple[str, list[str], Axis]] = [
        ("By steps", returns, "steps"),
        ("By seconds", returns, "seconds"),
        ("Diagnostics", diagnostics, "steps"),
    ]
    for title, names, axis in sections:
        if names:
            parts += [f"<h2>{title}</h2>", _image(_chart(groups, names, axis), ", ".join(names))]
    with replacing(path) as file:
        file.write(_PAGE.format(body="\n".join(parts)).encode(errors="backslashreplace"))


def _split(groups: list[RunGroup], metrics: Sequence[str]) -> tuple[list[str], list[str]]:
    """What is wanted of the runs, and what tells how their training went."""
    for metric in metrics:
        require_metric(metric, groups)
    if metrics:
        return list(dict.fromkeys(metrics)), []
    known = list(filter(_has_panel, metric_names(groups)))
    evaluated, trained = (map(x.name, _meanings(groups)) for x in (EVALUATION, TRAINING))
    ordered = dict.fromkeys([*evaluated, *_RETURNS, *trained])
    returns = [name for name in ordered if name in known]
    if not known:
        raise TolmanError("These runs have nothing to draw yet. Wait for an episode to end.")
    return returns, [name for name in known if name not in returns]


def _has_panel(metric: str) -> bool:
    series, figure = split(metric)
    if series is None:
        return metric not in (*_COUNTS, *DIFFERENCE[1:]) and not metric.startswith("clone_")
    return series in (EVALUATION, TRAINING) and not is_for_one_team(figure)


def _chart(groups: list[RunGroup], metrics: list[str], axis: Axis) -> Figure:
    panels, against, limits = {}, {}, {}
    for metric in metrics:
        series, name = split(metric)
        meaning = _meanings(groups).get(name) if series in (EVALUATION, TRAINING) else None
        meaning = "eval_return minus against's" if metric == DIFFERENCE[0] else meaning
        title = metric if meaning is None else f"{metric}\n{meaning}"
        panels[title] = [group.series(metric, axis) for group in groups]
        if series in (EVALUATION, TRAINING):
            against[title] = [group.series(AGAINST.name(name), axis) for group in groups]
            bounds = (x.limits[name].bounds for x in groups if name in x.limits)
            limits[title] = sorted({bound for each in bounds for bound, _ in each})
    names = [f"{x.name} ({len(x.curves)} {'seeds' if x.curves[1:] else 'seed'})" for x in groups]
    return band_chart(panels, names, _LABELS[axis], against, limits)


def _meanings(groups: list[RunGroup]) -> dict[str, str]:
    """Where the groups reduce one key in different ways, all of them are named."""
    found: dict[str, dict[str, None]] = {}
    for group in groups:
        for name, meaning in group.meanings.items():
            found.setdefault(name, {})[meaning] = None
    return {name: ", or ".join(each) for name, each in found.items()}


def _image(figure: Figure, description: str) -> str:
    figure.savefig(picture := io.BytesIO(), format="png")
    data = base64.b64encode(picture.getvalue()).decode()
    return f'<img alt="{escape(description)}" src="data:image/png;base64,{data}">'


def _table(table: Lines) -> str:
    def row(line: list[str], tag: str) -> str:
        cells = "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in line)
        return f"<tr>{cells}</tr>"

    rows = [row(table[0], "th"), *(row(line, "td") for line in table[1:])]
    return f"<div><table>{''.join(rows)}</table></div>"
