"""The depthwise convolution as a multiply-add for each tap, which XLA runs many times faster."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from ssd_jax.models._cpu.taps import taps

Pair = tuple[jax.Array, jax.Array]


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def shift_and_add(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """From `[B, H, W, C]` and a `[size, size, 1, C]` kernel, padded by half of its odd size."""
    return _forward(x, kernel, stride)[0]


def _forward(x: jax.Array, kernel: jax.Array, stride: int) -> tuple[jax.Array, Pair]:
    padded = _pad(x, [(len(kernel) // 2, len(kernel) // 2, 0)] * 2)
    return _filter(padded, kernel, stride), (padded, kernel)


def _backward(stride: int, saved: Pair, gradient: jax.Array) -> Pair:
    """Several times faster than the derived gradient, which pads and reduces a map for each tap."""
    padded, kernel = saved
    size, half = len(kernel), len(kernel) // 2
    gaps = [(half, half + (cells - size) % stride, stride - 1) for cells in padded.shape[1:3]]
    spread = _pad(gradient, gaps)
    gradient = jax.lax.slice(
        spread,
        (0, half, half, 0),
        np.subtract(spread.shape, (0, half, half, 0)).tolist(),
        (1, stride, stride, 1),
    )

    # Adding a few bands of rows while multiplying leaves less to write, and then to reduce.
    count = max(count for count in range(1, 6) if gradient.shape[1] % count == 0)
    rows = gradient.shape[1] // count
    bands = [slice(band * rows, (band + 1) * rows) for band in range(count)]
    sums = [
        sum(tap[:, band] * gradient[:, band] for band in bands)
        for tap in taps(padded, size, stride)
    ]
    by_weight = jnp.stack(sums).sum(axis=(1, 2, 3))
    return _filter(spread, kernel[::-1, ::-1], 1), by_weight.reshape(kernel.shape)


def _pad(x: jax.Array, margins: list[tuple[int, int, int]]) -> jax.Array:
    """Without the barrier, XLA repeats the padding and the layer before it for every tap."""
    padded = jax.lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), *margins, (0, 0, 0)])
    return jax.lax.optimization_barrier(padded)


def _filter(padded: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    pairs = zip(
        taps(padded, len(kernel), stride), kernel.reshape(len(kernel) ** 2, -1), strict=True
    )
    return functools.reduce(jnp.add, [tap * weight for tap, weight in pairs])


shift_and_add.defvjp(_forward, _backward)
