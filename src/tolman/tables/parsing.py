"""A whole column as numbers, and whether it was meant as numbers."""

from typing import NamedTuple

import numpy as np

from tolman.tables.arrow import Array, as_text, distinct, floats, is_among, is_number, matches, pc
from tolman.tables.columns import AMOUNT, MISSING, TRUTHS, flags_among
from tolman.tables.numerals import SPREADSHEET_ERROR, Custom, plain_numbers, read_numerals


class Parsed(NamedTuple):
    """A column as numbers, before any is checked."""

    values: np.ndarray
    """NaN where a cell is missing, and infinite where it holds something else."""
    is_likely: bool
    """Whether the column seems to be meant as numbers, even if some are damaged."""
    in_doubt: np.ndarray | None = None
    """The rows whose number depends on the decimal mark."""


def parse_column(cells: Array, missing: set[str], custom: Custom) -> Parsed:
    """`missing` are further words for a missing value, in lower case."""
    has_any = cells.null_count < len(cells)
    if is_number(cells):
        return Parsed(floats(cells), has_any)
    cells = as_text(cells)
    if (plain := plain_numbers(cells)) is not None:
        return Parsed(plain, has_any and not _are_codes(cells, plain))
    codes, texts = distinct(cells)
    values, in_doubt = read_numerals(texts, custom)
    is_there = ~is_among(texts, MISSING | missing)
    is_numeral = ~np.isnan(values) | in_doubt | matches(texts, f"{AMOUNT}|{SPREADSHEET_ERROR}")
    counts = np.bincount(codes + 1, minlength=len(texts) + 1)[1:]
    is_likely = is_there.any() and (
        is_among(texts, TRUTHS)[is_there].all()
        or (_are_most(is_numeral[is_there], counts[is_there]) and not _are_codes(texts, values))
    )
    # Among readings, "No" may mean no reading.
    truths = TRUTHS if is_numeral.any() else flags_among(texts.filter(is_there)[:9].to_pylist())
    for truth in True, False:
        values[is_among(texts, [word for word in truths if truths[word] is truth])] = truth
    values[np.isnan(values)] = np.inf
    values[~is_there] = np.nan
    doubtful = np.append(in_doubt, False)[codes] if in_doubt.any() else None
    return Parsed(np.append(values, np.nan)[codes], bool(is_likely), doubtful)


def _are_codes(texts: Array, values: np.ndarray) -> bool:
    """Whether they are whole numbers, of which some begin with a zero as 007 does."""
    if (np.modf(values)[0] > 0).any():
        return False
    is_padded = pc.and_(pc.starts_with(texts, "0"), pc.greater(pc.binary_length(texts), 1))
    return bool(pc.any(pc.and_(is_padded, pc.ascii_is_decimal(texts))).as_py())


def _are_most(is_numeral: np.ndarray, counts: np.ndarray) -> bool:
    """Of the cells, or by far of the different texts: a sensor may mostly say `Bad`."""
    are_most_cells = 2 * counts[is_numeral].sum() > counts.sum()
    return bool(are_most_cells or is_numeral.sum() >= 5 * (~is_numeral).sum())
