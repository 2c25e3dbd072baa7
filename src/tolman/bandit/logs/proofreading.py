"""Text in a log that can be read, but is probably not what was meant."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

import numpy as np

from tolman.bandit.contexts import is_within
from tolman.bandit.logs.log import Log
from tolman.runtime.errors import TolmanError
from tolman.tables.cells import Cells
from tolman.tables.columns import AMOUNT, CODE, MISSING, Categories
from tolman.tables.margins import is_label_of_total
from tolman.tables.options import advice
from tolman.tables.spelling import check_spellings, count_levels


def require_no_totals(log: Log, actions: Cells) -> None:
    """The reader leaves out totals only at the foot of a table, and only if they add up."""
    is_lone = np.bincount(log.actions, minlength=len(log.names)) == 1
    is_total = is_lone & np.array([is_label_of_total(name) for name in log.names])
    cure = "If that is a row of totals, remove it. If it is an action, give it another name."
    if 2 * is_lone.sum() < len(log.names):  # Among many rare actions, any name may occur.
        actions.require(~is_total[log.actions], cure)


def check_text(log: Log, action: str, categorical: Sequence[str]) -> Iterator[str]:
    """`action` is the name of that column, and `categorical` what the user declared so."""
    taken = np.bincount(log.actions, minlength=len(log.names)).tolist()
    counts = Counter(dict(zip(log.names, taken, strict=True)))
    yield from check_spellings(action, counts)
    for name, column in [*log.contexts.items(), *(log.items.columns.items() if log.items else ())]:
        if isinstance(column, Categories):
            yield from check_spellings(name, levels := count_levels(column))
            if not any(is_within(name, each) or fnmatchcase(name, each) for each in categorical):
                _require_one_kind(name, levels)


def _require_one_kind(name: str, counts: Counter[str]) -> None:
    """In a short list of items or nested values, one damaged number makes them all names."""
    present = {text: count for text, count in counts.items() if text.lower() not in MISSING}
    words = [text for text in present if not re.fullmatch(AMOUNT, text)]
    is_mostly_numbers = 2 * sum(present[text] for text in words) < sum(present.values())
    if words and is_mostly_numbers and not any(re.fullmatch(CODE, text) for text in present):
        raise TolmanError(
            f"{name!r} is mostly numbers, but also holds {words[0]!r:.60}. Correct that value. If "
            f"they are all names, give {advice('categorical', [name])}."
        )
