"""Spaces as nests of leaves, and the check on everything that claims to fit one."""

from tolman.runtime.spaces.leaves import Box, Choice, Leaf, all_finite
from tolman.runtime.spaces.nests import batch_shape, convert, member, read
from tolman.runtime.spaces.padded_sets import PaddedSet
from tolman.runtime.spaces.picks import RowChoice
from tolman.runtime.spaces.sets import Set
from tolman.runtime.spaces.task import Spaces

__all__ = [
    "Box",
    "Choice",
    "Leaf",
    "PaddedSet",
    "RowChoice",
    "Set",
    "Spaces",
    "all_finite",
    "batch_shape",
    "convert",
    "member",
    "read",
]
