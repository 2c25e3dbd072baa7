"""Episodes as one array of channels, in which every step has a past."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tolman.data.episodes import Episodes, as_stored, first_steps, origin_of
from tolman.data.models.channels import Channel, Layout
from tolman.runtime.errors import TolmanError, suggest
from tolman.runtime.labels import Labelled
from tolman.runtime.spaces import Spaces
from tolman.runtime.trees import Tree, leaves, tree_map

MOST_CHANNELS = 64
_LONGEST_REACH = 128


@dataclass(frozen=True, eq=False)
class Series:
    """A row holds an observation, and then the action that was taken on it.

    Before each episode stand `reach` copies of its first row, as if the plant had been at rest.
    """

    observed: Layout
    taken: Layout
    raw: np.ndarray
    """`[rows, channels]` in the log's own units."""
    rewards: np.ndarray
    age: np.ndarray
    """The steps of each row's episode that came before it. It is negative in the copies."""
    left: np.ndarray
    """The steps of its episode that remain."""
    reach: int
    """The most rows that a prediction may look back over, with the present one."""
    usual_length: int

    @cached_property
    def channels(self) -> list[Channel]:
        return [*self.observed.channels, *self.taken.channels]

    @cached_property
    def width(self) -> int:
        """The number of observed channels, which come first."""
        return len(self.observed.channels)

    @cached_property
    def mean(self) -> np.ndarray:
        return np.asarray(self.raw.mean(axis=0, dtype=float), np.float32)

    @cached_property
    def scale(self) -> np.ndarray:
        spread = np.array([x.std(dtype=float) if np.ptp(x) else 1 for x in self.raw.T])
        return spread.astype(np.float32)

    @cached_property
    def values(self) -> np.ndarray:
        """`raw`, standardised."""
        return (self.raw - self.mean) / self.scale

    @cached_property
    def rows(self) -> np.ndarray:
        """The steps whose whole past is real."""
        return np.flatnonzero((self.age >= self.reach - 1) & (self.left > 0))

    def named(self, names: Sequence[str], option: str) -> np.ndarray:
        """For each channel, whether it is an observed one of these columns."""
        known = [x for channel in self.observed.channels for x in channel[1:]]
        if unknown := [name for name in names if name not in known]:
            raise TolmanError(
                f"{option} has {unknown[0]!r}, which is not observed. {suggest(unknown[0], known)}"
            )
        is_named = np.array([x.column in names or x.entry in names for x in self.channels])
        return is_named & (np.arange(len(is_named)) < self.width)


def is_tabular(spaces: Spaces) -> bool:
    """Whether its observations and actions are a few plain numbers and choices."""
    parts = leaves((spaces.observation, spaces.action))
    is_plain = not spaces.sets and not any(x.is_image for x in parts)
    return is_plain and sum(x.size for x in parts) <= MOST_CHANNELS


def series_of(episodes: Episodes) -> Series:
    """The episodes must be tabular. Those that are too short to have a past are left out."""
    spaces, origin, lengths = episodes.spaces, origin_of(episodes), episodes.lengths
    observed = Layout.of(spaces.observation, origin and origin.observed, "observation")
    taken = Layout.of(spaces.action, origin and origin.taken, "action")
    ordered = np.sort(lengths)
    usual = int(ordered[np.searchsorted(ordered.cumsum(), episodes.steps / 2)])
    reach = 1 << int(np.log2(np.clip(min(usual / 4, episodes.steps / 40), 1, _LONGEST_REACH)))
    kept = np.flatnonzero(lengths >= reach)
    sizes = lengths[kept] + 1 + reach
    number = np.repeat(kept, sizes)
    age = np.arange(sizes.sum()) - np.repeat(first_steps(sizes), sizes) - reach
    firsts, left = first_steps(lengths)[number], lengths[number] - age
    steps, stored = firsts + np.clip(age, 0, lengths[number] - 1), as_stored(episodes)
    parts = (
        observed.encode(_members(spaces.observation, stored.obs))[firsts + number + age.clip(0)],
        taken.encode(_members(spaces.action, stored.actions))[steps],
    )
    raw, rewards = np.hstack(parts), episodes.rewards[steps]
    return Series(observed, taken, raw, rewards, age, left * (age >= 0), reach, usual)


def spread_over(rows: np.ndarray, most: int) -> np.ndarray:
    """At most so many of them, evenly."""
    return rows[:: len(rows) // most + 1]


def _members(space: Tree, stored: Tree) -> Tree:
    return tree_map(
        lambda leaf, x: x if isinstance(leaf, Labelled) else leaf.restore(x), space, stored
    )
