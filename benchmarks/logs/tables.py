"""Tables of the saved results. Each gives the results that it read, and then its lines."""

from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean

from scipy.stats import spearmanr

from benchmarks import store
from benchmarks.plants import NON_LINEAR, PLANTS, TUNING
from benchmarks.store import Result
from benchmarks.tabling import Tabled, figures, flat, met
from tolman.auto.recorded import IN_MODEL


def alone(results: Path) -> Tabled:
    """A rule's log is to be beaten, and the rule approached. Hopper's, and its clone, are to be
    beaten."""
    found = dict(_by_task(results, "alone"))
    table = [["log", "its return", "the rule", "`bc`", "`iql`", "target"]]
    for name, seeds in found.items():
        log, rule = fmean(x["log"] for x in seeds), seeds[0]["rule"]
        clones, ours = ([x["policies"][y]["return"] for x in seeds] for y in ("bc", "iql"))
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
    headings = ["error for `iql`", "true returns of five policies", "their mean absolute error"]
    table = [["log", "warned of", *headings, "rank correlation", "target"]]
    for name, seeds in found.items():
        own = [x["policies"]["iql"]["estimate"] - x["policies"]["iql"]["return"] for x in seeds]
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


def gains(results: Path) -> Tabled:
    """Costs are shares of the logged controller's, on the same long runs with no manual moves."""
    found = {k: x for k, x in _by_task(results, "verdicts") if k in PLANTS}
    costs = ["cost of `auto`", "of the retuned controller", "`auto`'s worst run"]
    table = [["plant", *costs, "share of the retuned gain", "CPU seconds", "target"]]
    for name, seeds in found.items():
        rule = fmean(seeds[0]["rule_runs"])
        ours, theirs = ([x[side] / rule for x in seeds] for side in ("return", "retuned"))
        worst = max(a / b for x in seeds for a, b in zip(x["runs"], x["rule_runs"], strict=True))
        share, least = (1 - fmean(ours)) / (1 - fmean(theirs)), 1 if name in NON_LINEAR else 0.85
        row = [_shares(ours), _shares(theirs), _shares([worst]), f"{share:.1%}"]
        seconds = f"{fmean(x['training_cpu_seconds'] for x in seeds):.0f}"
        target = f"over {least:.0%}, and no worse run: {met(share > least and worst <= 1)}"
        table.append([f"{name} (tuning)" if name in TUNING else name, *row, seconds, target])
    return flat(found), table


def verdicts(results: Path) -> Tabled:
    """A real gain is the true return less the logged behaviour's."""
    found = dict(_by_task(results, "verdicts"))
    headings = ["wins", "false wins", "intervals that hold the truth", "gains over 20% called"]
    table = [["logs", "count", *headings, "least rank correlation", "target"]]
    moved = {name: x for name, x in found.items() if not name.endswith("-still")}
    groups = {
        "plants, with manual moves": {k: x for k, x in moved.items() if k in PLANTS},
        "operations, with noise": {k: x for k, x in moved.items() if k not in PLANTS},
        "either, with no exploration": {k: x for k, x in found.items() if k not in moved},
        "all": found,
    }
    table += [[name, *_verdicts_row(flat(x))] for name, x in groups.items() if x]
    return flat(found), table


def _verdicts_row(runs: list[Result]) -> list[str]:
    gained = [(x, x["return"] - x["logged"]) for x in runs]
    false = [gain <= 0 for x, gain in gained if x["verdict"] == "win"]
    held = [x["gain_low"] <= gain <= x["gain_high"] for x, gain in gained if "gain" in x]
    called = [x["verdict"] == "win" for x, gain in gained if gain > 0.2 * abs(x["logged"])]
    given = [[x for x in run.get("five", []) if not x["is_doubted"]] for run in runs]
    ranks = [
        spearmanr([x["estimate"] for x in each], [x["return"] for x in each]).statistic
        for each in given
        if len(each) > 2
    ]
    checks = {
        "false wins": sum(false) <= len(false) / 20,
        "intervals": sum(held) >= 0.9 * len(held) if held else None,
        "gains": sum(called) >= 0.8 * len(called) if called else None,
        "ranks": round(min(ranks), 6) >= 0.8 if ranks else None,
    }
    counts = [f"{sum(x)} of {len(x)}" if x else "–" for x in (held, called)]
    least = _shares([min(ranks)]) if ranks else "–"
    target = "; ".join(f"{name}: {met(x)}" for name, x in checks.items() if x is not None)
    return [str(len(runs)), str(len(false)), str(sum(false)), *counts, least, target]


def _shares(values: list[float]) -> str:
    return "; ".join(f"{x:.2f}" for x in values)


def slow(results: Path) -> Tabled:
    """Costs are shares of the logged controller's."""
    found = dict(_by_task(results, "slow"))
    table = [["plant", "trained in a model", "the best other candidate", "winner"]]
    for name, seeds in found.items():
        costs = [{k: x / seed["rule"] for k, x in seed["candidates"].items()} for seed in seeds]
        modelled = "; ".join(f"{x[IN_MODEL]:.2f}" if IN_MODEL in x else "–" for x in costs)
        others = [min(x for k, x in each.items() if k != IN_MODEL) for each in costs]
        table.append([name, modelled, _shares(others), "; ".join(x["winner"] for x in seeds)])
    return flat(found), table


def identification(results: Path) -> Tabled:
    found = store.load(results / "logs" / "identification.json")
    year, motor = found["year"], found["motor"]
    cost = f"It takes {year['cpu_seconds']:.0f} CPU seconds and {year['peak_mib']:,.0f} MiB."
    is_met = year["cpu_seconds"] < 120 and year["peak_mib"] < 2048
    errors = (
        "Held-out forecasts are off by {one_step:,.0f} after one step, and by {many_steps:,.0f} "
        "after {horizon}. Assuming no change is off by {unchanged:,.0f}."
    ).format(**motor)
    return [found], [
        ["log", "steps", "`identify`", "target"],
        ["A year with 30 columns", f"{year['steps']:,}", cost, f"2 minutes, 2 GiB: {met(is_met)}"],
        ["A real motor's speed", f"{motor['steps']:,}", errors, ""],
    ]


TABLES: dict[str, Callable[[Path], Tabled]] = {
    f"logs-{table.__name__}": table
    for table in (gains, verdicts, identification, slow, alone, estimates, beside, scale)
}


def _by_task(results: Path, part: str) -> Iterator[tuple[str, list[Result]]]:
    for folder in sorted((results / "logs" / part).iterdir()):
        yield folder.name, [store.load(path) for path in sorted(folder.glob("seed-*.json"))]
