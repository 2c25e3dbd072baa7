"""One episode of each player, step by step, with a panel for each quantity."""

import math
import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from tolman.charts.curves import AGAINST, POLICY
from tolman.charts.files import drawable

_MOST_ROWS = 6


def episode_chart(
    players: Mapping[str, Mapping[str, np.ndarray]], names: Sequence[str], title: str
) -> Figure:
    """Each player has a value for each step under some of `names`. The first is drawn on top."""
    columns = math.ceil(len(names) / _MOST_ROWS)
    rows = math.ceil(len(names) / columns)
    figure = Figure(figsize=(3 + 5 * columns, 1.2 + 1.5 * rows), dpi=110, layout="constrained")
    colours = [POLICY, AGAINST][: len(players)]
    longest = max(len(x) for series in players.values() for x in series.values())
    for number, name in enumerate(names, 1):
        axes = figure.add_subplot(rows, columns, number)
        for series, colour in zip(players.values(), colours, strict=True):
            values = series.get(name, np.zeros(0)).astype(float)  # NaN leaves a gap.
            axes.stairs(values, baseline=None, lw=1.4, color=colour, zorder=2 + (colour == POLICY))
        axes.set_title(textwrap.shorten(drawable(name), 60), parse_math=False, loc="left", size=11)
        axes.set(xlim=(0, longest), xlabel="step" if number > len(names) - columns else None)
        axes.use_sticky_edges = False
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.ticklabel_format(axis="y", useOffset=False)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    lines = [Line2D([], [], color=colour) for colour in colours]
    figure.legend(lines, list(players), loc="outside upper right", frameon=False, ncols=2)
    figure.suptitle(title, x=0.01, ha="left")
    return figure
