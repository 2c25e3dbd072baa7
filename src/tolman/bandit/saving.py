"""Writing a bandit's file, which names its class and holds no code."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tolman.runtime.errors import TolmanError
from tolman.runtime.io.files import expanded, read_file, write_file
from tolman.runtime.io.kinds import FileKind, require_replaceable


def _holds_fitted_policy(path: Path) -> bool:
    return read_file(path, "bandit")[1]["type"] == "FittedPolicy"


FITTED_POLICY = FileKind("a fitted policy", _holds_fitted_policy)
ONLINE_BANDIT = FileKind("an online bandit", lambda path: not _holds_fitted_policy(path))


def write_bandit(path: str | os.PathLike[str], kind: type, content: Mapping[str, Any]) -> None:
    if not kind.__module__.startswith("tolman.bandit."):
        raise TolmanError(
            f"Cannot save a {kind.__name__}: a file holds no code, so it could not load as your "
            "subclass. Pickle it, or let your class hold one of Tolman's and save that."
        )
    is_fitted = kind.__name__ == "FittedPolicy"
    require_replaceable(expanded(path), FITTED_POLICY if is_fitted else ONLINE_BANDIT)
    write_file(expanded(path), "bandit", {"type": kind.__name__, **content})
