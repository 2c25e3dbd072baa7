"""Labels whose order is the user's, and so says which number of a simulator each one means."""

from tolman.runtime.labels import Labelled
from tolman.tables.columns import Categories

MOST_LABELS = 1000


class Ordered(Categories):
    """A column of text whose order the user has given."""


class OrderedLabels(Labelled):
    """The space of such a column. To a policy it is a `Labelled` like any other."""
