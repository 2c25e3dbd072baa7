"""Epochs of minibatch gradient descent as one loop, whose compile time does not grow with it."""

import operator
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

from tolman.core.protocols import Key, Metrics
from tolman.ops.draws import shuffled_minibatches
from tolman.runtime.arrays import Array
from tolman.runtime.trees import Tree, where

Loss = Callable[[Tree, Tree], tuple[Array, Metrics]]

_LARGE = 2**13  # From this many numbers, copying a leaf costs more than a kernel of its own.


class _Progress(NamedTuple):
    weights: Tree
    state: Tree
    totals: Array
    updates: Array
    going: Array


class Descent(NamedTuple):
    """An Optax transformation whose state starts at zero, run on a gradient in a few pieces."""

    transform: optax.GradientTransformation
    epochs: int = 1
    minibatch_size: int | None = None
    """In rows of the batch; by default, all of them."""

    def init(self, weights: Tree) -> list[Array]:
        """Plain arrays, so that a checkpoint does not hold the names of Optax's fields."""
        return [np.zeros(x.shape, x.dtype) for x in jax.tree.leaves(self._form(weights))]

    def step(self, weights: Tree, grads: Tree, state: Tree, rate: Array) -> tuple[Tree, Tree]:
        """The weights and state after one update."""
        # Fused with what makes the gradients, XLA's concatenation reads each one for the whole
        # vector's length, under a mask. Where that reaches unmapped pages, it is ten times slower.
        pieces, restore = _in_pieces(jax.lax.optimization_barrier(grads))
        state = jax.tree.unflatten(jax.tree.structure(self._form(weights)), state)
        direction, state = self.transform.update(pieces, state)
        change = restore([rate * piece for piece in direction])
        return jax.tree.map(operator.sub, weights, change), jax.tree.leaves(state)

    def minimise(
        self, loss: Loss, weights: Tree, state: Tree, batch: Tree, key: Key, learning_rate: Array,
        stop: Callable[[Metrics], Array] | None = None,
    ) -> tuple[Tree, Tree, Metrics]:  # fmt: skip
        """The new weights and state, and the mean of the loss's metrics.

        `batch` is a named tuple of rows with a `valid` field. The first minibatch whose metrics
        satisfy `stop` is not applied, and ends the descent.
        """
        count, minibatch = self._minibatches(batch, key)
        gradient = jax.jit(jax.grad(loss, has_aux=True))
        names = list(jax.eval_shape(gradient, weights, jax.eval_shape(minibatch, 0))[1])

        def update(at: _Progress) -> _Progress:
            grads, metrics = gradient(at.weights, minibatch(at.updates))
            moved, going = self.step(at.weights, grads, at.state, learning_rate), at.going
            if stop is not None:
                going = ~stop(metrics)
                moved = where(going, moved, (at.weights, at.state))
            totals = at.totals + jnp.array([metrics[name] for name in names])
            return _Progress(*moved, totals, at.updates + 1, going)

        start = _Progress(weights, state, jnp.zeros(len(names)), jnp.int32(0), jnp.bool(True))
        end = jax.lax.while_loop(lambda at: at.going & (at.updates < count), update, start)
        means = dict(zip(names, end.totals / end.updates, strict=True))
        return end.weights, end.state, means

    def _form(self, weights: Tree) -> Tree:
        return jax.eval_shape(lambda x: self.transform.init(_in_pieces(x)[0]), weights)

    def _minibatches(self, batch: Tree, key: Key) -> tuple[int, Callable[[Array], Tree]]:
        """How many updates there are, and a function from an update's number to its rows."""
        rows = len(batch.valid)
        parts = -(-rows // (self.minibatch_size or rows))
        if parts == 1:
            return self.epochs, lambda _: batch
        # Parts are of equal size, so that none is a noisy remnant. Spare places are not valid.
        size = -(-rows // parts)
        order = shuffled_minibatches(key, self.epochs, parts, size).reshape(-1, size)

        def minibatch(update: Array) -> Tree:
            chosen = jax.tree.map(lambda x: x.at[order[update]].get(mode="clip"), batch)
            if parts * size == rows:
                return chosen
            return chosen._replace(valid=where(order[update] < rows, chosen.valid, False))

        return len(order), minibatch


def _in_pieces(tree: Tree) -> tuple[list[Array], Callable[[list[Array]], Tree]]:
    """The small leaves as one vector, for fewer kernels; the large ones uncopied; the way back."""
    parts = jax.tree.leaves(tree)
    vector, unravel = ravel_pytree([x for x in parts if x.size < _LARGE])

    def restore(pieces: list[Array]) -> Tree:
        small, large = iter(unravel(pieces[0])), iter(pieces[1:])
        return jax.tree.map(lambda x: next(small if x.size < _LARGE else large), tree)

    return [vector, *(x for x in parts if x.size >= _LARGE)], restore


def adam(max_grad_norm: float | None, epsilon: float = 1e-5) -> optax.GradientTransformation:
    return _clipped(max_grad_norm, optax.scale_by_adam(eps=epsilon))


def rmsprop(max_grad_norm: float | None) -> optax.GradientTransformation:
    return _clipped(
        max_grad_norm, optax.scale_by_rms(0.99, 1e-5, eps_in_sqrt=False, bias_correction=True)
    )


def _clipped(
    max_norm: float | None, transform: optax.GradientTransformation
) -> optax.GradientTransformation:
    return (
        transform
        if max_norm is None
        else optax.chain(optax.clip_by_global_norm(max_norm), transform)
    )
