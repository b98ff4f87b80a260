"""The depthwise convolution as nine multiply-adds, which XLA runs many times faster."""

import functools

import jax
import jax.numpy as jnp

from ssd_jax.models._cpu.taps import taps

Pair = tuple[jax.Array, jax.Array]


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def shift_and_add(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """From `[B, H, W, C]` and a `[3, 3, 1, C]` kernel, padded by one cell."""
    weights = kernel.reshape(9, -1)
    products = [tap * weight for tap, weight in zip(_taps(x, stride), weights, strict=True)]
    return functools.reduce(jnp.add, products)


def _taps(x: jax.Array, stride: int) -> list[jax.Array]:
    """What each of the kernel's nine weights sees."""
    # Without the barrier, XLA repeats the padding and the layer before it for every tap.
    x = jax.lax.optimization_barrier(jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))))
    return taps(x, 3, stride)


def _forward(x: jax.Array, kernel: jax.Array, stride: int) -> tuple[jax.Array, Pair]:
    return shift_and_add(x, kernel, stride), (x, kernel)


def _backward(stride: int, saved: Pair, gradient: jax.Array) -> Pair:
    """Several times faster than the derived gradient, which pads and reduces nine whole maps."""
    x, kernel = saved
    gaps = [(0, (cells - 1) % stride, stride - 1) for cells in x.shape[1:3]]
    spread = jax.lax.pad(gradient, jnp.zeros((), x.dtype), [(0, 0, 0), *gaps, (0, 0, 0)])

    def add_image(sums: list[jax.Array], pair: Pair) -> tuple[list[jax.Array], None]:
        seen = _taps(pair[0][None], stride)
        return [total + tap[0] * pair[1] for total, tap in zip(sums, seen, strict=True)], None

    sums, _ = jax.lax.scan(add_image, [jnp.zeros_like(gradient[0])] * 9, (x, gradient))
    by_weight = jnp.stack([total.sum(axis=(0, 1)) for total in sums])
    return shift_and_add(spread, kernel[::-1, ::-1], 1), by_weight.reshape(kernel.shape)


shift_and_add.defvjp(_forward, _backward)
