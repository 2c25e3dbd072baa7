"""What a user's reward function is given."""

from collections.abc import Mapping
from typing import NamedTuple

from tolman.runtime.trees import Tree


class Step(NamedTuple):
    """For a log, every array has an entry for each of many steps. For an FMU, it is one step's."""

    obs: Mapping[str, Tree]
    """The observation's columns by name, as they were before the action."""
    next_obs: Mapping[str, Tree]
    """The same, after the action. Its numbers are NaN where a log ends an episode without it."""
    action: Tree
    """An array, or with several columns, a dictionary of them by name."""
    last_action: Tree
    """The action of the step before. In an episode's first step, that step's own."""
