"""Kronecker factors of the Fisher information, read from a model's own matrix products."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tolman.nets.products import device_product
from tolman.runtime.arrays import Array
from tolman.runtime.distributions import Distribution, Randomness
from tolman.runtime.layers import Product, patches
from tolman.runtime.trees import Tree

Predict = Callable[[Tree, Product], Distribution]
"""From (params, product) to the predictive distribution of a batch."""

_MOST_PATCHES = 8192  # Neighbouring patches say much the same, and each costs its width squared.


class Block(NamedTuple):
    """Where a product's weight and bias are among the leaves of the parameters."""

    weight: int
    bias: int | None


class Factors(NamedTuple):
    """A layer's Fisher is about `inputs ⊗ outputs`. A bias is one more input, always 1."""

    inputs: Array
    outputs: Array


def find_layers(predict: Predict, params: Tree) -> tuple[Block, ...]:
    """The weights that `predict` hands to its product just as they are."""
    biases: dict[int, int | None] = {}

    def trace(params: Tree) -> None:
        place = {id(leaf): index for index, leaf in enumerate(jax.tree.leaves(params))}

        def spy(x: Array, weight: Array, bias: Array | None, window: int | None = None) -> Array:
            if id(weight) in place:
                biases.setdefault(place[id(weight)], place.get(id(bias)))
            return device_product(x, weight, bias, window)

        predict(params, spy)

    jax.eval_shape(trace, params)
    shared = [bias for bias in biases.values() if list(biases.values()).count(bias) > 1]
    return tuple(Block(w, None if b in shared else b) for w, b in sorted(biases.items()))


def identity_factors(layer: Block, parts: list[Array]) -> Factors:
    inputs, outputs = parts[layer.weight].shape
    sizes = inputs + (layer.bias is not None), outputs
    return Factors(*(np.eye(size, dtype=np.float32) for size in sizes))


def estimate_fisher(
    predict: Predict, params: Tree, layers: tuple[Block, ...], rng: Randomness, valid: Array | None
) -> tuple[list[Factors], list[Array]]:
    """Each layer's factors, and an estimate of the Fisher's diagonal for every leaf.

    The scores are those of draws from the model's own prediction, never of the data. Uses of one
    weight at several places or times count as independent (Grosse and Martens 2016).
    """
    parts, structure = jax.tree.flatten(params)

    def log_likelihood(parts: list[Array], taps: list[Tree]) -> tuple[Array, Array]:
        tap_of = {id(parts[layer.weight]): tap for layer, tap in zip(layers, taps, strict=True)}

        def product(
            x: Array, weight: Array, bias: Array | None, window: int | None = None
        ) -> Array:
            y = device_product(x, weight, bias, window)
            if id(weight) not in tap_of:
                return y
            return _tapped(y, x if window is None else patches(x, window), tap_of[id(weight)])

        distribution = predict(jax.tree.unflatten(structure, parts), product)
        scores = distribution.log_prob(jax.lax.stop_gradient(distribution.sample(rng)))
        counted = jnp.ones(scores.shape, bool) if valid is None else valid
        return jnp.where(counted, scores, 0.0).sum(), jnp.maximum(counted.sum(), 1)

    taps = [(identity_factors(layer, parts), np.float32(0)) for layer in layers]
    (scores, sums), count = jax.grad(log_likelihood, (0, 1), has_aux=True)(parts, taps)
    factors = [Factors(x.inputs / jnp.maximum(rows, 1), x.outputs / count) for x, rows in sums]
    # Scores are independent with mean zero, so their sum, squared, estimates the sum of squares.
    return factors, [jnp.square(score) / count for score in scores]


@jax.custom_vjp
def _tapped(y: Array, x: Array, tap: Tree) -> Array:
    """`y`. The gradient with respect to `tap` is the layer's statistics, so that they add up over
    every use of the layer by themselves, inside a scan too."""
    return y


def _forward(y: Array, x: Array, tap: Tree) -> tuple[Array, Tree]:
    return y, (x, tap[0].inputs)


def _backward(saved: Tree, gradient: Array) -> tuple[Array, None, Tree]:
    x, like = saved
    inputs, outputs = x.reshape(-1, x.shape[-1]), gradient.reshape(-1, gradient.shape[-1])
    every = -(-len(inputs) // _MOST_PATCHES) | 1 if x.ndim == 4 else 1
    # A row with no gradient, such as a step that is not valid, adds nothing to the Fisher.
    active = (outputs[::every] != 0).any(axis=1, keepdims=True)
    inputs = jnp.where(active, inputs[::every], 0.0)
    if len(like) > inputs.shape[1]:
        inputs = jnp.hstack([inputs, active])
    sums = Factors(inputs.T @ inputs, outputs.T @ outputs)
    return gradient, None, (sums, jnp.float32(active.sum()))


_tapped.defvjp(_forward, _backward)
