"""A stack of dense layers as one kernel forwards, and one backwards.

`jax.custom_vjp` would forbid forward-mode and second derivatives, which TRPO and users' own losses
take. So the stack's linearisation is a primitive, and the backward kernel is its transpose.
Whatever else is asked of the stack falls to the plain function.
"""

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
    """`stack.apply(x, layers)` for `[..., in]` inputs, or `None` if the kernels cannot do that."""
    weights = [part for layer in layers for part in (layer["weight"], layer["bias"])]
    sizes = [x.shape[-1], *(np.size(layer["bias"]) for layer in layers)]
    shapes = [shape for pair in pairwise(sizes) for shape in (pair, pair[1:])]
    fits = bool(weights) and list(map(np.shape, weights)) == shapes
    if not (fits and stack.activation in ("relu", "tanh") and calls.suit((x, weights))):
        return None
    return _apply(stack, x.reshape(-1, sizes[0]), *weights).reshape(*x.shape[:-1], -1)


def _plain(stack: Stack, *arrays: Array) -> Array:
    x, *weights = map(jnp.asarray, arrays)
    pairs = zip(weights[::2], weights[1::2], strict=True)
    return stack.apply(x, [{"weight": weight, "bias": bias} for weight, bias in pairs])


def _call(name: str, stack: Stack, shapes: Sequence[calls.Shape], *arguments: Array) -> Arrays:
    flags = {"is_tanh": stack.activation == "tanh", "activates_last": stack.activates_last}
    return calls.call(name, shapes, *arguments, layer_norm=stack.layer_norm, **flags)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _apply(stack: Stack, *arrays: Array) -> Array:
    return _call("dense_forward", stack, [(len(arrays[0]), len(arrays[-1]))], *arrays)[0]


@partial(_apply.defjvp, symbolic_zeros=True)
def _linearise(stack: Stack, arrays: Arrays, tangents: Arrays) -> tuple[Array, Array]:
    moved = tuple(i for i, x in enumerate(tangents) if not isinstance(x, SymbolicZero))
    y, saved = _apply_and_save(stack, *arrays)
    return y, _tangent.bind(saved, *arrays, *(tangents[i] for i in moved), stack=stack, moved=moved)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _apply_and_save(stack: Stack, *arrays: Array) -> tuple[Array, Array]:
    """Also the activations. Only the backward kernel reads them, so they need no derivative."""
    rows, widths = len(arrays[0]), [len(bias) for bias in arrays[2::2]]
    activated = widths if stack.activates_last else widths[:-1]
    each = sum(2 * width + 1 if stack.layer_norm else width for width in activated)
    y, saved = _call("dense_forward", stack, [(rows, widths[-1]), (rows * each,)], *arrays)
    return y, saved


@_apply_and_save.defjvp
def _(stack: Stack, arrays: Arrays, tangents: Arrays) -> tuple[tuple[Array, Array], Array]:
    y, saved = _apply_and_save(stack, *arrays)
    change = jax.jvp(partial(_plain, stack), arrays, tangents)[1]
    return (y, saved), (change, jnp.zeros_like(saved))


def _plain_tangent(saved: Array, *operands: Array, stack: Stack, moved: tuple[int, ...]) -> Array:
    """The operands are the stack's arrays, and then the tangents of those that are `moved`."""
    arrays, tangents = operands[: -len(moved)], operands[-len(moved) :]

    def of_moved(*values: Array) -> Array:
        given = dict(zip(moved, values, strict=True))
        return _plain(stack, *(given.get(i, x) for i, x in enumerate(arrays)))

    return jax.jvp(of_moved, tuple(arrays[i] for i in moved), tangents)[1]


def _transpose(
    dy: Array, saved: Array, *operands: Array, stack: Stack, moved: tuple[int, ...]
) -> list[Array | None]:
    arrays, tangents = operands[: -len(moved)], operands[-len(moved) :]
    wanted = [*([0] if 0 in moved else []), *(range(1, len(arrays)) if max(moved) else [])]

    def kernel(saved: Array, dy: Array, x: Array, *weights: Array) -> Arrays:
        shapes = [arrays[i].shape for i in wanted]
        return list(_call("dense_backward", stack, shapes, x, saved, dy, *weights))

    def plain(saved: Array, dy: Array, *arrays: Array) -> Arrays:
        gradients = jax.vjp(partial(_plain, stack), *arrays)[1](dy)
        return [gradients[i] for i in wanted]

    found = calls.differentiable(kernel, plain)(saved, ad.instantiate_zeros(dy), *arrays)
    pairs = zip(moved, tangents, strict=True)
    gradients = [found[wanted.index(i)] if ad.is_undefined_primal(x) else None for i, x in pairs]
    return [None] * (1 + len(arrays)) + gradients


def _shape(saved: Array, *operands: Array, stack: Stack, moved: tuple[int, ...]) -> Array:
    x, bias = operands[0], operands[-len(moved) - 1]
    return x.update(shape=(x.shape[0], bias.shape[0]))


_tangent = Primitive("tolman_dense_tangent")
_tangent.def_impl(_plain_tangent)
_tangent.def_abstract_eval(_shape)
mlir.register_lowering(_tangent, mlir.lower_fun(_plain_tangent, multiple_results=False))
ad.primitive_transposes[_tangent] = _transpose
ad.primitive_jvps[_tangent] = lambda operands, tangents, **settings: jax.jvp(
    partial(_plain_tangent, **settings), list(operands), [*map(ad.instantiate_zeros, tangents)]
)
batching.primitive_batchers[_tangent] = lambda operands, axes, **settings: (
    jax.vmap(partial(_plain_tangent, **settings), tuple(axes))(*operands),
    0,
)
