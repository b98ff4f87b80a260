"""The convolution behind `layers.conv`. Large ones take other forms on a CPU.

Accelerators and exported models get XLA's own. docs/performance.md has the reasons.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ssd_jax.models._cpu import winograd
from ssd_jax.models._cpu.taps import taps_along

LEAST_WORK = 2**22  # input values × output channels: a smaller layer never repays the compiling

Pair = tuple[jax.Array, jax.Array]


class Geometry(NamedTuple):
    """How a square kernel slides."""

    strides: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]
    dilation: tuple[int, ...]


_KEEPS_SIZE = Geometry((1, 1), ((1, 1), (1, 1)), (1, 1))


def convolve(
    x: jax.Array,
    kernel: jax.Array,
    strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    *,
    rhs_dilation: Sequence[int],
    **_: Any,
) -> jax.Array:
    """`lax.conv_general_dilated`, as `nnx.Conv` calls it for `layers.conv`."""
    geometry = Geometry(tuple(strides), tuple(padding), tuple(rhs_dilation))
    small = math.prod(x.shape) * kernel.shape[3] < LEAST_WORK
    # Half precision has too few bits for Winograd's transforms.
    if small or x.dtype.itemsize < 4:
        return direct(x, kernel, geometry)
    return _large(x, kernel, geometry)


def direct(x: jax.Array, kernel: jax.Array, geometry: Geometry) -> jax.Array:
    """XLA's own convolution."""
    strides, padding, dilation = geometry
    layout = "NHWC", "HWIO", "NHWC"
    return jax.lax.conv_general_dilated(x, kernel, strides, padding, None, dilation, layout)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
@functools.partial(jax.jit, static_argnums=2)  # layers of one shape are then traced once
def _large(x: jax.Array, kernel: jax.Array, geometry: Geometry) -> jax.Array:
    plain = functools.partial(direct, geometry=geometry)
    # With few channels, the transforms cost more than the products that they save.
    if _has_tiles(kernel, geometry) and min(kernel.shape[2:]) >= 128:
        return jax.lax.platform_dependent(x, kernel, cpu=winograd.convolve, default=plain)
    return plain(x, kernel)


def _forward(x: jax.Array, kernel: jax.Array, geometry: Geometry) -> tuple[jax.Array, Pair]:
    return _large(x, kernel, geometry), (x, kernel)


@functools.partial(jax.jit, static_argnums=0)
def _backward(geometry: Geometry, saved: Pair, gradient: jax.Array) -> Pair:
    def derived(form: Any, x: jax.Array, kernel: jax.Array, gradient: jax.Array) -> Pair:
        return jax.vjp(functools.partial(form, geometry=geometry), x, kernel)[1](gradient)

    def on_cpu(*arrays: jax.Array) -> Pair:
        # Without the barrier, XLA keeps every transformed input from the forward pass.
        x, kernel, gradient = jax.lax.optimization_barrier(arrays)
        if kernel.shape[2] <= 3:
            by_input, _ = derived(direct, x, kernel, gradient)  # training never asks for it
            return by_input, _kernel_gradient_in_strips(x, kernel, gradient, geometry)
        if not _has_tiles(kernel, geometry):
            return derived(_as_product, x, kernel, gradient)
        turned = kernel[::-1, ::-1].swapaxes(2, 3)
        return _large(gradient, turned, geometry), winograd.kernel_gradient(x, gradient)

    plain = functools.partial(derived, direct)
    return jax.lax.platform_dependent(*saved, gradient, cpu=on_cpu, default=plain)


_large.defvjp(_forward, _backward)


def _has_tiles(kernel: jax.Array, geometry: Geometry) -> bool:
    """Whether Winograd's form applies."""
    return geometry == _KEEPS_SIZE and kernel.shape[0] == 3


def _as_product(x: jax.Array, kernel: jax.Array, geometry: Geometry) -> jax.Array:
    """One matrix product over all taps, whose gradients are matrix products too."""
    x = jnp.pad(x, ((0, 0), *geometry.padding, (0, 0)))
    for axis in (2, 1):  # a row of the kernel first, so that the second copy moves long runs
        steps = geometry.strides[axis - 1], geometry.dilation[axis - 1]
        x = jnp.concatenate(taps_along(x, axis, kernel.shape[axis - 1], *steps), axis=3)
    return x @ kernel.reshape(-1, kernel.shape[3])


def _kernel_gradient_in_strips(
    x: jax.Array, kernel: jax.Array, gradient: jax.Array, geometry: Geometry
) -> jax.Array:
    """For a first layer, whose taps over a whole batch are many times the size of the cache."""
    rows = max(count for count in range(1, 17) if gradient.shape[1] % count == 0)
    stride, bare = geometry.strides[0], geometry._replace(padding=((0, 0), (0, 0)))
    span = (rows - 1) * stride + (len(kernel) - 1) * geometry.dilation[0] + 1
    x = jnp.pad(x, ((0, 0), *geometry.padding, (0, 0)))

    def add_strip(strip: int, total: jax.Array) -> jax.Array:
        inputs = jax.lax.dynamic_slice_in_dim(x, strip * rows * stride, span, axis=1)
        outputs = jax.lax.dynamic_slice_in_dim(gradient, strip * rows, rows, axis=1)
        return total + jax.vjp(lambda k: _as_product(inputs, k, bare), kernel)[1](outputs)[0]

    return jax.lax.fori_loop(0, gradient.shape[1] // rows, add_strip, jnp.zeros_like(kernel))
