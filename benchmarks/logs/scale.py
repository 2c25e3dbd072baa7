"""The time and the memory that reading a large CSV file takes, in a process of its own."""

import json
import resource
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import process
from benchmarks.store import Result

ROWS = (1_250_000, 5_000_000)
SENSORS = ["level", "price", "inflow", "outside", "pressure", "wear"]


def measure() -> Result:
    with tempfile.TemporaryDirectory(prefix="tolman-benchmark-") as folder:
        return {"tables": [_measure(Path(folder, "log.csv"), rows) for rows in ROWS]}


def _measure(path: Path, rows: int) -> Result:
    import duckdb

    numbers = ", ".join(f"round(100 * random(), 4) AS {x}" for x in [*SENSORS, "power", "profit"])
    columns = f"i // 96 AS day, i % 96 AS step, {numbers}, i % 960 = 95 AS tripped"
    duckdb.execute("SET enable_progress_bar = false")
    duckdb.execute(f"COPY (SELECT {columns} FROM range({rows}) t(i)) TO $to", {"to": str(path)})
    answer = process.run([sys.executable, "-m", __name__, path]).stdout
    return {"rows": rows, "file_mib": path.stat().st_size / 2**20, **json.loads(answer)}


def _read(path: str) -> Result:
    from tolman import read_episodes

    began = time.process_time()
    episodes = read_episodes(
        path, observation=SENSORS, action="power", reward="profit", episode="day", time="step",
        terminated="tripped",
    )  # fmt: skip
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    return {"steps": episodes.steps, "cpu_seconds": time.process_time() - began, "peak_mib": peak}


if __name__ == "__main__":
    print(json.dumps(_read(sys.argv[1])))
