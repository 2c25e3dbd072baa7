"""Whether a policy from a file can act. Its sizes are checked before anything is allocated."""

from typing import Any

import numpy as np

from tolman.runtime.errors import TolmanError
from tolman.runtime.model.heads import output_size
from tolman.runtime.model.hierarchy import Hierarchy
from tolman.runtime.model.network import Network
from tolman.runtime.policy import Policy
from tolman.runtime.spaces import Box, Choice
from tolman.runtime.trees import Tree, leaves, tree_map

INPUT_LIMIT = 2**26
"""The numbers in one stacked observation or one action, with each discrete option counted."""


def require_sound(policy: Policy) -> None:
    """Raises `ValueError`, or whatever a step with the wrong shapes does."""
    network, params = policy.network, policy.params
    if not all(x.dtype.kind in "fiu" and np.isfinite(x).all() for x in leaves(params)):
        raise ValueError("its weights are not all finite numbers")
    if isinstance(network, Hierarchy):
        _require_range("period", network.period, 256)
        for level in ("high", "low"):
            require_sound(Policy(getattr(network, level), params[level]))
    else:
        _require_sizes(network)
    _require_spaces(network.spaces, getattr(network, "frame_stack", 1))
    if network.torso is None:
        try:
            with np.errstate(all="ignore"):
                _try_step(network, params)
        except TolmanError as error:  # A layer's advice is for whoever called it wrongly.
            raise ValueError("its weights do not fit each other") from error


def _require_sizes(network: Network) -> None:
    _require_range("frame_stack", network.frame_stack, 256)
    _require_range("memory_size", network.memory_size, 16_384)
    for size in leaves(network.convolutions):
        _require_range("kernel", size, 16)


def _require_spaces(spaces: Any, frames: int) -> None:
    for space, copies in ((spaces.observation, frames), (spaces.action, 1)):
        _require_range("space's size", copies * sum(map(_width, leaves(space))), INPUT_LIMIT)


def _width(leaf: Box | Choice) -> int:
    first, second = (leaf.low, leaf.high) if isinstance(leaf, Box) else (leaf.counts, leaf.start)
    if first.shape != second.shape or {first.dtype.kind, second.dtype.kind} - set("biuf"):
        raise ValueError("one of its spaces is not a space")
    if isinstance(leaf, Box):
        return leaf.size
    _require_range("number of options", leaf.counts.min().item(), INPUT_LIMIT)
    return leaf.counts.size * leaf.widest


def _require_range(name: str, value: Any, most: int) -> None:
    if type(value) is not int or not 1 <= value <= most:
        raise ValueError(f"its {name} is {value!r:.20}, outside the limits of 1 to {most:,}")


def _try_step(network: Network | Hierarchy, params: Tree) -> None:
    spaces, memory = network.spaces, network.initial_memory(1)
    obs = tree_map(lambda x: np.zeros((1, *x.shape), x.stored_dtype), spaces.observation)
    proposal, later = network.propose(params, obs, None, memory, np.random.default_rng(0))
    network.score(params, proposal, None)
    head = (network.low if isinstance(network, Hierarchy) else network).head
    shapes = [tree_map(np.shape, x) for x in (memory, later)]
    if proposal.outputs.shape != (1, output_size(spaces, head)) or shapes[0] != shapes[1]:
        raise ValueError("its weights do not fit its spaces")
