"""The middle part of a network: from the encoder's features to the head's outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

from tolman.runtime.arrays import Array
from tolman.runtime.layers import Layer, Product, Stack, affine


@dataclass(frozen=True, eq=False)
class MLP:
    """Dense layers. Its weights are a list with one `weight` and `bias` for each layer."""

    kind: ClassVar[str] = "mlp"

    sizes: Sequence[int]
    """The widths of the input, of each hidden layer and of the output."""
    activation: str = "tanh"
    layer_norm: bool = False

    @classmethod
    def from_weights(cls, weights: Sequence[Layer], activation: str, layer_norm: bool) -> Self:
        sizes = [len(weights[0]["weight"]), *(len(layer["bias"]) for layer in weights)]
        return cls(sizes, activation, layer_norm)

    def apply(self, weights: Sequence[Layer], features: Array, product: Product = affine) -> Array:
        return Stack(self.activation, self.layer_norm).apply(features, weights, product)

    def hidden(self, weights: Sequence[Layer], features: Array, product: Product = affine) -> Array:
        """The activations that the output layer reads."""
        return Stack(self.activation, self.layer_norm, True).apply(features, weights[:-1], product)

    def output_layer(self, weights: Sequence[Layer]) -> Layer:
        return weights[-1]
