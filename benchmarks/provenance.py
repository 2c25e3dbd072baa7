"""What a result was measured on: hardware, package versions and Tolman's commit."""

import json
import platform
import sys
from pathlib import Path
from typing import Any

from benchmarks import process

SHARED_PACKAGES = ["numpy", "jax", "gymnasium", "mujoco", "ale-py"]
PEER_PACKAGES = [
    "stable-baselines3",
    "sb3-contrib",
    "sbx-rl",
    "rejax",
    "gymnax",
    "torch",
    "rltools",
]
LIST_VERSIONS = """
import importlib.metadata, json, platform
found = {d.name.lower().replace("_", "-"): d.version for d in importlib.metadata.distributions()}
print(json.dumps({**found, "python": platform.python_version()}))
"""


def describe(python: Path) -> dict[str, Any]:
    return {"cpu": cpu_model(), "cores": cores(), "commit": commit(), "versions": versions(python)}


def cores() -> int:
    """Another process counts them. That imports NumPy, which would add to each child's peak."""
    code = "from tolman.remote.threads import cores; print(cores())"
    return int(process.run([sys.executable, "-c", code]).stdout)


def versions(python: Path, peer: bool = False) -> dict[str, str]:
    found = json.loads(process.run([python, "-c", LIST_VERSIONS]).stdout)
    wanted = ["python", *(PEER_PACKAGES if peer else ["tolman"]), *SHARED_PACKAGES]
    return {name: found[name] for name in wanted if name in found}


def cpu_model() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(models, platform.processor() or platform.machine())


def commit() -> str:
    """The short hash, marked if the library has changed since."""
    try:
        head = process.run(["git", "rev-parse", "--short", "HEAD"]).stdout.strip()
        changes = process.run(["git", "status", "--porcelain", "src", "native"]).stdout
    except (FileNotFoundError, process.CommandError):  # A source archive, or no git.
        return "unknown"
    return f"{head}+changes" if changes else head
