"""Draw the manual's pictures: learning curves from the saved results, and the demo's plant."""

import tempfile
from collections.abc import Callable
from itertools import cycle
from operator import itemgetter

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

import tolman
from benchmarks import ant, process, store
from examples import plant
from tolman.charts.curves import AGAINST, POLICY

ALGORITHMS = {"acktr": "#c2491d", "ppo": "#2a6fb0", "trpo": "#3b8a4a", "a2c": "#777777"}
AXES = {"steps": "environment steps", "seconds": "seconds on one core"}
ANT_TASKS = {"maze": "#2a6fb0", "push": "#c2491d", "fall": "#3b8a4a"}
ANT_PANELS: dict[str, Callable[[store.Result], float]] = {
    "share of evaluation episodes that succeed": itemgetter("eval_success"),
    "mean distance to the target": ant.mean_distance,
}
PLANT_PANELS = {
    "observation.price": "price of electricity (euros for each MWh)",
    "action": "compressors that run",
    "observation.temperature": "temperature (°C); food spoils above the dotted line",
}
IMAGES = process.ROOT / "docs" / "images"


def main() -> None:
    for name, draw in {"natural-gradients": natural_gradients, "ant-tasks": ant_tasks}.items():
        figure = Figure(figsize=(9, 3.6), dpi=110, layout="constrained")
        draw(figure)
        figure.savefig(IMAGES / f"{name}.png")
    cold_store()


def cold_store() -> None:
    """The demo's policy beside its rule. Training it takes about half a minute."""
    with tempfile.TemporaryDirectory() as folder:
        run = tolman.train("auto", plant.ColdStore, steps=20_000, against=plant.rule, out=folder)
        result = run.evaluate(episodes=100, track={"bill": "sum"}, trace=True)
    result.plot(IMAGES / "episode.png", keys=["bill", "observation.temperature", "action"])
    figure = Figure(figsize=(9, 5), dpi=110, layout="constrained")
    policy_and_rule(figure, result)
    figure.savefig(IMAGES / "cold-store.png")


def policy_and_rule(figure: Figure, result: tolman.Evaluation) -> None:
    """The first episode of each player. The legend gives their means over all the episodes."""
    players = {"learned policy": (result, POLICY), "rule": (result.against, AGAINST)}
    panels = figure.subplots(len(PLANT_PANELS), sharex=True)
    for axes, (column, title) in zip(panels, PLANT_PANELS.items(), strict=True):
        for name, (played, colour) in reversed(players.items()):
            values = played.trace[column][played.trace["episode"] == 0]
            label = f"{name}: {-played.mean_return:.0f} euros on average"
            colour = ALGORITHMS["ppo"] if axes is panels[0] else colour  # Both pay one price.
            axes.stairs(values, baseline=None, color=colour, lw=1.6, label=label)
        axes.use_sticky_edges = False
        _finish(axes, "hour" if axes is panels[-1] else "")
        axes.set(xlim=(0, len(values)), xticks=range(0, len(values) + 1, 12))
        axes.set_title(title, loc="left", size=11)
    figure.legend(
        *panels[-1].get_legend_handles_labels(), loc="outside upper right", frameon=False, ncols=2
    )
    panels[-1].axhline(plant.WARMEST, color="black", ls=":", lw=1)


def natural_gradients(figure: Figure) -> None:
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (name, label) in zip(panels, AXES.items(), strict=True):
        for algorithm, colour in ALGORITHMS.items():
            grid, returns = _on_one_grid(f"{algorithm}-halfcheetah", name)
            axes.plot(grid, returns.mean(0), color=colour, label=algorithm.upper())
            axes.fill_between(grid, returns.min(0), returns.max(0), color=colour, alpha=0.15, lw=0)
        _finish(axes, label)
    panels[0].set_ylabel("training return, HalfCheetah-v5")
    panels[0].legend(frameon=False)


def ant_tasks(figure: Figure) -> None:
    panels = figure.subplots(1, 2)
    for axes, (title, read) in zip(panels, ANT_PANELS.items(), strict=True):
        for task, runs in ant.saved(store.RESULTS).items():
            for run, dashes in zip(runs, cycle(("-", "--", ":")), strict=False):
                points = zip(*((x["steps"], read(x)) for x in run["curve"]), strict=True)
                label = f"{task}, seed {run['seed']}"
                axes.plot(*points, color=ANT_TASKS[task], ls=dashes, marker=".", label=label)
        _finish(axes, AXES["steps"])
        axes.set_title(title, loc="left", size=11)
    panels[0].legend(frameon=False)


def _finish(axes: Axes, label: str) -> None:
    axes.set(xlabel=label, xlim=(0, None))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def _on_one_grid(case: str, axis: str) -> tuple[np.ndarray, np.ndarray]:
    """Each seed's returns, over the stretch of `axis` that all the seeds cover."""
    curves = [seed["curve"] for seed in store.load_seeds(store.RESULTS, case)]
    start, end = max(x[0][axis] for x in curves), min(x[-1][axis] for x in curves)
    grid = np.linspace(start, end, 50)
    returns = [[[x[name] for x in curve] for name in (axis, "episode_return")] for curve in curves]
    return grid, np.array([np.interp(grid, *pair) for pair in returns])


if __name__ == "__main__":
    main()
