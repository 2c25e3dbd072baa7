"""Run a command to its end, measuring it from outside."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tolman.remote.threads import THREAD_VARIABLES

ROOT = Path(__file__).resolve().parent.parent
RSS_UNITS_PER_MIB = 2**20 if sys.platform == "darwin" else 2**10

Command = Sequence[str | Path]


class CommandError(Exception):
    """A command exited with a failure; the message holds the end of what it said."""


@dataclass(frozen=True)
class Finished:
    seconds: float
    peak_mib: float  # Of the largest single process: workers are not added to their parent.
    stdout: str


def run(command: Command, variables: Mapping[str, str] | None = None) -> Finished:
    """Time `command` from launch to exit, in the repository root."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start = time.perf_counter()
        child = subprocess.Popen(
            command, cwd=ROOT, env=_environment(variables or {}), stdout=stdout, stderr=stderr
        )
        _, status, usage = os.wait4(child.pid, 0)  # Only wait4 gives one child's own peak.
        seconds = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        stdout.seek(0)
        stderr.seek(0)
        if child.returncode:
            words = shlex.join(map(str, command))
            raise CommandError(f"{words} exited {child.returncode}:\n{stderr.read()[-3000:]}")
        return Finished(seconds, usage.ru_maxrss / RSS_UNITS_PER_MIB, stdout.read())


def thread_variables(threads: int | None) -> dict[str, str]:
    """Unlike the library's, these overrule the caller's environment."""
    return {} if threads is None else dict.fromkeys(THREAD_VARIABLES, str(threads))


def _environment(variables: Mapping[str, str]) -> dict[str, str]:
    """The caller's environment, less whatever would tune or warm a run behind our back, or
    would have it compile its Python at every launch."""
    dropped = {
        *THREAD_VARIABLES, "JAX_COMPILATION_CACHE_DIR", "XLA_FLAGS", "PYTHONDONTWRITEBYTECODE",
    }  # fmt: skip
    inherited = {name: value for name, value in os.environ.items() if name not in dropped}
    return {**inherited, "JAX_PLATFORMS": "cpu", **variables}
