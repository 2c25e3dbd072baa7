"""The observation space and the action space of a task, together."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Self

from tolman.runtime.arrays import Array
from tolman.runtime.spaces.leaves import Choice
from tolman.runtime.spaces.picks import RowChoice
from tolman.runtime.spaces.sets import Set
from tolman.runtime.trees import Tree, leaves, named_leaves, tree_map, unflatten


@dataclass(frozen=True, eq=False)
class Spaces:
    """What an environment gives and takes. An agent's `init` receives it."""

    observation: Tree
    """It nests as the Gymnasium space does. Each leaf has a `shape`, a `dtype` and a `size`. A
    continuous leaf also has `low` and `high`, and a discrete one has `counts` and `start`."""
    action: Tree
    """The action space, in the same form as `observation`."""
    masked: bool = False
    """Whether some actions may be forbidden. Masks are then `[..., options]` booleans."""
    goals: Any = None
    """In training on goals, the environment's `tolman.core.protocols.GoalTask`. Never stored."""
    masks_only_padding: bool = False
    """Whether the environment has no masks, so that they forbid only the rows that a set lacks."""

    @cached_property
    def choices(self) -> list[Choice]:
        """The discrete leaves of the action, in the order that a mask lists their options."""
        return [leaf for leaf in leaves(self.action) if isinstance(leaf, Choice)]

    @cached_property
    def options(self) -> int:
        """The number of options over all the discrete parts of the action."""
        return sum(leaf.size for leaf in self.choices)

    @cached_property
    def option_ranges(self) -> list[slice]:
        """Where in a mask the options of each discrete choice are."""
        ends = accumulate(int(count) for leaf in self.choices for count in leaf.counts.flat)
        return [slice(*pair) for pair in pairwise([0, *ends])]

    @cached_property
    def action_size(self) -> int:
        """`options`, plus the number of continuous numbers in the action."""
        return sum(leaf.size for leaf in leaves(self.action))

    @cached_property
    def mask_in_observation(self) -> bool:
        return isinstance(self.observation, dict) and "action_mask" in self.observation

    @cached_property
    def sets(self) -> dict[str, Set]:
        """The sets in the observation, by their paths."""
        return {path: x for path, x in named_leaves(self.observation) if isinstance(x, Set)}

    @cached_property
    def picks(self) -> list[RowChoice]:
        """The leaves of the action that choose a row of a set."""
        return [leaf for leaf in self.choices if isinstance(leaf, RowChoice)]

    @property
    def needs_mask(self) -> bool:
        """Whether the environment gives masks of its own."""
        return self.masked and not self.masks_only_padding

    def with_masks(self, are_given: bool) -> Self:
        """These spaces, once it is known whether the environment gives masks."""
        only_padding = bool(self.picks) and not are_given
        return replace(self, masked=are_given or only_padding, masks_only_padding=only_padding)

    def with_room(self, most: Mapping[str, int]) -> Self:
        """These spaces, with room for `most[path]` rows in each of those sets."""
        parts = [
            replace(leaf, most=most[path]) if path in most else leaf
            for path, leaf in named_leaves(self.observation)
        ]
        observation = unflatten(self.observation, parts)
        action = tree_map(
            lambda x: x.with_room(most.get(x.path, x.most)) if isinstance(x, RowChoice) else x,
            self.action,
        )
        return replace(self, observation=observation, action=action)

    def set_values(self, obs: Tree) -> dict[str, Array]:
        """What an observation holds for each set, by the set's path."""
        pairs = zip(named_leaves(self.observation), leaves(obs, like=self.observation), strict=True)
        return {path: value for (path, leaf), value in pairs if isinstance(leaf, Set)}
