"""Two real logs of one A/B test: the men's campaign of the Open Bandit Dataset (Saito et al.).

They are not included here. The wheel of `obp` 0.4.1 has them, as two files called `men.csv`.
Save the uniform policy's log as `random-men.csv`, and Thompson sampling's as `bts-men.csv`. Give
their folder as `--data`, or to the tests as the environment variable `OPEN_BANDIT`.
"""

import json
import sys
from pathlib import Path

from benchmarks import process
from benchmarks.store import Result

COLUMNS = ["--action", "item_id", "--reward", "click", "--propensity", "propensity_score"]
LOGS = "random-men.csv", "bts-men.csv"


def open_bandit(folder: Path) -> Result:
    """From the command line: each policy from the other's log, and two fixed policies from both."""
    uniform, thompson = (folder.absolute() / name for name in LOGS)
    experiment = {
        "uniform from Thompson's log": _evaluate(thompson, "uniform", "--context", "position"),
        "Thompson from the uniform log": _evaluate(
            uniform, f"frequencies:{thompson}", "--context", "position"
        ),
    }
    fixed = {
        f"{log.name} {target}": _evaluate(log, target, "--estimators", "ips,snips")
        for log in (uniform, thompson)
        for target in ("uniform", "constant:0")
    }
    return {"experiment": experiment, "logs": fixed}


def _evaluate(log: Path, target: str, *options: str) -> Result:
    command = [sys.executable, "-m", "tolman", "bandit", "evaluate", log, "--target", target]
    found = json.loads(process.run([*command, *COLUMNS, *options, "--json"]).stdout)
    kept = "estimates", "logged", "observed", "difference", "effective_sample_size"
    return {key: found[key] for key in kept}
