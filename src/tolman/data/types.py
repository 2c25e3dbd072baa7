"""The type of what users give as data."""

from collections.abc import Iterator
from typing import Protocol, TypeAlias

from tolman.data.episodes import Episodes
from tolman.tables.opening import Tables


class MinariDataset(Protocol):
    """What `minari.load_dataset` gives, which Tolman recognises by this method."""

    def iterate_episodes(self) -> Iterator[object]: ...


DataLike: TypeAlias = Episodes | Tables | MinariDataset
"""Episodes, a table, or a Minari dataset or its folder."""
