"""Whether a policy from a file can act. Its sizes are checked before anything is allocated."""

import numpy as np

from tolman.runtime.errors import TolmanError
from tolman.runtime.model.encoders import zero_observations
from tolman.runtime.model.hierarchy import Hierarchy
from tolman.runtime.model.network import Model, Network
from tolman.runtime.model.pointers import layer_size
from tolman.runtime.policy import Policy, network_of
from tolman.runtime.spaces import Box, Choice, Set, Spaces
from tolman.runtime.spaces.sets import ROW_LIMIT
from tolman.runtime.trees import Tree, leaves, tree_map

INPUT_LIMIT = 2**26
"""The numbers in one stacked observation or one action, with each discrete option counted."""
_SETS_LIMIT = 2**28
"""The numbers in the largest array that the layers for sets make of one stacked observation."""


def validate_policy(policy: Policy) -> None:
    """Raises `ValueError`, or whatever a step with the wrong shapes does."""
    network, params = policy.network, policy.params
    if not all(x.dtype.kind in "fiu" and np.isfinite(x).all() for x in leaves(params)):
        raise ValueError("its weights are not all finite numbers")
    if isinstance(network, Hierarchy):
        _require_range("period", network.period, 256)
        for level in ("high", "low"):
            validate_policy(Policy(getattr(network, level), params[level]))
        _require_spaces(network.spaces, frames=1)
    else:
        _require_sizes(network_of(policy), params)
    if network.torso is None:
        try:
            with np.errstate(all="ignore"):
                _try_step(network, params)
        except TolmanError as error:  # A layer's advice is for whoever called it wrongly.
            raise ValueError("its weights do not fit each other") from error


def _require_sizes(network: Network, params: Tree) -> None:
    encoder, body = network.encoder, network.body
    _require_range("frame_stack", encoder.frame_stack, 256)
    _require_range("memory_size", encoder.memory_size, 16_384)
    for size in leaves(encoder.convolutions):
        _require_range("kernel", size, 16)
    _require_spaces(network.spaces, encoder.frame_stack)
    if rows := sum(network.spaces.sets[path].most for path in encoder.set_paths):
        widest = max(rows, *(max(x.shape) for x in leaves(params["weights"].get("sets"))), 1)
        _require_range("sets' size", encoder.frame_stack * rows * widest, _SETS_LIMIT)
    weights = network.body_weights(params["weights"])
    sizes = body.from_weights(weights, body.activation, body.layer_norm).sizes
    last = layer_size(network.head.size, network.spaces.picks, encoder.set_size)
    if (sizes, sizes[0], sizes[-1]) != (body.sizes, encoder.size, last):
        raise ValueError("its weights do not fit its spaces")


def _require_spaces(spaces: Spaces, frames: int) -> None:
    for space, copies in ((spaces.observation, frames), (spaces.action, 1)):
        _require_range("space's size", copies * sum(map(_width, leaves(space))), INPUT_LIMIT)


def _width(leaf: Box | Choice | Set) -> int:
    if isinstance(leaf, Set):
        _require_range("number of rows", leaf.most, ROW_LIMIT)
        return leaf.most * (1 + sum(map(_width, leaves(leaf.row))))
    first, second = (leaf.low, leaf.high) if isinstance(leaf, Box) else (leaf.counts, leaf.start)
    if first.shape != second.shape or {first.dtype.kind, second.dtype.kind} - set("biuf"):
        raise ValueError("one of its spaces is not a space")
    if isinstance(leaf, Box):
        return leaf.size
    _require_range("number of options", leaf.counts.min().item(), INPUT_LIMIT)
    return leaf.counts.size * leaf.widest


def _require_range(name: str, value: object, most: int) -> None:
    if type(value) is not int or not 1 <= value <= most:
        raise ValueError(f"its {name} is {value!r:.20}, outside the limits of 1 to {most:,}")


def _try_step(model: Model, params: Tree) -> None:
    obs, memory = zero_observations(model.spaces.observation, 1), model.initial_memory(1)
    later = model.step(params, obs, None, memory, np.random.default_rng(0))[1]
    if tree_map(np.shape, memory) != tree_map(np.shape, later):
        raise ValueError("its weights do not fit its memory")
