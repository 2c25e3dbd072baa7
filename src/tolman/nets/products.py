"""The matrix product that suits the device."""

import jax

from tolman.kernels.dense import dense_layers
from tolman.runtime.arrays import Array
from tolman.runtime.layers import FusingProduct, affine


def _by_device(x: Array, weight: Array, bias: Array | None, window: int | None = None) -> Array:
    product = cpu_product if jax.default_backend() == "cpu" else native_product
    return product(x, weight, bias, window)


device_product = FusingProduct(_by_device, dense_layers)


def native_product(x: Array, weight: Array, bias: Array | None, window: int | None = None) -> Array:
    """A `Product` that hands windows to XLA's own convolution."""
    if window is None:
        return affine(x, weight, bias)
    kernel = weight.reshape(window, window, x.shape[3], weight.shape[1])
    layout = ("NHWC", "HWIO", "NHWC")
    y = jax.lax.conv_general_dilated(x, kernel, (1, 1), "VALID", dimension_numbers=layout)
    return y if bias is None else y + bias


def cpu_product(x: Array, weight: Array, bias: Array | None, window: int | None = None) -> Array:
    """A `Product` of slices and matrices: on a CPU, XLA's convolution is far slower in a loop."""
    inputs, outputs = weight.shape
    if window is None and 1 < outputs <= min(32, inputs // 4):
        # The gradient of a narrow weight is several times quicker to take as that of its transpose.
        weight = jax.lax.optimization_barrier(weight.T).T
    return affine(x, weight, bias, window)
