"""A table of probabilities as a target: the user's own, or one counted in another log."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np

from tolman.bandit.logs.candidates import action_order
from tolman.bandit.logs.log import Log
from tolman.bandit.logs.options import LogOptions, open_as
from tolman.bandit.offline.targets.kinds import Stochastic
from tolman.runtime.errors import TolmanError
from tolman.tables.columns import TRUTHS, as_values, column_key, level
from tolman.tables.named import NamedColumns
from tolman.tables.spelling import spelling_key

ROUNDING = 0.0201
"""How far from 1 the probabilities of a row may sum. They are then divided by their sum."""


def from_columns(log: Log, columns: Mapping[object, Any]) -> Stochastic:
    """`columns` has each action's probability: one number, or one for each row."""
    names = [action_name(action, log) for action, _ in columns.items()]
    if len(set(names)) < len(names):
        raise TolmanError(f"The target names an action twice: {names!r:.200}. Keep one.")
    return _from_array(log, names, _floats([each for _, each in columns.items()]).T)


def from_array(log: Log, array: object) -> Stochastic:
    """A `[rows, actions]` array, in the order of the actions' numbers or of the log's lists."""
    matrix = _floats(array)
    width = matrix.shape[-1] if matrix.ndim else 0
    if all(re.fullmatch("0|[1-9][0-9]{0,8}", name) and int(name) < width for name in log.names):
        return _from_array(log, [str(index) for index in range(width)], matrix)
    order, is_certain = action_order(log.candidates, log.names)
    target = _from_array(log, [log.names[index] for index in order], matrix)
    listed = log.candidates.members[log.candidates.sizes[0] :]
    if not is_certain or len(np.unique(listed)) < len(log.names):
        raise TolmanError(
            "The target's columns have no names, and the log does not list its actions in one "
            f"order. Give a data frame or a dictionary, with the names {log.names!r:.200}."
        )
    return target


def from_file(log: Log, path: Path, layout: LogOptions) -> tuple[Stochastic, list[str]]:
    """A table whose header names the actions, and warnings on what reading it left out.

    A column of text that is no action is left out: the probabilities must still sum to 1.
    """
    known = {column_key(name): name for name in log.names}
    with open_as(layout, path, log.names) as table:
        names = [name for name in table.columns if name.strip()]
        if not any(column_key(name) in known for name in names):
            raise TolmanError(
                f"{path} has no column for any action of the log, such as {log.names[0]!r:.60}. "
                "Give it a header that names the actions, and their probabilities below."
            )
        named, columns = NamedColumns(table), dict[object, Any]()
        named.add(names)
        named.load()
        for name in names:
            if column_key(name) in known or isinstance(named[name].column(None), np.ndarray):
                action = name if name in log.names else known.get(column_key(name), name)
                columns[action] = named[name].numbers()
    return from_columns(log, columns), table.warnings


def from_frequencies(log: Log, other: Log, source: str) -> Stochastic:
    """Each action as often as the `other` log took it in the same context."""
    groups: dict[tuple[str, ...], int] = {}
    theirs = [groups.setdefault(key, len(groups)) for key in _keys(other, list(log.contexts))]
    ours = np.array([groups.get(key, -1) for key in _keys(log, list(log.contexts))])
    if (ours < 0).any():
        raise TolmanError(
            f"The context of row {ours.argmin() + 1:,} never occurs in {source}, so its actions "
            "cannot be counted there. Give --context only the few columns that its policy read."
        )
    if len(groups) * len(other.names) > 2**27:
        raise TolmanError(f"{source} has {len(groups):,} contexts. Give --context fewer columns.")
    counts = np.zeros((len(groups), len(other.names)))
    np.add.at(counts, (np.array(theirs), other.actions), 1)
    shares = counts / counts.sum(axis=1, keepdims=True)
    return Stochastic(log, other.names, lambda rows: shares[ours[rows]])


def action_name(action: object, log: Log) -> str:
    """As the log spells it: the number 3 is "3", and so is 3.0 unless the log writes it so."""
    if isinstance(action, (str, Integral)):
        return str(action).strip()
    is_respelled = isinstance(action, Real) and str(action) not in log.names
    return level(action) if is_respelled else str(action)


def require_distributions(totals: np.ndarray, least: np.ndarray) -> np.ndarray:
    """`totals`, if each row's probabilities are at least 0 and sum to 1."""
    if not (sound := (abs(totals - 1) <= ROUNDING) & (least >= 0)).all():
        row = sound.argmin()
        fault = f"include {least[row]:g}" if least[row] < 0 else f"sum to {totals[row]:g}"
        raise TolmanError(
            f"The target's probabilities for row {row + 1:,} {fault}. Give only each action's "
            "probability, as numbers from 0 to 1 that sum to 1."
        )
    return totals


def _from_array(log: Log, names: Sequence[str], matrix: np.ndarray) -> Stochastic:
    rows = len(log.actions)
    if matrix.shape not in ((len(names),), (1, len(names)), (rows, len(names))):
        raise TolmanError(
            f"The target has shape {matrix.shape}. Give a column for each of {len(names):,} "
            f"actions, and either one row or one for each of the log's {rows:,} decisions."
        )
    matrix = np.atleast_2d(matrix)
    totals = require_distributions(matrix.sum(axis=1), matrix.min(axis=1))
    every = np.broadcast_to(matrix / totals[:, None], (rows, len(names)))
    return Stochastic(log, names, every.__getitem__)


def _floats(values: object) -> np.ndarray:
    try:
        return np.asarray(values, float)
    except (TypeError, ValueError):
        raise TolmanError(
            f"The target holds {values!r:.80}. Give probabilities, in equally long rows."
        ) from None


def _value_key(value: object) -> str:
    """A column of true and false is numbers, unless it also holds other words."""
    text = spelling_key(value)
    return str(int(TRUTHS[text])) if text in TRUTHS else text


def _keys(log: Log, names: Sequence[str]) -> list[tuple[str, ...]]:
    if lacking := [name for name in names if name not in log.contexts]:
        raise TolmanError(f"The other log has no {lacking[0]!r}. Take it out of the context.")
    key = cache(_value_key)
    columns = [map(key, as_values(log.contexts[name])) for name in names]
    return [row[1:] for row in zip(log.actions, *columns, strict=True)]
