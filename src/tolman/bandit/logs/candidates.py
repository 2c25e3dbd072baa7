"""The actions that were on offer in each row of a log."""

import graphlib
import json
import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from tolman.tables.columns import Categories, text_key
from tolman.tables.spelling import spelling_key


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

    def offers(self, total: int) -> np.ndarray:
        """`[total]`: how many rows offered each action."""
        rows = np.bincount(self.sets, minlength=len(self.sizes))
        return np.bincount(self.members, np.repeat(rows, self.sizes), total)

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
        sets = [tuple(names[i] for i in each) for each in np.split(self.members, self._starts[1:])]
        return [sets[index] for index in self.sets.tolist()]

    def recoded(self, codes: np.ndarray) -> "Candidates":
        """With each action's new code, and without those for which that is -1."""
        members = codes[self.members]
        sizes = np.add.reduceat((members >= 0) * 1, self._starts)
        return Candidates(self.sets, sizes, members[members >= 0])

    @property
    def _starts(self) -> np.ndarray:
        return np.cumsum(self.sizes) - self.sizes


def lists_two_spellings(listed: Categories) -> bool:
    """Whether any row offered both of two actions such as `Sale` and `SALE`."""
    key = cache(spelling_key)
    sets = (set(_split(text)) for text in listed.names)
    return any(len(set(map(key, names))) < len(names) for names in sets)


def read_candidates(
    listed: Categories, index: dict[str, int], key: Callable[[str], str] = text_key
) -> Candidates:
    """Set 0 is every action taken, for rows that list none. `index` gains those never taken.

    Names that have the same `key` are one action.
    """
    spellings = {key(name): name for name in index}

    @cache
    def code(name: str) -> int:
        return index.setdefault(spellings.setdefault(key(name), name), len(index))

    sets = [list(index.values())]
    sets += [list(dict.fromkeys(map(code, _split(text)))) for text in listed.names]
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
    try:
        order, certain = _topological(listed, [divmod(x, len(names)) for x in pairs.tolist()])
    except graphlib.CycleError:
        return by_name, False
    unlisted = sorted(set(range(len(names))) - set(listed))
    return [by_name[rank] for rank in order + unlisted], certain


def _sort_keys(names: Sequence[str]) -> list[tuple[int, str]]:
    """Whole numbers sort as numbers, so that 10 does not come before 2."""
    numbered = all(re.fullmatch("-?[0-9]{1,18}", name) for name in names)
    return [(int(name) if numbered else 0, name) for name in names]


def _topological(nodes: list[int], edges: list[tuple[int, int]]) -> tuple[list[int], bool]:
    """The least ready node comes first. The order is certain if there was never a choice."""
    sorter = graphlib.TopologicalSorter[int](dict.fromkeys(nodes, ()))
    for first, second in edges:
        sorter.add(second, first)
    sorter.prepare()
    ready, order, certain = list[int](), [], True
    while ready := sorted([*ready, *sorter.get_ready()]):
        certain &= len(ready) == 1
        order.append(ready.pop(0))
        sorter.done(order[-1])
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
