"""The time and the memory that reading a long or a wide CSV file takes, in a process of its own."""

import json
import resource
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import process
from benchmarks.store import Result

SHAPES = ((2_500_000, 6), (5_000_000, 6), (10_000_000, 6), (5_000, 500), (5_000, 2_000))
"""Rows and sensors. Five more columns hold the episode, time, action, reward and termination."""


def measure() -> Result:
    with tempfile.TemporaryDirectory(prefix="tolman-benchmark-") as folder:
        return {"tables": [_measure(Path(folder, "log.csv"), *shape) for shape in SHAPES]}


def _measure(path: Path, rows: int, sensors: int) -> Result:
    import duckdb

    names = [*(f"sensor{number}" for number in range(sensors)), "power", "profit"]
    numbers = ", ".join(f"round(100 * random(), 4) AS {name}" for name in names)
    columns = f"i // 96 AS day, i % 96 AS step, {numbers}, i % 960 = 95 AS tripped"
    duckdb.execute("SET enable_progress_bar = false")
    duckdb.execute(f"COPY (SELECT {columns} FROM range({rows}) t(i)) TO $to", {"to": str(path)})
    answer = process.run([sys.executable, "-m", __name__, path]).stdout
    size = {"rows": rows, "columns": sensors + 5, "file_mib": path.stat().st_size / 2**20}
    return size | json.loads(answer)


def _read(path: str) -> Result:
    from tolman import read_episodes

    began = time.process_time()
    episodes = read_episodes(
        path,
        observation="sensor*",
        action="power",
        reward="profit",
        episode="day",
        time="step",
        terminated="tripped",
    )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    return {"steps": episodes.steps, "cpu_seconds": time.process_time() - began, "peak_mib": peak}


if __name__ == "__main__":
    print(json.dumps(_read(sys.argv[1])))
