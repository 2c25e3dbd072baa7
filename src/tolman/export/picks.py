"""The best action of a policy with a `Pick`, where the number of rows is not known yet.

A head slices its outputs at fixed places, so it cannot take a `Pick` of unknown size. Every head's
best option is the allowed one with the highest output, so that is found here.
"""

from dataclasses import replace

from tolman.runtime.arrays import Array, namespace
from tolman.runtime.layers import Product
from tolman.runtime.model.heads import Head
from tolman.runtime.model.network import POINTERS, Network
from tolman.runtime.model.pointers import split_outputs
from tolman.runtime.spaces import Box, Choice, RowChoice, Spaces
from tolman.runtime.trees import Tree, leaves, unflatten


def best_action(
    network: Network, params: Tree, obs: Tree, mask: Tree, memory: Tree, product: Product
) -> tuple[Tree, Tree]:
    """The action and the next memory. Any `mask` nests as the action does."""
    space, weights = network.spaces.action, params["weights"]
    encoded, memory = network.encoder.apply_with_rows(params, obs, memory, product)
    layer = network.body.apply(network.body_weights(weights), encoded.features, product)
    parts = leaves(space)
    outputs = split_outputs(parts, weights[POINTERS], layer, encoded.rows, product)
    masks = [None] * len(parts) if mask is None else leaves(mask, like=space)
    actions = [
        _best_row(part, own, allowed, encoded.rows[part.path].present[..., 0] > 0)
        if isinstance(part, RowChoice)
        else _best_of_head(network.head, params, part, own, allowed)
        for part, own, allowed in zip(parts, outputs, masks, strict=False)
    ]
    return unflatten(space, actions), memory


def _best_row(pick: RowChoice, scores: Array, mask: Array | None, present: Array) -> Array:
    xp = namespace(scores)
    one = xp.ones_like(xp.any(present, axis=1, keepdims=True))
    allowed = xp.concat([one] * pick.before + [present] + [one] * pick.after, axis=1)
    scores = xp.where(allowed if mask is None else allowed & mask, scores, -xp.inf)
    # One more column gives an empty set the answer 0, where there would be nothing to compare.
    never = xp.astype(one, xp.float32) * -xp.inf
    return pick.decode(xp.argmax(xp.concat([scores, never], axis=1), axis=1))


def _best_of_head(
    head: Head, params: Tree, part: Box | Choice, outputs: Array, mask: Array | None
) -> Array:
    """What the head would choose if `part` were the whole action. Its spread changes nothing."""
    xp, head = namespace(outputs), replace(head, spaces=Spaces(None, part))
    if spreads := head.size - part.size:
        outputs = xp.concat([outputs, xp.zeros_like(outputs[:, :spreads])], axis=1)
    flat = params | {"weights": {"log_std": xp.zeros(part.size, dtype=xp.float32)}}
    return head.decode(head.apply(flat, outputs, mask).mode())
