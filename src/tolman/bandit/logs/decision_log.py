"""Writing decisions and their rewards down, from any number of threads and processes."""

import json
import os
import uuid
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from tolman.bandit.checks import read_numbers, require
from tolman.bandit.forking import ForkSafeLock
from tolman.bandit.tables.columns import column_key
from tolman.runtime import Decision
from tolman.runtime.errors import TolmanError
from tolman.runtime.io.files import expanded

RESERVED = {"tolman", "action", "propensity", "candidates", "reward", "context"}
"""Names that a context may not use, because its fields are read back as columns beside these."""

_WRITING = ForkSafeLock()  # One for all logs, so that each can be sent to a worker.


class DecisionLog:
    """A folder of JSON Lines files, one for each process, which `evaluate` and `fit` read as one.

    Args:
        folder: Where the files go. Give every worker the same one.
        wait: How many seconds a decision waits for its reward. A later reward is not counted.
        default_reward: The reward of a decision that got none in that time.
    """

    def __init__(
        self, folder: str | os.PathLike[str], *, wait: float = 3600.0, default_reward: float = 0.0
    ) -> None:
        self.folder = expanded(folder).absolute()
        self.wait = require("wait", wait, 0, ends=False)
        self.default_reward = float(read_numbers("default_reward", default_reward, ()))
        self._paths: dict[int, Path] = {}

    def record(
        self, context: Any, decision: Decision, *, id: str | None = None,
        version: str | int | None = None, time: datetime | None = None,
    ) -> str:  # fmt: skip
        """Log what `choose` or `sample` decided in `context`. Returns the id for `reward`.

        A context is a mapping, or a vector whose columns are then `x0`, `x1` and so on. `id`
        defaults to a random one, `version` to the model's own, and `time` to now.
        """
        extras = getattr(decision, "extras", {})
        if "probability" not in extras:
            raise TolmanError(
                f"The decision is {decision!r:.60}. Give what a bandit's choose(), or a fitted "
                "policy's sample(), returned."
            )
        id = uuid.uuid4().hex if id is None else str(id)
        fields = {
            "version": extras.get("version") if version is None else version,
            "action": decision.action, "propensity": extras["probability"],
            "explored": extras.get("explored"), "candidates": extras.get("candidates"),
            "context": _fields(context), "wait": self.wait, "default_reward": self.default_reward,
        }  # fmt: skip
        self._append("decision", id, time, fields)
        return id

    def reward(self, id: str, reward: float, *, time: datetime | None = None) -> None:
        """Log the reward of the decision `id`, which any worker may have made."""
        self._append("reward", id, time, {"reward": float(read_numbers("reward", reward, ()))})

    def _append(self, kind: str, id: str, time: datetime | None, fields: dict[str, Any]) -> None:
        if id is None or not str(id).strip():
            raise TolmanError(f"The id is {id!r}. Give the text that identifies the decision.")
        if not isinstance(time, datetime | None):
            raise TolmanError(f"The time is {time!r:.60}. Give a datetime.")
        stamp = (time or datetime.now(UTC)).astimezone(UTC).isoformat()
        entry = {"tolman": kind, "id": str(id), "time": stamp, **fields}
        self._write(json.dumps(entry, separators=(",", ":"), default=_plain) + "\n")

    def _write(self, line: str) -> None:
        # Opened for each line: nothing to close, nothing inherited by a fork, and safe to rotate.
        with _WRITING.lock:
            path = self._paths.pop(os.getpid(), None) or self._new_path()
            try:
                if not path.exists():
                    self.folder.mkdir(parents=True, exist_ok=True)
                with path.open("ab") as file:
                    file.write(line.encode())
            except OSError as error:
                raise TolmanError(
                    f"Cannot write to {self.folder}: {error.strerror}. Earlier lines are intact."
                ) from error
            # Kept only after a whole line, so that nothing is ever appended to a torn one.
            self._paths[os.getpid()] = path

    def _new_path(self) -> Path:
        return self.folder / f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:12]}.jsonl"


def _fields(context: Any) -> dict[str, Any]:
    if not hasattr(context, "items"):  # A row of a data frame is no `Mapping`.
        vector = read_numbers("context", context, (np.size(context),))
        return {f"x{index}": value for index, value in enumerate(vector.tolist())}
    if taken := [name for name, _ in context.items() if column_key(name) in RESERVED]:
        raise TolmanError(f"The log needs the name {taken[0]!r} itself. Rename that context field.")
    return {str(name): value for name, value in context.items()}


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
