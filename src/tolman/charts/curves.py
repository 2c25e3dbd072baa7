"""A run's learning curve."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from tolman.runtime.io.files import replacing

_LINES: dict[str, dict[str, Any]] = {
    "episode_return": {"label": "training episodes", "color": "#7aa6d6"},
    "eval_return": {"label": "evaluation", "color": "#c2491d", "marker": "o", "markersize": 4},
}


def draw_curve(rows: Sequence[Mapping[str, Any]], title: str, path: Path) -> None:
    figure = Figure(figsize=(7, 4), dpi=110)
    figure.subplots_adjust(left=0.12, right=0.97, top=0.91, bottom=0.13)
    axes = figure.add_subplot(xlabel="environment steps", ylabel="return")
    axes.set_title(title, parse_math=False, loc="left")
    for name, style in _LINES.items():
        if points := [(row["steps"], row[name]) for row in rows if name in row]:
            marker: dict[str, Any] = {"marker": "."} if len(points) == 1 else {}
            axes.plot(*zip(*points, strict=True), **marker | style)
    if axes.lines:
        axes.legend(frameon=False)
    else:
        axes.text(0.5, 0.5, "No episode has ended yet.", ha="center", transform=axes.transAxes)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    with replacing(path) as file:
        FigureCanvasAgg(figure).print_png(file)
