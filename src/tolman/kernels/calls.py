"""Calling the compiled code from JAX, through XLA's foreign function interface."""

from collections.abc import Callable, Sequence
from functools import cache

import jax
import numpy as np

from tolman import kernels
from tolman.runtime.arrays import Array
from tolman.runtime.trees import Tree

Shape = tuple[int, ...]


def in_use() -> str:
    """The instruction set that JAX's programs use, or `PLAIN`."""
    is_one_cpu = jax.default_backend() == "cpu" and jax.device_count() == 1
    return kernels.INSTRUCTION_SET if is_one_cpu else kernels.PLAIN


def suit(arrays: Tree) -> bool:
    """Whether the kernels are in use, and can take these arrays."""
    parts = jax.tree.leaves(arrays)
    fit = (getattr(x, "dtype", None) == np.float32 and x.size for x in parts)
    return in_use() != kernels.PLAIN and bool(parts) and all(fit)


def call(
    name: str, shapes: Sequence[Shape], *arguments: Array, in_place: bool = False, **flags: bool
) -> Sequence[Array]:
    """The kernel's results. With `in_place`, they take over the memory of the last arguments."""
    _register()
    first = len(arguments) - len(shapes)
    aliases = {first + i: i for i in range(len(shapes))} if in_place else None
    results = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]
    kernel = jax.ffi.ffi_call(
        f"tolman_{name}", results, vmap_method="sequential", input_output_aliases=aliases
    )
    return kernel(*arguments, **flags)


def differentiable(kernel: Callable[..., Tree], plain: Callable[..., Tree]) -> Callable[..., Tree]:
    """`kernel`, with the derivatives of the plain function that it equals."""
    function = jax.custom_jvp(kernel)
    function.defjvp(lambda primals, tangents: jax.jvp(plain, primals, tangents))
    return function


@cache
def _register() -> None:
    from tolman import _native

    for name, handler in _native.handlers().items():
        jax.ffi.register_ffi_target(f"tolman_{name}", handler, platform="cpu")
