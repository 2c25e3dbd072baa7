"""Policies that always take one action. No run of `auto` should end with a worse one."""

from collections.abc import Iterator

import numpy as np

from tolman.runtime.model.heads import NoisyHead, SquashedHead
from tolman.runtime.model.network import Network
from tolman.runtime.policy import Policy
from tolman.runtime.spaces import Box, Choice
from tolman.runtime.trees import leaves, tree_map

_LEVELS = (0, 1, 0.5, 0.25, 0.75, 0.125, 0.375, 0.625, 0.875)
"""From the lowest action to the highest. A run that cannot afford them all tries the first."""
_SURE = 20.0
"""A logit, or a number before a tanh, that leaves no doubt."""


def constant_policies(policy: Policy) -> Iterator[Policy]:
    """Copies of `policy` whose last layer ignores its inputs. A mask still applies to them."""
    network, weights, seen = policy.network, policy.params["weights"], list[list[float]]()
    if not isinstance(network, Network) or network.spaces.picks:
        return
    last = network.body.output_layer(network.body_weights(weights))
    is_squashed = isinstance(network.head, (NoisyHead, SquashedHead))
    for level in _LEVELS:
        parts = [_outputs(leaf, level, is_squashed) for leaf in leaves(network.spaces.action)]
        if (outputs := np.concatenate(parts).tolist()) in seen:
            continue
        seen.append(outputs)
        bias = np.array([*outputs, *last["bias"][len(outputs) :]], np.float32)
        new = {id(last["weight"]): np.zeros_like(last["weight"]), id(last["bias"]): bias}
        yield policy.with_params(weights=tree_map(lambda x, new=new: new.get(id(x), x), weights))


def _outputs(leaf: Box | Choice, level: float, is_squashed: bool) -> np.ndarray:
    if isinstance(leaf, Choice):
        counts = leaf.counts.ravel()
        return np.concatenate([_SURE * (np.arange(n) == round(level * (n - 1))) for n in counts])
    number = 2 * level - 1
    if is_squashed:
        number = np.arctanh(number) if abs(number) < 1 else _SURE * number
    return np.full(leaf.size, number)
