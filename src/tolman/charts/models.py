"""What a log shows of a plant: its exploration, step responses, and forecasts of held-out rows."""

import textwrap
from collections.abc import Mapping
from itertools import islice

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tolman.charts.curves import AGAINST, POLICY
from tolman.charts.files import drawable

Named = Mapping[str, np.ndarray]
_MOST_PANELS = 4
"""Of each kind."""


def model_chart(responses: Named, forecasts: Named, actions: Named) -> Figure:
    """`responses` are `[members, steps]`. The others begin with an axis of logged and predicted."""
    kinds = (_action, actions), (_response, responses), (_forecasts, forecasts)
    panels = [(draw, *x) for draw, named in kinds for x in islice(named.items(), _MOST_PANELS)]
    figure = Figure(figsize=(9, 0.3 + 2.3 * len(panels)), dpi=110, layout="constrained")
    for number, (draw, name, values) in enumerate(panels, 1):
        axes = figure.add_subplot(len(panels), 1, number)
        title = draw(axes, textwrap.shorten(drawable(name), 50), values)
        axes.set_title(title, parse_math=False, loc="left", size=11)
        axes.legend(frameon=False, ncols=2, loc="lower right", bbox_to_anchor=(1, 0.97))
        axes.set_xlabel("steps")
        axes.margins(x=0)
        axes.ticklabel_format(axis="y", useOffset=False)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    return figure


def _action(axes: Axes, name: str, values: np.ndarray) -> str:
    axes.plot(values[0], color=AGAINST, lw=1, label="logged")
    axes.plot(values[0] - values[1], color=POLICY, lw=1, label="not explained by the past")
    return f"{name}, around its largest surprise"


def _response(axes: Axes, name: str, members: np.ndarray) -> str:
    lines = np.vstack([np.zeros(len(members)), members.T])
    axes.plot(lines, color=POLICY, lw=0.8, alpha=0.3)[0].set_label("each member")
    axes.plot(np.median(lines, axis=1), color=AGAINST, lw=1.6, label="median")
    return name


def _forecasts(axes: Axes, name: str, values: np.ndarray) -> str:
    logged, predicted = values
    steps = np.arange(logged.size).reshape(logged.shape)
    axes.plot(steps.T, logged.T, color=AGAINST, lw=1)[0].set_label("logged")
    axes.plot(steps.T, predicted.T, color=POLICY, lw=1.6)[0].set_label("forecast")
    return f"{name}, held out, in forecasts of {logged.shape[1]} steps"
