"""A stack of dense layers as one kernel forwards, and one backwards.

`jax.custom_vjp` would forbid forward-mode and second derivatives, which TRPO and users' own losses
take. So the stack's linearisation is a primitive, and the backward kernel is its transpose.
Whatever else is asked of the stack falls to the plain function.
"""

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from tolman.kernels import calls
from tolman.runtime.arrays import Array
from tolman.runtime.layers import Layer, Stack

Arrays = Sequence[Array]
"""The input, and then each layer's weight and bias."""


def dense_layers(stack: Stack, x: Array, layers: Sequence[Layer]) -> Array | None:
    """`stack.apply(x, layers)`, or `None` if the kernels cannot do that."""
    weights = [part for layer in layers for part in (layer["weight"], layer["bias"])]
    sizes = [x.shape[-1] * (stack.window or 1) ** 2, *(np.size(y["bias"]) for y in layers)]
    shapes = [shape for pair in pairwise(sizes) for shape in (pair, pair[1:])]
    fits = bool(weights) and list(map(np.shape, weights)) == shapes
    if not (fits and stack.activation in ("relu", "tanh") and calls.suit((x, weights))):
        return None
    rows = x if stack.window else x.reshape(-1, sizes[0])
    return _apply(stack, rows, *weights).reshape(*_places(stack, x), -1)


def _places(stack: Stack, x: Array) -> calls.Shape:
    """The result's shape, but for its last axis. The functions below join these into one axis."""
    if stack.window is None:
        return x.shape[:-1]
    return x.shape[0], x.shape[1] - stack.window + 1, x.shape[2] - stack.window + 1


def _shape(stack: Stack, arrays: Arrays) -> calls.Shape:
    return math.prod(_places(stack, arrays[0])), arrays[-1].shape[0]


def _plain(stack: Stack, *arrays: Array) -> Array:
    x, *weights = map(jnp.asarray, arrays)
    pairs = zip(weights[::2], weights[1::2], strict=True)
    y = stack.apply(x, [{"weight": weight, "bias": bias} for weight, bias in pairs])
    return y.reshape(_shape(stack, arrays))


def _call(name: str, stack: Stack, shapes: Sequence[calls.Shape], *arguments: Array) -> Arrays:
    flags = {"is_tanh": stack.activation == "tanh", "activates_last": stack.activates_last}
    return calls.call(name, shapes, *arguments, layer_norm=stack.layer_norm, **flags)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _apply(stack: Stack, *arrays: Array) -> Array:
    def kernel(*arrays: Array) -> Array:
        return _call("dense_forward", stack, [_shape(stack, arrays)], *arrays)[0]

    return calls.differentiable(kernel, partial(_plain, stack))(*arrays)


@partial(_apply.defjvp, symbolic_zeros=True)
def _linearise(stack: Stack, arrays: Arrays, tangents: Arrays) -> tuple[Array, Array]:
    moved = tuple(i for i, x in enumerate(tangents) if not isinstance(x, SymbolicZero))
    y, saved = _apply_and_save(stack, *arrays)
    operands = *arrays, *(tangents[i] for i in moved)
    return y, _tangent.bind(y, saved, *operands, stack=stack, moved=moved)


def _apply_and_save(stack: Stack, *arrays: Array) -> tuple[Array, Array]:
    """Also the activations. Only the backward kernel reads them, so they need no derivative."""
    return calls.with_jvp(partial(_saving_kernel, stack), partial(_saving_jvp, stack))(*arrays)


def _saving_kernel(stack: Stack, *arrays: Array) -> tuple[Array, Array]:
    shape, widths = _shape(stack, arrays), [len(bias) for bias in arrays[2::2]]
    normalised = (widths if stack.activates_last else widths[:-1]) if stack.layer_norm else []
    each = sum(widths[:-1]) + sum(width + 1 for width in normalised)
    y, saved = _call("dense_forward", stack, [shape, (shape[0] * each,)], *arrays)
    return y, saved


def _saving_jvp(stack: Stack, arrays: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
    y, saved = _apply_and_save(stack, *arrays)
    change = jax.jvp(partial(_plain, stack), arrays, tangents)[1]
    return (y, saved), (change, jnp.zeros_like(saved))


def _plain_tangent(
    y: Array, saved: Array, *operands: Array, stack: Stack, moved: tuple[int, ...]
) -> Array:
    """The operands are the stack's arrays, and then the tangents of those that are `moved`."""
    arrays, tangents = operands[: -len(moved)], operands[-len(moved) :]

    def of_moved(*values: Array) -> Array:
        given = dict(zip(moved, values, strict=True))
        return _plain(stack, *(given.get(i, x) for i, x in enumerate(arrays)))

    return jax.jvp(of_moved, tuple(arrays[i] for i in moved), tangents)[1]


def _transpose(
    dy: Array, y: Array, saved: Array, *operands: Array, stack: Stack, moved: tuple[int, ...]
) -> list[Array | None]:
    arrays, tangents = operands[: -len(moved)], operands[-len(moved) :]
    wanted = [*([0] if 0 in moved else []), *(range(1, len(arrays)) if max(moved) else [])]

    def kernel(y: Array, saved: Array, dy: Array, x: Array, *weights: Array) -> Arrays:
        shapes = [arrays[i].shape for i in wanted]
        return list(_call("dense_backward", stack, shapes, x, y, saved, dy, *weights))

    def plain(y: Array, saved: Array, dy: Array, *arrays: Array) -> Arrays:
        gradients = jax.vjp(partial(_plain, stack), *arrays)[1](dy)
        return [gradients[i] for i in wanted]

    found = calls.differentiable(kernel, plain)(y, saved, ad.instantiate_zeros(dy), *arrays)
    pairs = zip(moved, tangents, strict=True)
    gradients = [found[wanted.index(i)] if ad.is_undefined_primal(x) else None for i, x in pairs]
    return [None] * (2 + len(arrays)) + gradients


_tangent = Primitive("tolman_dense_tangent")
_tangent.def_impl(_plain_tangent)
_tangent.def_abstract_eval(lambda y, *_, **__: y)
mlir.register_lowering(_tangent, mlir.lower_fun(_plain_tangent, multiple_results=False))
ad.primitive_transposes[_tangent] = _transpose
ad.primitive_jvps[_tangent] = lambda operands, tangents, **settings: jax.jvp(
    partial(_plain_tangent, **settings), list(operands), [*map(ad.instantiate_zeros, tangents)]
)
batching.primitive_batchers[_tangent] = lambda operands, axes, **settings: (
    jax.vmap(partial(_plain_tangent, **settings), tuple(axes))(*operands),
    0,
)
