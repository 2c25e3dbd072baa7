"""Episodes in a maze, seen from above."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from tolman.charts.files import drawable, save_figure


class Route(NamedTuple):
    """One episode. Each array is `[steps, 2]`."""

    places: np.ndarray
    goals: np.ndarray
    subgoals: np.ndarray | None


def draw_paths(walls: np.ndarray, tracks: Sequence[Route], title: str, path: Path) -> None:
    """Only the first episode's subgoals are drawn: more would hide the paths."""
    figure = Figure(figsize=(6.4, 5.4), dpi=110, layout="constrained")
    axes = figure.add_subplot(aspect="equal", xlabel="x", ylabel="y")
    axes.set_title(drawable(title), parse_math=False, loc="left")
    for left, bottom, right, top in walls:
        axes.add_patch(Rectangle((left, bottom), right - left, top - bottom, color="#d0d0d0"))
    first, *others = tracks
    for number, track in enumerate(others):
        label = None if number else "other episodes"
        axes.plot(*track.places.T, color="#7aa6d6", linewidth=0.8, label=label)
    axes.plot(*first.places.T, color="#17406b", linewidth=1.8, label="first episode")
    if first.subgoals is not None:
        is_new = np.diff(first.subgoals, axis=0, prepend=np.nan).any(axis=1)
        lines = np.stack([first.places[is_new], first.subgoals[is_new]]).transpose(2, 0, 1)
        axes.plot(*lines, color="#e08a2e", linewidth=0.6, alpha=0.6)
        axes.plot(*first.subgoals[is_new].T, ".", color="#e08a2e", label="its subgoals")
    for label, style, points in (
        ("start", "ko", [x.places[0] for x in tracks]),
        ("end", "kx", [x.places[-1] for x in tracks]),
        ("goal", "r*", [x.goals[-1] for x in tracks]),
    ):
        axes.plot(
            *np.transpose(points), style, markersize=13 if label == "goal" else 5, label=label
        )
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    save_figure(figure, path)
