"""Render the saved results as Markdown, between the markers in two pages.

`benchmarks/TARGETS.md` gets every table whole, and `docs/results.md` what `manual.py` picks.
"""

import argparse
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from statistics import fmean, median

import numpy as np

from benchmarks import campaigns, cases, from_rule, measures, process, store
from benchmarks import verdicts as judged
from benchmarks.cases import LearningCase, Peer, Target
from benchmarks.games import tables as games
from benchmarks.limits.tables import limits
from benchmarks.logs import tables as logs
from benchmarks.manual import VIEWS
from benchmarks.measures import Runs
from benchmarks.minutes.tables import from_mpc, minutes, optima, standard
from benchmarks.sets.table import sets
from benchmarks.store import Result
from benchmarks.tabling import Tabled, flat, met
from benchmarks.untuned import tables
from benchmarks.untuned.tasks import REPORTING
from tolman.judging.intervals import ALPHA, seeds_reach
from tolman.judging.words import counted
from tools.markdown import replace_section, table

MISSING = "–"
SPEED_COLUMNS = [
    "case", "peer", "runs", "seconds", "speed-up", "spread", "steady steps/s", "peak MiB",
    "return", "peer threads", "target",
]  # fmt: skip
LEARNING_COLUMNS = [
    "case", "steps", "return by seed", "mean", "95% interval", "success by seed", "published",
    "seconds", "target",
]  # fmt: skip
MEASURE_NAMES = {
    "speedup": "speed-up",
    "throughput": "steady steps/s",
    "same": "same policy",
    "solved": "runs at {level:g}",
    "seconds_to": "seconds to {level:g}",
}


def main() -> None:
    options = _parser().parse_args()
    readers = {
        "untuned": untuned,
        "minutes": minutes, "from-mpc": from_mpc, "optima": optima, "standard": standard,
        "verdicts": judged.table, "compare": judged.coverage_table,
        "from-rule": from_rule.table,
        **logs.TABLES, "limits": limits, "sets": sets, "games": games.games,
        "games-speed": games.speed, "speed": speed, "learning": learning, **campaigns.TABLES,
    }  # fmt: skip
    found = {name: read(options.results) for name, read in readers.items()}
    _update(options.targets, {name: rendered(x) for name, x in found.items()})
    _update(options.page, {name: for_manual(name, found[name]) for name in VIEWS})


def rendered(tabled: Tabled) -> str:
    """The whole table, and what it was measured on."""
    results, (columns, *rows) = tabled
    return "\n\n".join([table(columns, rows), *_setups(results)])


def for_manual(name: str, tabled: Tabled) -> str:
    columns, *rows = VIEWS[name].of(tabled[1])
    return table(columns, rows)


def speed(results: Path) -> Tabled:
    found = [
        (result, peer)
        for case in cases.speed_cases().values()
        for result in store.load_speed(results, case.name)
        for peer in case.peers
        if peer.name in result["peers"]
    ]
    return [result for result, _ in found], [SPEED_COLUMNS, *(_speed_row(*x) for x in found)]


def learning(results: Path) -> Tabled:
    known = cases.learning_cases()
    seeds = {name: store.load_seeds(results, name) for name in known}
    rows = [_learning_row(case, seeds) for name, case in known.items() if seeds[name]]
    return flat(seeds), [LEARNING_COLUMNS, *rows]


def untuned(results: Path) -> Tabled:
    labels = {"`auto`": "auto", "Stable-Baselines3's PPO": "sb3-ppo"}
    sides = {name: tables.saved(results, label, REPORTING) for name, label in labels.items()}
    return flat(sides["`auto`"]), tables.side_by_side(sides)


def _update(path: Path, sections: Mapping[str, str]) -> None:
    try:
        page = path.read_text("utf-8")
        for name, text in sections.items():
            page = replace_section(page, name, text)
    except (FileNotFoundError, ValueError) as error:
        sys.exit(f"Cannot update {path}: {error}")
    path.write_text(page, "utf-8")


