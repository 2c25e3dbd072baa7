"""The running mean and spread of several numbers."""

from typing import NamedTuple

import numpy as np


class Spreads(NamedTuple):
    """Of each number, over the rows that had it. All are `[numbers]`."""

    counts: np.ndarray
    means: np.ndarray
    squares: np.ndarray
    """The sum of squared distances from the mean."""

    def add(self, values: np.ndarray) -> "Spreads":
        """With `[rows, numbers]` more values, NaN where missing (Chan et al. 1979)."""
        present = ~np.isnan(values)
        counts = self.counts + present.sum(axis=0)
        means = self.means + np.sum(values - self.means, 0, where=present) / np.maximum(counts, 1)
        moved = self.counts * (means - self.means) ** 2
        added = np.sum((values - means) ** 2, 0, where=present)
        return Spreads(counts, means, self.squares + moved + added)

    def standardisation(self) -> np.ndarray:
        """`[2, numbers]` centres and scales. They are rounded, so that the prior seldom moves."""
        spreads, sizes = np.sqrt(self.squares / np.maximum(self.counts, 1)), abs(self.means)
        spreads = np.where(spreads > 1e-13 * sizes, spreads, np.where(sizes > 0, sizes, 1))
        scales = np.exp2(np.round(np.log2(spreads)))
        centres = scales * np.round(self.means / scales)
        # However many numbers there are, together they start with the same say.
        return np.array([centres, scales * max(len(scales) / 2, 1) ** 0.5])
