"""A run's learning curve."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from tolman.charts.files import drawable
from tolman.core import metrics
from tolman.core.metrics import EVALUATION, LOGGED_RETURN, OPPONENTS, Series, outcome_figure
from tolman.runtime.io.files import replacing

POLICY, AGAINST = "#c2491d", "#4a4f55"
LIMIT: dict[str, Any] = {"color": "#2e7d4f", "linestyle": ":", "linewidth": 2}

_LINES: dict[Series, dict[str, Any]] = {
    metrics.TRAINING: {"label": "training episodes", "color": "#7aa6d6"},
    EVALUATION: {"label": "evaluation", "color": POLICY, "marker": "o", "markersize": 4},
    metrics.AGAINST: {
        "label": "the player to beat, on the same episodes",
        "color": AGAINST,
        "linestyle": "--",
    },
    metrics.LEAST: {"label": "lower limit", **LIMIT},
    metrics.MOST: {"label": "upper limit", **LIMIT},
}
_MOST_FIGURES = 4
_EARLY_SHARE = 0.1
_FLATTENING = 3
"""Early returns are cut off where they lie this many times the later range beyond it."""


def draw_curve(
    rows: Sequence[Mapping[str, Any]], title: str, path: Path, meanings: Mapping[str, str]
) -> None:
    with replacing(path) as file:
        FigureCanvasAgg(curve_chart(rows, title, meanings)).print_png(file)


def curve_chart(
    rows: Sequence[Mapping[str, Any]], title: str, meanings: Mapping[str, str]
) -> Figure:
    """The return, below a panel for each of the first few tracked figures in `meanings`."""
    is_offline = any("recorded_steps" in row for row in rows)
    given = {metrics.split(name)[1] for row in rows for name in row}
    titles = {k: f"{k}: {x}" for k, x in meanings.items() if k in given}
    wins = {name: x for x in OPPONENTS if (name := outcome_figure("win", x)) in given}
    titles = {k: f"wins and losses against {OPPONENTS[x]}" for k, x in wins.items()} | titles
    bounded = {figure for row in rows for figure in metrics.read_limits_in(row)}
    limited = [x for x in titles if x in bounded]
    names = list(dict.fromkeys([*limited, *titles]))[: max(_MOST_FIGURES, len(limited))]
    figure = Figure(figsize=(7, 4 + 2 * len(names)), dpi=110)
    ratios = [1] * len(names) + [1.6]
    *panels, axes = figure.subplots(len(ratios), 1, squeeze=False, height_ratios=ratios)[:, 0]
    for name, panel in zip(names, panels, strict=True):
        _draw_lines(panel, rows, name, titles[name])
        panel.sharex(axes)
        if name in limited:
            _show_limits(panel)
        elif name in wins:
            _show_losses(panel, rows, EVALUATION.name(outcome_figure("loss", wins[name])))
    axes.set(xlabel="updates" if is_offline else "environment steps", ylabel="return")
    _draw_lines(axes, rows, "return", title)
    _draw_logged(axes, rows)
    if axes.lines:
        _zoom_past_early_returns(axes)
        if len({row[key] for row in rows if (key := metrics.AGAINST.name("return")) in row}) > 1:
            _add_note(axes, "The evaluations differ in their episodes, so read the gap in each.")
        axes.legend(frameon=False)
    else:
        note = "There is no evaluation." if is_offline else "No episode has ended yet."
        axes.text(0.5, 0.5, note, ha="center", transform=axes.transAxes)
    axes.set_xlim(left=0)
    if panels:
        figure.set_layout_engine("constrained")
    else:
        _fit_margins(figure, axes)
    return figure


def _draw_lines(axes: Axes, rows: Sequence[Mapping[str, Any]], name: str, title: str) -> None:
    for series, style in _LINES.items():
        if points := [(x["steps"], x[key]) for x in rows if (key := series.name(name)) in x]:
            marker: dict[str, Any] = {"marker": "."} if len(points) == 1 else {}
            axes.plot(*zip(*points, strict=True), **marker | style)
    axes.set_title(drawable(title), parse_math=False, loc="left")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def _show_losses(axes: Axes, rows: Sequence[Mapping[str, Any]], key: str) -> None:
    axes.lines[-1].set_label("wins")
    points = [(row["steps"], row[key]) for row in rows if key in row]
    style: dict[str, Any] = _LINES[EVALUATION] | {"color": AGAINST, "label": "losses"}
    axes.plot(*zip(*points, strict=True), **style)
    axes.set_ylim(-0.04, 1.04)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False, ncols=2)


def _show_limits(axes: Axes) -> None:
    """Early costs can be so high that the limit and the later ones would all look like 0."""
    axes.legend(handles=[x for x in axes.lines if "limit" in str(x.get_label())], frameon=False)
    steps, values = np.concatenate([np.asarray(line.get_xydata()) for line in axes.lines]).T
    later = values[steps > steps.max() / 3]
    if len(later) and 0 < _FLATTENING * (span := np.ptp(later)) < values.max() - later.max():
        axes.set_ylim(values.min() - 0.1 * span, later.max() + span)


def _draw_logged(axes: Axes, rows: Sequence[Mapping[str, Any]]) -> None:
    """Without an environment, an evaluation is an estimate, to be held against the log's return."""
    key = EVALUATION.name(LOGGED_RETURN)
    if logged := [x for x in rows if key in x]:
        if axes.lines:
            axes.lines[-1].set_label("the policy, as estimated")
        style: dict[str, Any] = _LINES[metrics.AGAINST] | {"label": "the log, on the same episodes"}
        axes.plot([0, logged[-1]["steps"]], [logged[-1][key]] * 2, **style)


def _fit_margins(figure: Figure, axes: Axes) -> None:
    """Make room for the labels. Matplotlib's own layout would draw the figure twice."""
    ticks = axes.yaxis.get_major_formatter().format_ticks(list(axes.get_yticks()))
    left, bottom = 0.06 + 0.0125 * max(map(len, ticks)), 0.13 + 0.04 * axes.get_xlabel().count("\n")
    figure.subplots_adjust(left=left, right=0.97, top=0.91, bottom=bottom)


def _zoom_past_early_returns(axes: Axes) -> None:
    """The first, random episodes can be so poor that all the later ones would look flat."""
    steps, returns = np.concatenate([np.asarray(line.get_xydata()) for line in axes.lines]).T
    later = returns[steps > _EARLY_SHARE * steps.max()]
    if len(later) and 0 < _FLATTENING * (span := np.ptp(later)) < later.min() - returns.min():
        axes.set_ylim(later.min() - span, returns.max() + 0.1 * span)
        _add_note(axes, f"The first returns go down to {returns.min():,.6g}, below this chart.")


def _add_note(axes: Axes, note: str) -> None:
    axes.set_xlabel(f"{axes.get_xlabel()}\n{note}")
