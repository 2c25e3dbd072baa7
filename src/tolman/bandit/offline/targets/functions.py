"""A user's function of one row, as a target."""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache
from numbers import Real
from typing import Any

import numpy as np

from tolman.bandit.contexts import is_within
from tolman.bandit.logs.log import Log
from tolman.bandit.offline.targets.kinds import Stochastic
from tolman.bandit.offline.targets.matrices import action_name, require_distributions
from tolman.runtime.errors import TolmanError, import_extra, suggest
from tolman.tables.columns import as_values, column_key
from tolman.tables.named import NamedColumns

Function = Callable[[Mapping[str, Any]], object]
"""From a row to an action, or to a mapping of actions to their probabilities."""


class NoColumnError(TolmanError, KeyError):
    """A `KeyError`, so that `row.get` works, which prints as a sentence."""

    def __str__(self) -> str:
        return str(self.args[0])


class LazyRow(Mapping[str, Any]):
    """What was known before one choice. A column is converted only if some row is asked for it."""

    def __init__(
        self, names: Collection[str], column: Callable[[str], list[Any]], index: int
    ) -> None:
        self._names, self._column, self._index = names, column, index

    def __getitem__(self, name: str) -> Any:
        return self._column(name)[self._index]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return repr(dict(self))


def from_function(
    function: Function, log: Log, columns: NamedColumns, categorical: Collection[str]
) -> Stochastic:
    names, column = [*columns.usable, "candidates"], _column_reader(log, columns, categorical)
    index: dict[str, int] = {}
    actions, probabilities, starts = [], [], [0]
    for row in range(len(log.actions)):
        for action, probability in _call(function, LazyRow(names, column, row), row).items():
            actions.append(index.setdefault(action_name(action, log), len(index)))
            probabilities.append(probability)
        starts.append(len(actions))
    sparse = import_extra("scipy.sparse", "bandit")
    matrix = sparse.csr_array(
        (np.array(probabilities, float), actions, starts), (len(log.actions), len(index))
    )
    totals = require_distributions(matrix.sum(axis=1), matrix.min(axis=1).toarray().ravel())
    return Stochastic(log, list(index), lambda rows: matrix[rows].toarray() / totals[rows, None])


def _call(function: Function, row: LazyRow, number: int) -> Mapping[object, float]:
    try:
        given: Any = function(row)
    except Exception as error:
        error.add_note(f"The target raised this on row {number + 1:,} of the log.")
        raise
    if hasattr(given, "items"):
        are_numbers = [isinstance(each, (float, Real, np.bool_)) for _, each in given.items()]
        if are_numbers and all(are_numbers):
            return given
    elif isinstance(given, (str, Real)):
        return {given: 1.0}
    raise TolmanError(
        f"The target gave {given!r:.60} for row {number + 1:,}. Return an action, or each action "
        'with its probability, as in {"a": 0.8, "b": 0.2}.'
    )


def _column_reader(
    log: Log, columns: NamedColumns, categorical: Collection[str]
) -> Callable[[str], list[Any]]:
    spellings = {column_key(name): name for name in columns.usable}
    offered = filter(columns.offers, categorical)
    declared = {column_key(leaf) for name in offered for leaf in columns.matches(name)}

    @cache
    def column(name: str) -> list[Any]:
        numeric = False if (key := column_key(name)) in declared else None
        if key in spellings:
            return columns[spellings[key]].values(numeric)
        if key == "candidates":
            return log.candidates.listed(log.names)
        roots = [root for root in columns.usable if is_within(key, root)]
        if any(column_key(leaf) == key for root in roots for leaf in columns.matches(root)):
            return as_values(columns.read(name, numeric))
        hint = suggest(str(name), [*columns.usable, "candidates"])
        raise NoColumnError(
            f"The target asks for {name!r}, which is not known before a choice in this log. {hint}"
        )

    return column
