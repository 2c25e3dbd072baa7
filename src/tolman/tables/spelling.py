"""When two texts are one category, and when they only look like one."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

import numpy as np

from tolman.runtime.errors import warn
from tolman.tables.columns import Categories, level

MOST_LEVELS = 100
"""A category has an input for at most this many of its values. The rest are treated alike."""


def spelling_key(value: object) -> str:
    """What must agree for two spellings to be one label: `Voucher`, `VOUCHER` and `voucher.` are.

    In a code or a symbol, such as `aB3` or `mW`, the case matters.
    """
    text = level(value)
    bare = unicodedata.normalize("NFKC", text).removesuffix(".")
    words = [word for word in re.split("[-_ ]+", bare) if not word.isdigit()]
    are_words = all(x.isalpha() and x in (x.lower(), x.upper(), x.title()) for x in words)
    is_long = any(len(word) > 2 for word in words) or bare.lower() in ("on", "no", "up")
    return _plain(bare) if are_words and is_long else text


def merged(column: Categories, key: Callable[[str], str] = spelling_key) -> Categories:
    """With the names that have the same `key` as one, under its commonest spelling."""
    keys = [key(name) for name in column.names]
    if len(set(keys)) == len(keys):
        return column
    commonest: dict[str, int] = {}
    for code in np.argsort(-_counts(column), kind="stable").tolist():
        commonest.setdefault(keys[code], code)
    kept, codes = np.unique([commonest[each] for each in keys], return_inverse=True)
    codes = np.append(codes, -1).astype(np.int32)
    return Categories(codes[column.codes], [column.names[code] for code in kept])


def count_levels(column: Categories) -> Counter[str]:
    counts: Counter[str] = Counter()
    for name, count in zip(column.names, _counts(column).tolist(), strict=True):
        counts[level(name)] += count
    return counts


def check_spellings(name: str, counts: Counter[str]) -> Iterator[str]:
    """A warning if two of the values that `counts` holds differ only as `a` and `A` do."""
    commonest: dict[str, str] = {}
    pairs = [
        (usual, text)
        for text, _ in counts.most_common()
        if (usual := commonest.setdefault(_plain(text), text)) != text
    ]
    if pairs:
        listed = "; ".join(
            f"{usual!r:.60} ({counts[usual]:,} rows) and {other!r:.60} ({counts[other]:,})"
            for usual, other in pairs[:3]
        )
        more = f"; and {len(pairs) - 3:,} more pairs" if len(pairs) > 3 else ""
        yield (
            f"{name!r} has two spellings, which count as different values: {listed}{more}. If "
            "they mean the same, use the same spelling."
        )


class Levels:
    """The known values of one category, each with its position.

    If it `is_literal`, another spelling is another value.
    """

    def __init__(self, name: str, levels: Iterable[str], is_literal: bool = False) -> None:
        self.name, self._is_literal = name, is_literal
        self.positions = {text: position for position, text in enumerate(levels)}

    def position(self, value: object) -> int:
        """The position of `value`, however it is spelled, or -1."""
        if (text := level(value)) in self.positions:
            return self.positions[text]
        return -1 if self._is_literal else self._by_key.get(spelling_key(text), -1)

    def find(self, value: object) -> int:
        """The same, with a warning if it is nearly a known value."""
        if (position := self.position(value)) >= 0:
            return position
        text = level(value)
        if (known := self._by_plain_spelling.get(_plain(text), text)) != text:
            warn(
                f"{self.name!r} is {text!r:.60}, which counts as a different value from the known "
                f"{known!r:.60}. If they mean the same, use the same spelling."
            )
        return -1

    @cached_property
    def _by_key(self) -> dict[str, int]:
        return {spelling_key(text): place for text, place in reversed(self.positions.items())}

    @cached_property
    def _by_plain_spelling(self) -> dict[str, str]:
        return {_plain(text): text for text in reversed(self.positions)}


def _counts(column: Categories) -> np.ndarray:
    return np.bincount(column.codes + 1, minlength=len(column.names) + 1)[1:]


def _plain(text: str) -> str:
    """Without case, outer punctuation, or the choice of a space, - or _ between two words."""
    bare = unicodedata.normalize("NFKC", text).casefold().strip(".,;:!?'\" ")
    return re.sub(r"(?<=[^\W\d_])[-_ ]+(?=[^\W\d_])", "", bare)
