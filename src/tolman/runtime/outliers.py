"""A warning for an input that is far outside all that training saw, as one in another unit is."""

from collections.abc import Mapping, Sequence

import numpy as np

from tolman.runtime.arrays import Array
from tolman.runtime.errors import warn
from tolman.runtime.spaces import Set
from tolman.runtime.spaces.offsets import offsets_of
from tolman.runtime.trees import Tree, leaves, named_leaves

WIDTHS, SHARE_OF_SIZE, LEAST_MARGIN = 1.5, 0.5, 10.0
"""An outlier is beyond the range of training by more than each of these: that many widths of the
range, that share of the size of its middle, and that number. The last two let a number that was
constant or tiny in training move a little."""

Statistics = Mapping[str, np.ndarray]


class OutlierCheck:
    """It warns once of each number in the observation."""

    def __init__(self, space: Tree, statistics: Sequence[Statistics | None]) -> None:
        self._space, self._statistics = space, statistics
        self._leaves = list(named_leaves(space))
        self.limits = [
            (index, *_limits(seen, offsets_of(leaf)))
            for index, (leaf, seen) in enumerate(zip(leaves(space), statistics, strict=True))
            if seen and not leaf.is_image
        ]
        """For each leaf that has them: its index, and the least and the most that are usual."""

    def __call__(self, stored: Tree) -> None:
        parts, found = leaves(stored, like=self._space), []
        for index, least, most in self.limits:
            x = parts[index]
            if isinstance(leaf := self._leaves[index][1], Set):
                x, is_present = leaf.numbers(x, np.True_)
                x = x[is_present]
            # Searching the bytes costs a quarter of `.any()` on one small observation.
            if b"\1" in (x < least).tobytes() or b"\1" in (x > most).tobytes():
                found += self._newly_outside(index, x, least, most)
        if found:
            more = (
                f" Other numbers that are also far outside: {len(found) - 1}." if found[1:] else ""
            )
            warn(
                f"{found[0]}{more} The action may make no sense. Check the input's unit, and "
                "whether it stands for a missing value. If it is right, train on such inputs too."
            )

    def _newly_outside(
        self, index: int, values: np.ndarray, least: np.ndarray, most: np.ndarray
    ) -> list[str]:
        """A sentence on each number that is outside its limits. Those limits are then lifted."""
        rows, seen = values.reshape(-1, *least.shape), self._statistics[index] or {}
        is_outside, sentences = (rows < least) | (rows > most), []
        path, leaf = self._leaves[index]
        offsets = offsets_of(leaf)
        for place in map(tuple, np.argwhere(is_outside.any(axis=0)).tolist()):
            column: Array = (slice(None), *place)
            offset = offsets[place]
            value = offset + rows[column][is_outside[column]][0]
            if "low" in seen:
                low, high = offset + seen["low"][place], offset + seen["high"][place]
                usual = f"from {low:.4g} to {high:.4g}"
            else:
                usual = f"around {offset + seen['mean'][place]:.4g}"
            name = f"Observation{path}{leaf.place_name(place)}"
            sentences.append(f"{name} is {value:g}, far outside what training saw: {usual}.")
            least[place], most[place] = -np.inf, np.inf
        return sentences


def _limits(seen: Statistics, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Below the first and above the second, a number is an outlier."""
    numbers = {name: np.asarray(x, float) for name, x in seen.items()}
    if "low" in numbers:
        low, high = numbers["low"], numbers["high"]
        is_known = low <= high
        if "mean" in numbers:  # The range of a run that began in format 1 lacks its early steps.
            low, high = np.minimum(low, numbers["mean"]), np.maximum(high, numbers["mean"])
        margin = WIDTHS * (high - low)
    else:  # Format 1 kept no range. No value can have been further out than this (Samuelson 1968).
        low, high, is_known = numbers["mean"], numbers["mean"], numbers["count"] > 0
        margin = np.sqrt(np.abs(numbers["variance"] * numbers["count"]))
    size = np.abs(offsets + (low + high) / 2)
    margin = np.maximum(margin, np.maximum(SHARE_OF_SIZE * size, LEAST_MARGIN))
    margin = np.where(is_known, margin, np.inf)
    with np.errstate(over="ignore"):
        return np.array(low - margin, np.float32), np.array(high + margin, np.float32)
