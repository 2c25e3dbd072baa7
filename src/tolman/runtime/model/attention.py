"""The layers that read sets. All rows share their weights, and attend to each other.

    row, the rest of the observation → dense layer → attention → the rows' mean, and each row

Nothing here depends on the order of the rows, on how many there are, or on the padding. Arrays are
`[..., rows, width]`, and are never reshaped, so that ONNX can leave the number of rows open.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from tolman.runtime.arrays import Array, namespace
from tolman.runtime.layers import Layer, Product, relu, softmax
from tolman.runtime.trees import Tree

HEAD_SIZE = 16
"""The width of one head's queries, keys and values."""

_NEVER = 1e9


class Rows(NamedTuple):
    """The rows of one set."""

    values: Array
    """`[..., rows, width]`"""
    present: Array
    """`[..., rows, 1]`: 1 for a row, and 0 for padding."""

    @property
    def number(self) -> Array:
        return namespace(self.present).sum(self.present, axis=-2)

    @property
    def mean(self) -> Array:
        """Over the rows that are present. It is 0 for an empty set."""
        xp = namespace(self.values)
        return xp.sum(self.values * self.present, axis=-2) / xp.maximum(self.number, 1.0)


RowFunction = Callable[[list[Rows]], tuple[Tree, list[Array]]]
"""From sets to a result that ignores padding, and new `[..., rows, width]` values for each."""


class Trim(Protocol):
    def __call__(self, function: RowFunction, sets: list[Rows], /) -> tuple[Tree, list[Array]]:
        """`function(sets)`. It may save the work on padding, whose new values are then 0."""


def untrimmed(function: RowFunction, sets: list[Rows]) -> tuple[Tree, list[Array]]:
    """The default `Trim`."""
    return function(sets)


def heads_for(size: int) -> int:
    """Attention is half as wide as the rows are."""
    return max(1, size // (2 * HEAD_SIZE))


def encode_sets(
    weights: Sequence[Tree], context: Array, sets: list[Rows], product: Product
) -> tuple[list[Array], list[Array]]:
    """Each set's mean row, and its rows. `context` is `[B, F]`, and is shown to every row."""
    sets = [_embed(own, context, rows, product) for own, rows in zip(weights, sets, strict=True)]
    for blocks in zip(*(own["blocks"] for own in weights), strict=True):
        sets = _attend(blocks, sets, product)
    return [rows.mean for rows in sets], [rows.values for rows in sets]


def apply_layer(layer: Layer, x: Array, product: Product) -> Array:
    return product(x, layer["weight"], layer.get("bias"))


def _embed(weights: Tree, context: Array, rows: Rows, product: Product) -> Rows:
    shared = apply_layer(weights["context"], context, product)
    shared = shared[(slice(None), *[None] * (rows.values.ndim - 2), slice(None))]
    values = relu(apply_layer(weights["row"], rows.values, product) + shared)
    return Rows(relu(apply_layer(weights["hidden"], values, product)), rows.present)


def _attend(blocks: Sequence[Tree], sets: list[Rows], product: Product) -> list[Rows]:
    """Each row gathers from the rows of every set (Vaswani et al. 2017), and is updated by that."""
    xp, pairs = namespace(sets[0].values), list(zip(blocks, sets, strict=True))
    projected = [apply_layer(block["attention"], rows.values, product) for block, rows in pairs]
    everyone = xp.concat(projected, axis=-2)
    barred = xp.matrix_transpose(xp.concat([x.present for x in sets], axis=-2) - 1) * _NEVER
    heads, updated = blocks[0]["attention"]["weight"].shape[1] // (3 * HEAD_SIZE), []
    for (block, rows), own in zip(pairs, projected, strict=True):
        gathered = [_gather(own, everyone, barred, head) for head in range(heads)]
        change = apply_layer(block["update"], xp.concat([rows.values, *gathered], axis=-1), product)
        updated.append(Rows(rows.values + relu(change), rows.present))
    return updated


def _gather(own: Array, everyone: Array, barred: Array, head: int) -> Array:
    queries, keys, values = (
        x[..., start * HEAD_SIZE : (start + 1) * HEAD_SIZE]
        for start, x in enumerate((own, everyone, everyone), start=3 * head)
    )
    scores = queries @ namespace(keys).matrix_transpose(keys)
    return softmax(scores * HEAD_SIZE**-0.5 + barred) @ values
