"""Tables of the saved results. Each gives the results that it read, and then its lines."""

from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean

from scipy.stats import spearmanr

from benchmarks import store
from benchmarks.store import Result
from benchmarks.tabling import Tabled, figures, flat, met


def alone(results: Path) -> Tabled:
    """A rule's log is to be beaten, and the rule approached. Hopper's, and its clone, are to be
    beaten."""
    found = dict(_by_task(results, "alone"))
    table = [["log", "its return", "the rule", "`bc`", "`auto`", "target"]]
    for name, seeds in found.items():
        log, rule = fmean(x["log"] for x in seeds), seeds[0]["rule"]
        clones, ours = ([x["policies"][y]["return"] for x in seeds] for y in ("bc", "auto"))
        if rule is None:
            target = f"beats the log and `bc`: {met(fmean(ours) > max(log, fmean(clones)))}"
        else:
            is_met = min(ours) > log and min(ours) >= rule - 0.05 * abs(rule)
            target = f"beats the log, within 5% of the rule: {met(is_met)}"
        table.append([name, *map(figures, ([log], [rule], clones, ours)), target])
    return flat(found), table


def estimates(results: Path) -> Tabled:
    """An error is an estimate minus the return in the simulator."""
    found = dict(_by_task(results, "alone"))
    headings = ["error for `auto`", "true returns of five policies", "their mean absolute error"]
    table = [["log", "warned of", *headings, "rank correlation", "target"]]
    for name, seeds in found.items():
        own = [x["policies"]["auto"]["estimate"] - x["policies"]["auto"]["return"] for x in seeds]
        sets = [[*x["policies"].values()] for x in seeds if len(x["policies"]) == 5]
        if not sets:
            table.append([name, _warned_of(seeds), figures(own), *["–"] * 4])
            continue
        truths = [[x["return"] for x in five] for five in sets]
        errors = [fmean(abs(x["estimate"] - x["return"]) for x in five) for five in sets]
        ranks = [
            spearmanr(true, [x["estimate"] for x in five]).statistic
            for true, five in zip(truths, sets, strict=True)
        ]
        span = " to ".join(figures([x(map(x, truths))]) for x in (min, max))
        shown, is_met = ", ".join(f"{x:.2f}" for x in ranks), round(fmean(ranks), 6) >= 0.8
        row = [figures(own), span, figures(errors), shown, f"0.8: {met(is_met)}"]
        table.append([name, _warned_of(seeds), *row])
    return flat(found), table


def _warned_of(seeds: list[Result]) -> str:
    """How many of the errors over a tenth of the log's return came with a warning."""
    warned = [
        x["warned"]
        for seed in seeds
        for x in seed["policies"].values()
        if "estimate" in x and abs(x["estimate"] - x["return"]) > 0.1 * abs(seed["log"])
    ]
    return f"{sum(warned)} of {len(warned)}"


def beside(results: Path) -> Tabled:
    found = dict(_by_task(results, "beside"))
    table = [["task", "steps", "without data", "with data, in half the steps", "target"]]
    for name, seeds in found.items():
        without, with_data = ([x[side] for x in seeds] for side in ("without", "with"))
        target = f"a mean as high: {met(fmean(with_data) >= fmean(without))}"
        table.append([name, f"{seeds[0]['steps']:,}", *map(figures, (without, with_data)), target])
    return flat(found), table


def scale(results: Path) -> Tabled:
    found = store.load(results / "logs" / "scale.json")
    table = [
        ["rows", "columns", "file MiB", "CPU seconds", "µs for each cell", "peak MiB", "target"]
    ]
    for x in found["tables"]:
        size, seconds = (x["rows"], x["columns"], x["file_mib"]), x["cpu_seconds"]
        numbers = *size, seconds, 1e6 * seconds / (x["rows"] * x["columns"]), x["peak_mib"]
        target = f"under 2 GiB: {met(x['peak_mib'] < 2048)}" if x["rows"] <= 5_000_000 else ""
        table.append([*map(format, numbers, [",", ",", ",.0f", ".1f", ".2f", ",.0f"]), target])
    return [found], table


TABLES: dict[str, Callable[[Path], Tabled]] = {
    "logs-alone": alone, "logs-estimates": estimates, "logs-beside": beside, "logs-scale": scale,
}  # fmt: skip


def _by_task(results: Path, part: str) -> Iterator[tuple[str, list[Result]]]:
    for folder in sorted((results / "logs" / part).iterdir()):
        yield folder.name, [store.load(path) for path in sorted(folder.glob("seed-*.json"))]
