"""The table of the saved results."""

from collections.abc import Callable
from pathlib import Path
from statistics import fmean, median

from benchmarks import seeds
from benchmarks.tabling import Tabled, figures, flat, met

_TARGETS: dict[tuple[str, str], tuple[str, Callable[[dict[str, float]], bool]]] = {
    ("tic-tac-toe", "loss against perfect play"): (
        "at most 1%", lambda x: x["loss against perfect play"] <= 0.01
    ),
    ("connect-four", "win against random moves"): (
        "95%", lambda x: x["win against random moves"] >= 0.95
    ),
    ("connect-four", "win against a search"): ("60%", lambda x: x["win against a search"] >= 0.6),
    ("spread", "return"): ("the rule's", lambda x: x["return"] >= x["the rule's return"]),
    ("speaker-listener", "return"): ("beats silence", lambda x: x["return"] > x["with silence"]),
}  # fmt: skip


def games(results: Path) -> Tabled:
    found = seeds.saved(results, "games", dict.fromkeys(name for name, _ in _TARGETS))
    table = [["game", "steps", "seconds", "measure", "by seed", "target"]]
    for name, runs in found.items():
        means = {k: fmean(x["figures"][k] for x in runs) for k in runs[0]["figures"]}
        first = [name, f"{runs[0]['steps']:,}", f"{median(x['cpu_seconds'] for x in runs):.0f}"]
        for measure in (x for x in means if x != "win against perfect play"):
            each = [x["figures"][measure] for x in runs]
            shown = "; ".join(f"{x:.1%}" for x in each) if " against " in measure else figures(each)
            goal, is_met = _TARGETS.get((name, measure), ("", None))
            table.append(
                [*first, measure, shown, f"{goal}: {met(is_met(means))}" if is_met else ""]
            )
            first = [""] * len(first)
    return flat(found), table


def speed(results: Path) -> Tabled:
    found = seeds.saved(results, "games-speed", ("spread", "speaker-listener"))
    table = [["game", "training", "the game's own code", "ratio", "target"]]
    for name, runs in found.items():
        whole, own = (median(x[part] for x in runs) for part in ("training", "game"))
        ratio = whole / own
        table.append(
            [name, f"{whole:,.0f}", f"{own:,.0f}", f"{ratio:.2f}", f"1.3: {met(ratio <= 1.3)}"]
        )
    return flat(found), table
