"""The layers that the networks share. Maps are `[batch, height, width, channels]`.

The `default` of each `platform_dependent` is the form to read, and the one that is exported.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from ssd_jax.core.boxes import widen
from ssd_jax.models._cpu import convolution
from ssd_jax.models._cpu.slices import max_of_slices, shift_and_add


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


def convolve(
    x: jax.Array,
    kernel: jax.Array,
    strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    **options: Any,
) -> jax.Array:
    """`lax.conv_general_dilated`, as `nnx.Conv` calls it for `conv`."""

    def plain(x: jax.Array, kernel: jax.Array) -> jax.Array:
        return jax.lax.conv_general_dilated(x, kernel, strides, padding, **options)

    if not convolution.pays(x, kernel):
        return plain(x, kernel)
    geometry = convolution.Geometry(tuple(strides), tuple(padding), tuple(options["rhs_dilation"]))
    on_cpu = functools.partial(convolution.convolve, geometry=geometry)
    return jax.lax.platform_dependent(x, kernel, cpu=on_cpu, default=plain)


class DepthwiseConv(nnx.Module):
    """One filter of an odd `size` for each channel, evenly padded, and without a bias."""

    def __init__(
        self, channels: int, *, size: int = 3, stride: int = 1, rngs: nnx.Rngs, dtype: DTypeLike
    ) -> None:
        self.kernel = nnx.Param(
            nnx.initializers.lecun_uniform()(rngs.params(), (size, size, 1, channels), jnp.float32)
        )
        self.stride, self.dtype = stride, dtype

    def __call__(self, x: jax.Array) -> jax.Array:
        plain = functools.partial(
            jax.lax.conv_general_dilated,
            window_strides=(self.stride, self.stride),
            padding=[(len(self.kernel[...]) // 2,) * 2] * 2,
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            feature_group_count=x.shape[3],
        )
        on_cpu = functools.partial(shift_and_add, stride=self.stride)
        x, kernel = x.astype(self.dtype), self.kernel[...].astype(self.dtype)
        return jax.lax.platform_dependent(x, kernel, cpu=on_cpu, default=plain)


def max_pool(x: jax.Array, stride: int) -> jax.Array:
    """3×3 max pooling, padded by one cell."""

    def plain(x: jax.Array) -> jax.Array:
        padding = (1, 1), (1, 1)
        return nnx.max_pool(x, window_shape=(3, 3), strides=(stride, stride), padding=padding)

    slices = functools.partial(max_of_slices, size=3, stride=stride, padding=1)
    return jax.lax.platform_dependent(x, cpu=slices, cuda=slices, default=plain)


def halve(x: jax.Array, *, round_up: bool = False) -> jax.Array:
    """2×2 max pooling."""
    if round_up:
        padding = (0, 0), (0, x.shape[1] % 2), (0, x.shape[2] % 2), (0, 0)
        x = jnp.pad(x, padding, constant_values=-jnp.inf)
    rows, columns = x.shape[1] // 2, x.shape[2] // 2
    x = x[:, : 2 * rows, : 2 * columns]

    def plain(x: jax.Array) -> jax.Array:
        return x.reshape(len(x), rows, 2, columns, 2, x.shape[3]).max(axis=(2, 4))

    slices = functools.partial(max_of_slices, size=2, stride=2)
    return jax.lax.platform_dependent(x, cpu=slices, cuda=slices, default=plain)


@jax.custom_jvp
def relu(x: jax.Array) -> jax.Array:
    """`nnx.relu`, whose gradient needs only the output, so that cuDNN's convolution applies it."""
    return nnx.relu(x)


# XLA would rewrite `output > 0` to read the input.
relu.defjvps(lambda tangent, output, _: jnp.where(output != 0, tangent, 0))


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
