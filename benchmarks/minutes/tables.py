"""What minutes of `auto` gained, between each task's tuned rule and its reference."""

from pathlib import Path
from statistics import fmean, median

from benchmarks import seeds, store
from benchmarks.minutes.tasks import FROM_MPC, TASKS
from benchmarks.store import Result
from benchmarks.tabling import Tabled, flat, met
from tolman.judging.difference import Difference

_LEAST_ROOM, _LEAST_SHARE = 0.01, 0.6
_COLUMNS = [
    "task", "room", "from the reference", "share of the room", "against the rule", "winner",
    "seconds", "target",
]  # fmt: skip


def minutes(results: Path) -> Tabled:
    found = seeds.saved(results, "minutes", [k for k, x in TASKS.items() if x.half == "reporting"])
    rows = [
        _row(name, runs, store.load(results / "minutes" / name / "baselines.json"))
        for name, runs in found.items()
    ]
    return flat(found), [_COLUMNS, *rows]


def from_mpc(results: Path) -> Tabled:
    found, rows = seeds.saved(results, "minutes", [FROM_MPC]), []
    for run in flat(found):
        baselines = store.load(results / "minutes" / "battery" / "baselines.json")
        rule, mpc, ours = (
            fmean(x["returns"]) - run["idle"]
            for x in (baselines["rule"], baselines["reference"], run)
        )
        figures = [*(f"{x:.0f}" for x in (rule, mpc, ours)), f"{ours / mpc:.0%}"]
        winner, target = run["leaderboard"][0]["candidate"], f"95%: {met(ours >= 0.95 * mpc)}"
        rows.append([str(run["seed"]), *figures, winner, target])
    columns = [
        "seed",
        "rule saves",
        "MPC saves",
        "policy saves",
        "of the MPC's",
        "winner",
        "target",
    ]
    return flat(found), [columns, *rows]


def _row(name: str, runs: list[Result], baselines: Result) -> list[str]:
    rule, best = (fmean(baselines[x]["returns"]) for x in ("rule", "reference"))
    room, means = (best - rule) / abs(best), [fmean(x["returns"]) for x in runs]
    shares = [(x - rule) / (best - rule) for x in means]
    verdicts = [Difference.of(x["returns"], baselines["rule"]["returns"]).verdict for x in runs]
    is_met = median(shares) >= _LEAST_SHARE and set(verdicts) == {"win"}
    for key, limit in TASKS[name].limits.items():
        costs = [x["costs"][key] for x in runs]
        verdicts = [
            f"{x}, {key} {y:.2g} of {limit:g}" for x, y in zip(verdicts, costs, strict=True)
        ]
        is_met = is_met and max(costs) <= limit
    has_room = room >= _LEAST_ROOM
    return [
        name,
        f"{room:.1%}",
        "; ".join(f"{(best - x) / abs(best):.1%}" for x in means),
        "; ".join(f"{x:.2f}" for x in shares) if has_room else "–",
        "; ".join(verdicts),
        "; ".join(x["leaderboard"][0]["candidate"] for x in runs),
        "; ".join(f"{x['seconds']:.0f}" for x in runs),
        f"a win, and a share of {_LEAST_SHARE}: {met(is_met)}" if has_room else "",
    ]
