"""The actions that were on offer in each row of a log."""

import heapq
import json
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tolman.tables.columns import Categories


class Candidates(NamedTuple):
    """The candidates of each row. Rows with the same ones share a set."""

    sets: np.ndarray
    """`[rows]`: which set each row offered."""
    sizes: np.ndarray
    """`[sets]`"""
    members: np.ndarray
    """The actions of every set, one set after another, each in the order of its list."""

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

    def listed(self, names: Sequence[str]) -> list[tuple[str, ...]]:
        """The names of each row's candidates."""
        sets = [
            tuple(names[i] for i in each.tolist())
            for each in np.split(self.members, self._starts[1:])
        ]
        return [sets[index] for index in self.sets.tolist()]

    @property
    def _starts(self) -> np.ndarray:
        return np.cumsum(self.sizes) - self.sizes


def read_candidates(listed: Categories, index: dict[str, int]) -> Candidates:
    """Set 0 is every action taken, for rows that list none. `index` gains those never taken."""
    sets = [list(index.values())]
    for text in listed.names:
        sets.append([index.setdefault(name, len(index)) for name in dict.fromkeys(_split(text))])
    members = np.array([action for each in sets for action in each], np.int64)
    return Candidates(listed.codes + 1, np.array([len(each) for each in sets]), members)


def action_order(candidates: Candidates, names: Sequence[str]) -> tuple[list[int], bool]:
    """The actions in the order that the rows list them, and whether they allow no other order.

    A boolean mask means nothing without this order. Actions that no row lists come last, sorted,
    and where the lists contradict each other, all are sorted.
    """
    by_name = sorted(range(len(names)), key=_sort_keys(names).__getitem__)
    ranks = np.argsort(by_name)[candidates.members[candidates.sizes[0] :]]
    follows = np.ones(len(ranks), bool)
    follows[np.cumsum(candidates.sizes[1:]) - candidates.sizes[1:]] = False
    pairs = np.unique((np.roll(ranks, 1) * len(names) + ranks)[follows])
    listed = np.unique(ranks).tolist()
    order, certain = _topological(listed, [divmod(pair, len(names)) for pair in pairs.tolist()])
    if len(order) < len(listed):
        return by_name, False
    unlisted = sorted(set(range(len(names))) - set(listed))
    return [by_name[rank] for rank in order + unlisted], certain


def _sort_keys(names: Sequence[str]) -> list[tuple[int, str]]:
    """Whole numbers sort as numbers, so that 10 does not come before 2."""
    numbered = all(re.fullmatch("-?[0-9]{1,18}", name) for name in names)
    return [(int(name) if numbered else 0, name) for name in names]


def _topological(nodes: list[int], edges: list[tuple[int, int]]) -> tuple[list[int], bool]:
    """Kahn's algorithm, taking the least node first. Nodes on a cycle are left out."""
    later: dict[int, list[int]] = {node: [] for node in nodes}
    blockers = dict.fromkeys(nodes, 0)
    for first, second in edges:
        later[first].append(second)
        blockers[second] += 1
    ready, order, certain = [node for node in nodes if not blockers[node]], [], True
    while ready:
        certain &= len(ready) == 1
        order.append(heapq.heappop(ready))
        for node in later[order[-1]]:
            blockers[node] -= 1
            if not blockers[node]:
                heapq.heappush(ready, node)
    return order, certain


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
