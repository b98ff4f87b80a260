"""The layers that the networks share. Maps are `[batch, height, width, channels]`."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from ssd_jax.boxes import widen


def conv(
    inputs: int,
    outputs: int,
    kernel: int,
    *,
    stride: int = 1,
    padding: int | None = None,
    dilation: int = 1,
    bias: bool = True,
    rngs: nnx.Rngs,
    dtype: DTypeLike,
) -> nnx.Conv:
    """A convolution as Caffe has it. Flax's `SAME` would pad unevenly at stride 2."""
    return nnx.Conv(
        inputs,
        outputs,
        (kernel, kernel),
        strides=stride,
        padding=dilation * (kernel // 2) if padding is None else padding,
        kernel_dilation=dilation,
        use_bias=bias,
        kernel_init=nnx.initializers.lecun_uniform(),  # Caffe's "xavier"
        dtype=dtype,
        rngs=rngs,
    )


def batch_norm(channels: int, *, rngs: nnx.Rngs, dtype: DTypeLike) -> nnx.BatchNorm:
    """Batch norm with the momentum that the pretrained backbones were trained with."""
    return nnx.BatchNorm(channels, momentum=0.9, dtype=dtype, rngs=rngs)


def halve(x: jax.Array, *, round_up: bool = False) -> jax.Array:
    """2×2 max pooling as a reshape, whose gradient is far cheaper than `reduce_window`'s."""
    if round_up:
        padding = (0, 0), (0, x.shape[1] % 2), (0, x.shape[2] % 2), (0, 0)
        x = jnp.pad(x, padding, constant_values=-jnp.inf)
    rows, columns = x.shape[1] // 2, x.shape[2] // 2
    x = x[:, : 2 * rows, : 2 * columns]
    return x.reshape(len(x), rows, 2, columns, 2, x.shape[3]).max(axis=(2, 4))


class L2Norm(nnx.Module):
    """Gives each cell's vector unit length, then a learned scale for each channel."""

    def __init__(self, channels: int, scale: float, epsilon: float) -> None:
        self.scale = nnx.Param(jnp.full(channels, scale, jnp.float32))
        self.epsilon = epsilon

    def __call__(self, x: jax.Array) -> jax.Array:
        wide = widen(x)
        inverse_length = jax.lax.rsqrt(jnp.sum(wide**2, axis=-1, keepdims=True) + self.epsilon)
        return (wide * inverse_length * self.scale[...]).astype(x.dtype)