def _speed_row(result: Result, peer: Peer) -> list[str]:
    side, label = result["peers"][peer.name], result["label"]
    ours, theirs = result["ours"]["runs"], side["runs"]
    speedup = measures.ratio("speedup", ours, theirs)
    alike = peer.job.steps == cases.speed_cases()[result["case"]].ours.steps
    targets = [target for target in peer.targets if target.label in (None, label)]
    return [
        result["case"] + (f" ({label})" if label else ""),
        peer.name,
        _run_count(ours, theirs),
        _pair(ours, theirs, "seconds", ".1f"),
        f"{speedup.median:.2f}×" if alike else MISSING,
        f"{speedup.low:.2f}–{speedup.high:.2f}" if alike else MISSING,
        _pair(ours, theirs, "steps_per_second", ",.0f"),
        _pair(ours, theirs, "peak_mib", ",.0f"),
        _pair(ours, theirs, "mean_return", ",.0f"),
        str(side["threads"] or "default"),
        "<br>".join(_verdict(t, measures.speed_value(t, ours, theirs)) for t in targets),
    ]


def _learning_row(case: LearningCase, every: dict[str, list[Result]]) -> list[str]:
    seeds = every[case.name]
    returns = [seed["mean_return"] for seed in seeds]
    verdicts = [
        _verdict(target, measures.learning_value(target, seeds, every.get(target.relative_to, [])))
        for target in case.targets
    ]
    return [
        case.name,
        f"{max(seed['steps'] for seed in seeds):,}",
        ", ".join(map(_figure, returns)),
        _figure(fmean(returns)),
        " to ".join(map(_figure, _interval(returns))),
        ", ".join(f"{x:.0%}" for seed in seeds if (x := seed["success_rate"]) is not None)
        or MISSING,
        case.published or MISSING,
        f"{median(seed['seconds'] for seed in seeds):.0f}",
        "<br>".join(verdicts) or MISSING,
    ]


def _interval(values: list[float]) -> tuple[float, ...]:
    """Student's, for the mean."""
    reach = seeds_reach(np.array(values), ALPHA)
    return fmean(values) - reach, fmean(values) + reach


def _run_count(ours: Runs, theirs: Runs) -> str:
    if not measures.is_race(ours):
        return str(len(ours))
    reached = " / ".join(str(sum(run["reached"] for run in runs)) for runs in (ours, theirs))
    return f"{len(ours)} ({reached} reached it)"


def _pair(ours: Runs, theirs: Runs, field: str, style: str) -> str:
    average = fmean if field == "mean_return" else median
    sides = ([run[field] for run in runs] for runs in (ours, theirs))
    return " / ".join(MISSING if None in side else format(average(side), style) for side in sides)


def _verdict(target: Target, value: float | None) -> str:
    name = MEASURE_NAMES.get(target.measure, target.measure).format(level=target.level)
    bounds = {"≥": target.at_least, "≤": target.at_most}
    wanted = [f"{sign} {_amount(target, at, 'g')}" for sign, at in bounds.items() if at is not None]
    goal = " ".join([name, *wanted, *([f"{target.relative_to}'s"] if target.relative_to else [])])
    if value is None:
        return f"{goal}: **not shown**"
    return f"{goal}: {met(target.is_met(value))} ({_amount(target, value)})"


def _amount(target: Target, value: float, style: str | None = None) -> str:
    if target.measure in ("same", "solved", "success"):
        return f"{value:.0%}"
    digits = format(value, style) if style else _figure(value)
    return f"{digits}×" if target.relative_to or target.measure in measures.RATIOS else digits


def _figure(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.2f}"


def _setups(results: list[Result]) -> list[str]:
    """A line for each machine and set of versions, with the commits measured on it."""
    commits: dict[str, list[str]] = {}
    for result in results:
        setup = f"{result['cpu']}, {counted(result['cores'], 'core')}; {_versions(result)}"
        commits.setdefault(setup, []).append(result["commit"])
    return [f"{setup}; at {', '.join(_distinct(found))}." for setup, found in commits.items()]


def _versions(result: Result) -> str:
    return ", ".join(f"{name} {version}" for name, version in result["versions"].items())


def _distinct(items: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(items))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    add = parser.add_argument
    add("--results", type=Path, default=store.RESULTS, help="the folder of results")
    add("--page", type=Path, default=process.ROOT / "docs/results.md", help="the page to update")
    add("--targets", type=Path, default=process.ROOT / "benchmarks/TARGETS.md", help="the other")
    return parser


if __name__ == "__main__":
    main()
