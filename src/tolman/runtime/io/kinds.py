"""A file that the user names as an output replaces only a file of its own kind."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tolman.runtime.errors import TolmanError
from tolman.runtime.io.files import read_file, reading

_END_BYTES = 2**18


class FileKind(NamedTuple):
    name: str
    """With its article, as in "a chart"."""
    recognises: Callable[[Path], bool]


def marked(name: str, mark: bytes) -> FileKind:
    """The kind whose files have the pattern `mark` near their start or their end."""

    def recognises(path: Path) -> bool:
        with path.open("rb") as file:
            start = file.read(_END_BYTES)
            file.seek(max(file.tell(), path.stat().st_size - _END_BYTES))
            return re.search(mark, start + file.read(), re.DOTALL) is not None

    return FileKind(name, recognises)


def _is_exported_policy(path: Path) -> bool:
    is_in_run = all(path.with_name(x).exists() for x in ("config.toml", "metrics.jsonl"))
    is_the_runs = is_in_run and path.name.lower().partition(".")[0] in ("policy", "best")
    return not is_the_runs and bool(read_file(path, "policy"))


POLICY = FileKind("an exported policy", _is_exported_policy)


def require_replaceable(path: Path, kind: FileKind) -> None:
    """Call this where the name is checked, before the work whose result the file will hold."""
    try:
        status = path.stat()
    except OSError:  # There is nothing to lose, and writing will say what else is wrong.
        return
    try:
        with reading(path, kind.name):
            is_same = path.is_file() and (not status.st_size or kind.recognises(path))
    except TolmanError:
        is_same = False
    if not is_same:
        raise TolmanError(
            f"{path} exists, and is not {kind.name}, so it was not replaced. Give another name, "
            "or delete it first."
        )
