"""The layers that the networks share. Maps are `[batch, height, width, channels]`."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from ssd_jax.core.boxes import widen
from ssd_jax.models.convolution import convolve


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
        conv_general_dilated=convolve,
        dtype=dtype,
        rngs=rngs,
    )


def batch_norm(channels: int, *, rngs: nnx.Rngs, dtype: DTypeLike) -> nnx.BatchNorm:
    """Batch norm with the momentum that the pretrained backbones were trained with."""
    return nnx.BatchNorm(channels, momentum=0.9, dtype=dtype, rngs=rngs)


class NormedConv(nnx.Module):
    """A convolution and group norm, which unlike batch norm suits any batch, and sharing."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int,
        *,
        stride: int = 1,
        rngs: nnx.Rngs,
        dtype: DTypeLike,
    ) -> None:
        self.conv = conv(inputs, outputs, kernel, stride=stride, bias=False, rngs=rngs, dtype=dtype)
        self.norm = nnx.GroupNorm(outputs, num_groups=8, epsilon=1e-5, dtype=dtype, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.norm(self.conv(x))


class L2Norm(nnx.Module):
    """Gives each cell's vector unit length, then a learned scale for each channel."""

    def __init__(self, channels: int, scale: float, epsilon: float) -> None:
        self.scale = nnx.Param(jnp.full(channels, scale, jnp.float32))
        self.epsilon = epsilon

    def __call__(self, x: jax.Array) -> jax.Array:
        wide = widen(x)
        inverse_length = jax.lax.rsqrt(jnp.sum(wide**2, axis=-1, keepdims=True) + self.epsilon)
        return (wide * inverse_length * self.scale[...]).astype(x.dtype)
