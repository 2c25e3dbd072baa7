"""Writing a bandit's file, which names its class and holds no code."""

import os
from collections.abc import Mapping
from typing import Any

from tolman.runtime.errors import TolmanError
from tolman.runtime.io.files import expanded, write_file


def write_bandit(path: str | os.PathLike[str], kind: type, content: Mapping[str, Any]) -> None:
    if not kind.__module__.startswith("tolman.bandit."):
        raise TolmanError(
            f"Cannot save a {kind.__name__}: a file holds no code, so it could not load as your "
            "subclass. Pickle it, or let your class hold one of Tolman's and save that."
        )
    write_file(expanded(path), "bandit", {"type": kind.__name__, **content})
