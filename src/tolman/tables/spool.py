"""Long columns of text, kept in a temporary file so that only the one in use takes memory."""

import mmap
import tempfile
from collections.abc import Iterator
from itertools import chain

from tolman.tables.arrow import Array, pa


class Spool:
    def __init__(self) -> None:
        self._maps: list[mmap.mmap] = []

    def keep(self, batches: Iterator[list[Array]]) -> list[Array]:
        """The whole columns, from at least one batch of rows. A lone batch stays in memory."""
        first = next(batches)
        if (second := next(batches, None)) is None:
            return first
        names = list(map(str, range(len(first))))
        with tempfile.TemporaryFile() as file:
            with pa.ipc.new_stream(file, pa.table(first, names).schema) as writer:
                for batch in chain([first, second], batches):
                    writer.write_table(pa.table(batch, names))
            file.flush()
            self._maps.append(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        return pa.ipc.open_stream(pa.py_buffer(self._maps[-1])).read_all().columns

    def release(self) -> None:
        """Give back the memory of what has been read. It is read from the file again if needed."""
        if hasattr(mmap, "MADV_DONTNEED"):
            for mapped in self._maps:
                mapped.madvise(mmap.MADV_DONTNEED)
