"""`metrics.jsonl`, which has one JSON object on each line."""

import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from tolman.core.metrics import Row
from tolman.runtime.errors import TolmanError


class MetricsFile:
    """Only whole lines are read, because a live run may be in the middle of writing one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lasting_size: int | None = None

    def append(self, row: Mapping[str, Any]) -> None:
        """Numbers that are not finite are left out."""
        known = {k: x for k, x in row.items() if not isinstance(x, float) or math.isfinite(x)}
        with self._appending() as file:
            file.write(json.dumps(known).encode() + b"\n")

    def append_for_now(self, rows: Iterable[Row]) -> None:
        """The next write removes these. Until then, a live run or a killed one has its curve."""
        size = self._size()
        for row in rows:
            self.append(row)
        self._lasting_size = size if self._size() > size else None

    def rows(self) -> list[Row]:
        return self._parse(self.path.read_bytes().split(b"\n")[:-1] if self._size() else [])

    def last_row(self) -> Row:
        """The last of `rows`, or an empty one. Only the end of the file is read."""
        start, reach = self._size(), 4096
        while start:
            with self.path.open("rb") as file:
                file.seek(start := max(0, start - reach))
                lines = file.read().split(b"\n")[bool(start) : -1]
            if whole := [line for line in lines if line.strip()]:
                return self._parse(whole[-1:])[0]
            reach *= 16
        return {}

    def truncate(self, size: int) -> None:
        """Drop a torn row, and the rows past `size` bytes."""
        if self.path.exists():
            os.truncate(self.path, self.path.read_bytes()[:size].rfind(b"\n") + 1)

    def sync(self) -> int:
        """Wait until all of the file is on the disk, and give its size."""
        with self._appending() as file:
            os.fsync(file.fileno())
            return file.tell()

    def _size(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0

    def _parse(self, lines: list[bytes]) -> list[Row]:
        try:
            return [json.loads(line) for line in lines if line.strip()]
        except ValueError as error:
            raise TolmanError(f"{self.path} is damaged ({error}). Restore or delete it.") from None

    @contextmanager
    def _appending(self) -> Iterator[IO[bytes]]:
        try:
            if self._lasting_size is not None:
                self.truncate(self._lasting_size)
                self._lasting_size = None
            with self.path.open("ab") as file:
                yield file
        except OSError as error:
            with suppress(OSError):  # A later row must not be joined to part of this one.
                self.truncate(self._size())
            raise TolmanError(f"Cannot write {self.path}: {error.strerror}.") from None
