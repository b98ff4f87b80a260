"""Large convolutions and their gradients as matrix products. See docs/performance.md."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ssd_jax.models._cpu import winograd
from ssd_jax.models._cpu.slices import Pair, taps_along

LEAST_WORK = 2**22  # inputs × output channels: a smaller layer is not worth the compile time


class Geometry(NamedTuple):
    """The strides, padding and dilation of a convolution with a square kernel."""

    strides: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]
    dilation: tuple[int, ...]


_KEEPS_SIZE = Geometry((1, 1), ((1, 1), (1, 1)), (1, 1))
_HALVES = _KEEPS_SIZE._replace(strides=(2, 2))


def is_faster(x: jax.Array, kernel: jax.Array) -> bool:
    """Returns whether to use `convolve` for a layer: any 1×1 layer, or a large one in float32.

    Half precision has too few bits for Winograd's algorithm.
    """
    large = math.prod(x.shape) * kernel.shape[3] >= LEAST_WORK
    return len(kernel) == 1 or (large and x.dtype.itemsize >= 4)


def convolve(x: jax.Array, kernel: jax.Array, geometry: Geometry) -> jax.Array:
    """Returns the convolution of `[B, H, W, C]` with a `[size, size, C, K]` kernel."""
    return (_as_product if len(kernel) == 1 else _convolve)(x, kernel, geometry)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
@functools.partial(jax.jit, static_argnums=2)  # layers of one shape are then traced once
def _convolve(x: jax.Array, kernel: jax.Array, geometry: Geometry) -> jax.Array:
    # With few channels, the transforms cost more than the products that they save.
    if _suits_winograd(kernel, geometry) and min(kernel.shape[2:]) >= 64:
        return winograd.convolve(x, kernel)
    if geometry == _HALVES and kernel.shape[:3] == (3, 3, 3) and x.shape[2] % 8 == 0:
        return _in_fours(x, kernel)
    return _direct(x, kernel, geometry)


def _forward(x: jax.Array, kernel: jax.Array, geometry: Geometry) -> tuple[jax.Array, Pair]:
    return _convolve(x, kernel, geometry), (x, kernel)


@functools.partial(jax.jit, static_argnums=0)
def _backward(geometry: Geometry, saved: Pair, gradient: jax.Array) -> Pair:
    # Without the barrier, XLA keeps every transformed input from the forward pass.
    x, kernel, gradient = jax.lax.optimization_barrier((*saved, gradient))

    def derived(form: Any) -> Pair:
        return jax.vjp(functools.partial(form, geometry=geometry), x, kernel)[1](gradient)

    if kernel.shape[2] <= 3:
        by_input, _ = derived(_direct)  # unused in training, where XLA removes it
        return by_input, _kernel_gradient_in_strips(x, kernel, gradient, geometry)
    if not _suits_winograd(kernel, geometry):
        return derived(_as_product)
    flipped = kernel[::-1, ::-1].swapaxes(2, 3)
    return _convolve(gradient, flipped, geometry), winograd.kernel_gradient(x, gradient)


_convolve.defvjp(_forward, _backward)


def _suits_winograd(kernel: jax.Array, geometry: Geometry) -> bool:
    """Returns whether Winograd's algorithm applies: a 3×3 kernel that keeps the map's size."""
    return geometry == _KEEPS_SIZE and kernel.shape[0] == 3


def _direct(x: jax.Array, kernel: jax.Array, geometry: Geometry) -> jax.Array:
    strides, padding, dilation = geometry
    layout = "NHWC", "HWIO", "NHWC"
    return jax.lax.conv_general_dilated(x, kernel, strides, padding, None, dilation, layout)


def _in_fours(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Returns a convolution of stride 2, by a wider kernel that gives four cells of a row at once.

    That takes three times the products and a third of the time, since XLA's form for so small a
    kernel is slow.
    """
    shifted = [jnp.pad(kernel, ((0, 0), (left, 6 - left), (0, 0), (0, 0))) for left in (0, 2, 4, 6)]
    y = _direct(x, jnp.concatenate(shifted, axis=3), _HALVES._replace(strides=(2, 8)))
    return y.reshape(*y.shape[:2], -1, kernel.shape[3])


def _as_product(x: jax.Array, kernel: jax.Array, geometry: Geometry) -> jax.Array:
    """Returns the convolution as one matrix product (im2col), whose gradients are products too."""
    x = jnp.pad(x, ((0, 0), *geometry.padding, (0, 0)))
    for axis in (2, 1):  # a row of the kernel first, so that the second copy moves long runs
        steps = geometry.strides[axis - 1], geometry.dilation[axis - 1]
        x = jnp.concatenate(taps_along(x, axis, kernel.shape[axis - 1], *steps), axis=3)
    # With more axes than a matrix has, XLA copies `x` transposed for the kernel's gradient.
    y = x.reshape(-1, x.shape[3]) @ kernel.reshape(-1, kernel.shape[3])
    return y.reshape(*x.shape[:3], -1)


def _kernel_gradient_in_strips(
    x: jax.Array, kernel: jax.Array, gradient: jax.Array, geometry: Geometry
) -> jax.Array:
    """Returns the kernel's gradient, summed over strips of up to 16 rows of the output.

    This is for the first layer, whose im2col matrix for a whole batch is many times the size of the
    processor's cache.
    """
    rows = max(count for count in range(1, 17) if gradient.shape[1] % count == 0)
    stride, bare = geometry.strides[0], geometry._replace(padding=((0, 0), (0, 0)))
    span = (rows - 1) * stride + (len(kernel) - 1) * geometry.dilation[0] + 1
    x = jnp.pad(x, ((0, 0), *geometry.padding, (0, 0)))

    def add_strip(strip: int, total: jax.Array) -> jax.Array:
        inputs = jax.lax.dynamic_slice_in_dim(x, strip * rows * stride, span, axis=1)
        outputs = jax.lax.dynamic_slice_in_dim(gradient, strip * rows, rows, axis=1)
        return total + jax.vjp(lambda k: _as_product(inputs, k, bare), kernel)[1](outputs)[0]

    return jax.lax.fori_loop(0, gradient.shape[1] // rows, add_strip, jnp.zeros_like(kernel))
