"""Render the saved results as Markdown, between the markers in `docs/results.md`."""

import argparse
import sys
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean, median

import tolman
from benchmarks import campaigns, cases, measures, process, store
from benchmarks.cases import LearningCase, Peer, Target
from benchmarks.measures import Runs
from benchmarks.store import Result
from benchmarks.untuned import tables
from benchmarks.untuned.tasks import REPORTING
from tools.markdown import replace_section, table

MISSING = "–"
SPEED_COLUMNS = [
    "case", "peer", "runs", "seconds", "speed-up", "spread", "steady steps/s", "peak MiB",
    "return", "peer threads", "CPU", "target",
]  # fmt: skip
LEARNING_COLUMNS = [
    "case", "steps", "return by seed", "mean", "95% interval", "success by seed", "published",
    "seconds", "target",
]  # fmt: skip
SPEED_LEGEND = (
    "Pairs read Tolman / peer. Returns are means and other figures medians; the spread is the "
    "lowest and highest speed-up among the repeats."
)
MEASURE_NAMES = {
    "speedup": "speed-up",
    "throughput": "steady steps/s",
    "same": "same policy",
    "solved": "runs at {level:g}",
    "seconds_to": "seconds to {level:g}",
}


def main() -> None:
    options = _parser().parse_args()
    sections = {"speed": speed(options.results), "learning": learning(options.results)}
    sections["untuned"] = untuned(options.results)
    for name, read in campaigns.TABLES.items():
        results, (columns, *rows) = read(options.results)
        sections[name] = "\n\n".join([table(columns, rows), *_setups(results)])
    if options.print:
        print("\n\n".join(sections.values()))
        return
    try:
        page = options.page.read_text()
        for name, text in sections.items():
            page = replace_section(page, name, text)
    except (FileNotFoundError, ValueError) as error:
        sys.exit(f"Cannot update {options.page}: {error}")
    options.page.write_text(page)


def speed(results: Path) -> str:
    found = [
        (result, peer)
        for case in cases.speed_cases().values()
        for result in store.load_speed(results, case.name)
        for peer in case.peers
        if peer.name in result["peers"]
    ]
    if not found:
        return "No results yet: run `python -m benchmarks.speed`."
    rows = table(SPEED_COLUMNS, [_speed_row(result, peer) for result, peer in found])
    peers = [result["peers"][peer.name] for result, peer in found if peer.job.library != "tolman"]
    notes = [SPEED_LEGEND, *_setups([result for result, _ in found])]
    notes += _distinct(f"Peers: {_versions(peer)}." for peer in peers)
    return "\n\n".join([rows, *notes])


def learning(results: Path) -> str:
    known = cases.learning_cases()
    seeds = {name: store.load_seeds(results, name) for name in known}
    rows = [_learning_row(case, seeds) for name, case in known.items() if seeds[name]]
    if not rows:
        return "No results yet: run `python -m benchmarks.learning`."
    setups = _setups([seed for runs in seeds.values() for seed in runs])
    return "\n\n".join([table(LEARNING_COLUMNS, rows), *setups])


def untuned(results: Path) -> str:
    labels = {"`auto`": "auto", "Stable-Baselines3's PPO": "sb3-ppo"}
    sides = {name: tables.saved(results, label, REPORTING) for name, label in labels.items()}
    if not (ours := [run for runs in sides["`auto`"].values() for run in runs]):
        return "No results yet: run `make bench-untuned`."
    return "\n\n".join([tables.side_by_side(sides), *_setups(ours)])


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
        _processor(result),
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
        f"{median(seed['seconds'] for seed in seeds):.0f} ({_processor(seeds[0])})",
        "<br>".join(verdicts) or MISSING,
    ]


def _processor(result: Result) -> str:
    return next((x for x in ("EPYC", "Xeon") if x in result["cpu"]), result["cpu"])


def _interval(values: list[float]) -> tuple[float, ...]:
    """Student's, for the mean."""
    return tolman.Evaluation(values, [], {}).ci95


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
    return f"{goal}: {'met' if target.is_met(value) else '**missed**'} ({_amount(target, value)})"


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
        setup = f"{result['cpu']}, {result['cores']} cores; {_versions(result)}"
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
    add("--print", action="store_true", help="print the tables and leave the page alone")
    return parser


if __name__ == "__main__":
    main()
