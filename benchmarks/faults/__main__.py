"""Run one part of the fault campaign, and save what it found."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks import provenance, store
from benchmarks.faults import endings, kills, mutations, saving

PARTS = {
    "endings": endings.campaign,
    "kills": kills.campaign,
    "mutations": mutations.campaign,
    "saving": saving.measure,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.faults", description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument(
        "--results", type=Path, default=store.RESULTS, help="the folder for results"
    )
    options, machine = parser.parse_args(), provenance.describe(Path(sys.executable))
    with tempfile.TemporaryDirectory(prefix="tolman-faults-") as folder:
        result = PARTS[options.part](Path(folder))
    store.save({**result, **machine}, options.results / "faults" / f"{options.part}.json")
    print(result)
    sys.exit(bool(result.get("failures")))


if __name__ == "__main__":
    main()
