"""The depthwise convolution: one 3×3 filter for each channel."""

import functools

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from ssd_jax.models._cpu.taps import taps

Pair = tuple[jax.Array, jax.Array]


class DepthwiseConv(nnx.Module):
    """Padded by one cell on every side, and without a bias."""

    def __init__(self, channels: int, *, stride: int = 1, rngs: nnx.Rngs, dtype: DTypeLike) -> None:
        self.kernel = nnx.Param(
            nnx.initializers.lecun_uniform()(rngs.params(), (3, 3, 1, channels), jnp.float32)
        )
        self.stride, self.dtype = stride, dtype

    def __call__(self, x: jax.Array) -> jax.Array:
        return jax.lax.platform_dependent(
            x.astype(self.dtype),
            self.kernel[...].astype(self.dtype),
            cpu=lambda x, kernel: shift_and_add(x, kernel, self.stride),
            default=lambda x, kernel: convolve(x, kernel, self.stride),
        )


def convolve(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """The grouped convolution, which accelerators and device runtimes have kernels for."""
    return jax.lax.conv_general_dilated(
        x,
        kernel,
        window_strides=(stride, stride),
        padding=((1, 1), (1, 1)),
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=x.shape[3],
    )


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def shift_and_add(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """The same as nine multiply-adds. On a CPU, XLA runs them many times faster."""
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
