"""The actions that were on offer in each row of a log."""

import json
import re
from typing import NamedTuple

import numpy as np

from tolman.bandit.tables.columns import Categories


class Candidates(NamedTuple):
    """The candidates of each row. Rows with the same ones share a set."""

    sets: np.ndarray
    """`[rows]`: which set each row offered."""
    sizes: np.ndarray
    """`[sets]`"""
    members: np.ndarray
    """The actions of every set, one set after another."""

    def contain(self, actions: np.ndarray, total: int) -> np.ndarray:
        """Whether each row offered `actions[row]`, which is one of `total` actions."""
        known = np.repeat(np.arange(len(self.sizes)), self.sizes) * total + self.members
        return np.isin(self.sets.astype(np.int64) * total + actions, known)

    def share(self, marked: np.ndarray) -> np.ndarray:
        """`[rows]`: the share of each row's candidates for which `marked[action]` is true."""
        return (np.add.reduceat(marked[self.members] * 1.0, self._starts) / self.sizes)[self.sets]

    def mask(self, rows: np.ndarray, total: int) -> np.ndarray:
        """`[len(rows), total]` booleans."""
        sets, inverse = np.unique(self.sets[rows], return_inverse=True)
        sizes = self.sizes[sets]
        owners = np.repeat(np.arange(len(sets)), sizes)
        shifts = self._starts[sets] - (np.cumsum(sizes) - sizes)
        mask = np.zeros((len(sets), total), bool)
        mask[owners, self.members[np.arange(len(owners)) + shifts[owners]]] = True
        return mask[inverse]

    @property
    def _starts(self) -> np.ndarray:
        return np.cumsum(self.sizes) - self.sizes


def read_candidates(listed: Categories, index: dict[str, int]) -> Candidates:
    """Set 0 is every action taken, for rows that list none. `index` gains those never taken."""
    sets = [list(index.values())]
    for text in listed.names:
        sets.append(sorted({index.setdefault(name, len(index)) for name in _split(text)}))
    members = np.array([action for each in sets for action in each], np.int64)
    return Candidates(listed.codes + 1, np.array([len(each) for each in sets]), members)


def _split(text: str) -> list[str]:
    """The names in a JSON list, a list as Python or DuckDB prints it, or `a|b`."""
    try:
        items = json.loads(text, parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        items = None
    if not isinstance(items, list):
        listed = text[0] + text[-1] in ("[]", "()")
        items = [re.sub(r"\\(.)", r"\1", "".join(parts)) for parts in _ITEM.findall(text[1:-1])]
        items = items if listed else text.split("|")
    return [name for item in items if (name := str(item).strip())]


_ITEM = re.compile(r"""\s*(?:'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|([^,]+))""")
