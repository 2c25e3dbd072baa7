"""A column of numbers or of categories, and how names and missing values are spelled."""

from typing import NamedTuple, TypeAlias

import numpy as np

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "<na>"})
"""How a number may be missing, in lower case."""
LARGEST = 1e100
"""Numbers stay below this, so that sums of their cubes are finite."""


class Categories(NamedTuple):
    """A column of text."""

    codes: np.ndarray
    """`[rows]` indices into `names`, and -1 for an empty cell."""
    names: list[str]


Column: TypeAlias = np.ndarray | Categories
"""Numbers, with NaN where one is missing, or text."""


def column_key(name: object) -> str:
    """What must agree for two spellings to name one column."""
    return str(name).strip().casefold()
