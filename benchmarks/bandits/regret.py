"""Regret and time beside Vowpal Wabbit, on three of scikit-learn's classification sets."""

import json
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks import process
from benchmarks.store import Result

PEER = process.ROOT / ".venv-vowpal-wabbit"
REFERENCE = "Vowpal Wabbit, costs -1 and 0"
STYLES = [("0.3", "-"), ("0.3", ":"), ("C1", "-"), ("C2", "-"), ("C0", "-")]

Passes = list[dict[str, dict[str, list]]]
"""For each seed and player, what `players.play` gives."""


def regret(picture: Path, peer: Path, seeds: int = 10) -> Result:
    variables = {"PYTHONPATH": str(process.ROOT / "src"), **process.thread_variables(1)}
    command = [_peer_python(peer), "-m", "benchmarks.bandits.players", str(seeds)]
    found = json.loads(process.run(command, variables).stdout)
    draw(found["passes"]).savefig(picture)
    data = {name: _summary(passes) for name, passes in found["passes"].items()}
    return {"vowpalwabbit": found["vowpalwabbit"], "data": data}


def _peer_python(folder: Path) -> Path:
    """Vowpal Wabbit gets an environment of its own. Serving bandits need only NumPy there."""
    python = folder.absolute() / "bin" / "python"
    if not python.exists():
        process.run([sys.executable, "-m", "venv", folder.absolute()])
    same = [f"{name}=={metadata.version(name)}" for name in ("numpy", "scikit-learn")]
    process.run([python, "-m", "pip", "install", "--quiet", "vowpalwabbit==9.11.9", *same])
    return python


def _summary(passes: Passes) -> Result:
    """Times are ratios to the reference on the same seed, and the median of those."""
    summary = {}
    for name in passes[0]:
        ours, theirs = (
            np.array([each[key]["seconds"] for each in passes]) for key in (name, REFERENCE)
        )
        mistakes = [sum(each[name]["wrong"]) for each in passes]
        summary[name] = {
            "seeds": mistakes,
            "mistakes": np.mean(mistakes),
            "choose_time": np.median(ours[:, 0] / theirs[:, 0]),
            "choose_and_update_time": np.median(ours.sum(axis=1) / theirs.sum(axis=1)),
        }
    return {"rounds": len(passes[0][REFERENCE]["wrong"]), "players": summary}


def draw(data: dict[str, Passes]) -> Figure:
    figure = Figure(figsize=(9, 3.8), dpi=110, layout="constrained")
    for axes, (title, passes) in zip(figure.subplots(1, len(data)), data.items(), strict=True):
        for name, (colour, line) in zip(passes[0], STYLES, strict=True):
            curve = np.cumsum([each[name]["wrong"] for each in passes], axis=1).mean(axis=0)
            axes.plot(np.arange(1, len(curve) + 1), curve, line, color=colour, label=name)
        axes.set(title=title.capitalize(), xlabel="Round", xlim=0, ylim=0)
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel(f"Wrong guesses, mean of {len(passes)} seeds")
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    return figure
