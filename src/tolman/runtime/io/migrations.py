"""Policy files of earlier formats, as today's."""

from dataclasses import replace

import numpy as np

from tolman.runtime.model.bodies import MLP
from tolman.runtime.model.network import BODY
from tolman.runtime.spaces import Box
from tolman.runtime.trees import Tree

_ENCODER_FIELDS = ("frame_stack", "convolutions", "torso", "memory", "memory_size")


def upgrade_network(packed: Tree, params: Tree) -> Tree:
    """Format 1 stored a network as one flat table, with no kinds and no sizes."""
    if "kind" in packed:
        return packed
    if "period" in packed:
        levels = {name: upgrade_network(packed[name], params[name]) for name in ("high", "low")}
        return {**packed, **levels, "kind": "hierarchy"}
    body = MLP.from_weights(params["weights"][BODY], packed["activation"], packed["layer_norm"])
    encoder = {name: packed[name] for name in _ENCODER_FIELDS}
    return {
        "kind": "network",
        "spaces": packed["spaces"],
        "encoder": {"kind": "standard", "size": body.sizes[0], **encoder},
        "body": {"kind": "mlp", **vars(body)},
        "head": {"kind": packed["head"]},
    }


def upgrade_box(box: Box) -> Box:
    """Format 1 read four axes as plain numbers, and also a grid if it was small or of bytes."""
    was_flat_grid = box.is_grid and (box.dtype == np.uint8 or min(box.shape[:2]) < 16)
    return replace(box, is_flat=len(box.shape) > 3 or was_flat_grid)
