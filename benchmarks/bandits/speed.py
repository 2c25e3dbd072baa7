"""The cost of one choice, and of judging a long log."""

import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import duckdb
import numpy as np

from benchmarks import process
from benchmarks.store import Result
from tolman.bandit import LinearEpsilonGreedy, LinUCB

ACTIONS, FEATURES, EPSILON = 20, 30, 0.05
EVALUATE = """
import sys, time, duckdb, sklearn.linear_model, tolman.bandit
path, *estimators = sys.argv[1:]
duckdb.execute("SET enable_progress_bar = false")
start = time.process_time()
query = "SELECT avg(reward / propensity), count(DISTINCT action) FROM query_table(?)"
duckdb.execute(query, [path]).fetchall()
middle = time.process_time()
tolman.bandit.evaluate(path, "uniform", estimators=estimators)
print(middle - start, time.process_time() - middle)
"""
LONG_LOG = """
SELECT 'item-' || (random() * 33)::INTEGER AS action, (random() < 0.05)::INTEGER AS reward,
    0.01 + random() / 20 AS propensity
FROM range($rows)
"""


def choose() -> Result:
    """The CPU time of `choose`, over that of the same arithmetic with no checks and no record."""
    rng = np.random.default_rng(0)
    context, weights = rng.normal(size=FEATURES), rng.normal(size=(ACTIONS, FEATURES))
    inverses = np.tile(np.eye(FEATURES), (ACTIONS, 1, 1))

    def pick(scores: np.ndarray) -> tuple[int, float]:
        best = int(scores.argmax())
        action = int(rng.integers(ACTIONS)) if rng.random() < EPSILON else best
        return action, EPSILON / ACTIONS + (1 - EPSILON) * (action == best)

    calls = {
        "bare LinearEpsilonGreedy": lambda: pick(weights @ context),
        "bare LinUCB": lambda: pick(
            weights @ context + 0.5 * np.sqrt(inverses @ context @ context)
        ),
    }
    for kind in LinearEpsilonGreedy, LinUCB:
        bandit = kind(ACTIONS, features=FEATURES, epsilon=EPSILON, seed=0)
        contexts = rng.normal(size=(1000, FEATURES))
        bandit.update(contexts, rng.integers(ACTIONS, size=1000), rng.random(1000))
        calls[kind.__name__] = partial(bandit.choose, context)
    times = _microseconds(calls)
    ratios = {
        name: times[name] / times[f"bare {name}"] for name in times if f"bare {name}" in times
    }
    return {"times_bare": ratios}


def _microseconds(calls: dict[str, Callable[[], object]]) -> dict[str, float]:
    """The median of 15 interleaved rounds of 1,000 calls."""
    rounds = [
        [timeit.timeit(call, timer=time.process_time, number=1000) for call in calls.values()]
        for _ in range(15)
    ]
    return dict(zip(calls, 1000 * np.median(rounds, axis=0), strict=True))


def scale() -> Result:
    """`evaluate` on a file, each time in a new process: its CPU time, and its peak memory."""
    results, weighted = {}, ["ips", "snips"]
    for suffix, names in ("csv", weighted), ("parquet", weighted), ("csv", [*weighted, "dm", "dr"]):
        small, large = (_evaluate_long_log(rows, suffix, names) for rows in (10**6, 10**7))
        results[f"{suffix} {','.join(names)}"] = {
            "times_one_query": large["seconds"] / large["query"],
            "growth": large["seconds"] / small["seconds"],
            "peak_mib": large["peak_mib"],
        }
    return results


def _evaluate_long_log(rows: int, suffix: str, estimators: list[str]) -> Result:
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as database:
        path = str(Path(folder, f"log.{suffix}"))
        copy = f"COPY ({LONG_LOG}) TO $path (FORMAT {suffix})"
        database.execute(copy, {"rows": rows, "path": path})
        run = process.run(
            [sys.executable, "-c", EVALUATE, path, *estimators], process.thread_variables(1)
        )
    query, seconds = map(float, run.stdout.split())
    return {"seconds": seconds, "query": query, "peak_mib": run.peak_mib}
