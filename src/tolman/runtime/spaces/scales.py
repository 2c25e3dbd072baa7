"""The scale of an action that has no bounds. A policy's output of 1 stands for that much."""

from dataclasses import replace

import numpy as np

from tolman.runtime.spaces.leaves import Box, Leaf
from tolman.runtime.trees import Tree, named_leaves, tree_map, unflatten

USUAL_REACH = 2.0
"""How many scales an agent can be expected to reach. SAC reaches no further."""


def with_scales(action: Tree, taken: Tree) -> Tree:
    """The space, scaled so that a batch of stored actions is well within a policy's reach."""

    def scaled(leaf: Leaf, stored: np.ndarray) -> Leaf:
        if not isinstance(leaf, Box) or leaf.bounded.all():
            return leaf
        largest = abs(stored - leaf.scaling[0].reshape(leaf.shape)).max(axis=0)
        return with_scale(leaf, np.where(largest > USUAL_REACH, largest, 1))

    return tree_map(scaled, action, taken)


def with_scales_of(other: Tree, action: Tree) -> Tree:
    """The space `action`, with the scales that `other` has at the same places."""
    theirs = dict(named_leaves(other))

    def matched(leaf: Leaf, model: Leaf | None) -> Leaf:
        if isinstance(leaf, Box) and isinstance(model, Box) and leaf.shape == model.shape:
            return with_scale(leaf, model.scale)
        return leaf

    return unflatten(action, [matched(x, theirs.get(path)) for path, x in named_leaves(action)])


def without_scales(action: Tree) -> Tree:
    return tree_map(lambda x: with_scale(x, None) if isinstance(x, Box) else x, action)


def with_scale(box: Box, scale: np.ndarray | None) -> Box:
    if scale is None or (box.bounded | (scale == 1)).all():
        return box if box.scale is None else replace(box, scale=None)
    return replace(box, scale=np.where(box.bounded, 1.0, scale).astype(float))
