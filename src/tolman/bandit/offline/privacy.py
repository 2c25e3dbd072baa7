"""Which keys of a logged context a fitted policy reads, if the user does not say.

A policy's file holds values of all that it reads, and a service often logs a whole request.
"""

import re
from collections.abc import Collection

import numpy as np

from tolman.bandit.contexts import is_within
from tolman.bandit.logs.log import Log
from tolman.runtime.redaction import words_of
from tolman.tables.columns import Categories, Column

_PERSONAL_NAME = re.compile(
    r"(^|_)(account|address|birth(date|day)?|card|cookie|customer|dob|e?mail|iban|id|ip|key|login"
    r"|(first|last|sur|user)?name|passport|password|(tele)?phone|session|ssn|token|user|uuid)"
    r"(_no|_number)?$"
)
_PERSONAL_TEXT = re.compile(r"\S@\S|(\d[ .()-]{0,2}){7}")
_MOST_VALUES = 30
"""Text with more values than this may tell people apart."""
_BINS, _SIGNIFICANCE = 5, 1e-3


def default_context(log: Log, served: Collection[str]) -> tuple[list[str], list[str]]:
    """The keys to read, and those that predict the reward but are withheld.

    `served` are the features that the logging policies read. Older logs do not say.
    """
    read = {name for name in log.contexts if any(is_within(name, x) for x in served)}
    kept, withheld = [], []
    for name, column in log.contexts.items():
        if name in read:
            kept.append(name)
        elif _may_identify(name, column):
            if _predicts(column, log):
                withheld.append(name)
        elif not read or _predicts(column, log):
            kept.append(name)
    return kept, withheld


def _may_identify(name: str, column: Column) -> bool:
    is_named_so = bool(_PERSONAL_NAME.search(words_of(name)))
    if not isinstance(column, Categories):
        return is_named_so
    is_written_so = any(map(_PERSONAL_TEXT.search, column.names[:_MOST_VALUES]))
    return is_named_so or is_written_so or len(column.names) > _MOST_VALUES


def _predicts(column: Column, log: Log) -> bool:
    """An F-test of whether an action's mean reward differs between the column's values."""
    from scipy.special import fdtrc  # Serving needs only NumPy.

    if isinstance(column, Categories):
        bins = column.codes.astype(np.int64) + 1
    else:
        present = np.append(column[~np.isnan(column)], 0)
        edges = np.quantile(present, np.linspace(0, 1, _BINS + 1)[1:-1])
        bins = np.searchsorted(edges, column) + np.searchsorted(edges, column, "right")
    coarse, actions = _unexplained(log.actions, log.rewards)
    fine, cells = _unexplained(bins * len(log.names) + log.actions, log.rewards)
    added, left = cells - actions, len(bins) - cells
    if not (added and left and coarse > fine):
        return False
    return not fine or fdtrc(added, left, (coarse - fine) / added / (fine / left)) < _SIGNIFICANCE


def _unexplained(groups: np.ndarray, rewards: np.ndarray) -> tuple[float, int]:
    """The sum of squares about each group's mean, and the number of groups."""
    _, codes, counts = np.unique(groups, return_inverse=True, return_counts=True)
    means = np.bincount(codes, rewards) / counts
    return float(np.square(rewards - means[codes]).sum()), len(counts)
