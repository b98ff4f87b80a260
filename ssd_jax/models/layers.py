"""The layers that the networks share. Feature maps are `[batch, height, width, channels]`.

Some layers have a faster form for one kind of device. The `default` of each `platform_dependent` is
the plain form, which is the one to read and the one that is exported.
"""

import functools
from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from ssd_jax.core._cpu import by_platform
from ssd_jax.core.boxes import widen
from ssd_jax.models._cpu import convolution
from ssd_jax.models._cpu.slices import max_of_slices, shift_and_add

Norm = Literal["cell", "group"]
_NORMS: dict[Norm, Any] = {
    "cell": nnx.LayerNorm,
    "group": functools.partial(nnx.GroupNorm, num_groups=8),
}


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
    """Returns a convolution layer with Caffe's initialisation and its symmetric padding.

    Flax's `SAME` padding would be asymmetric at stride 2.
    """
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
    """Computes `lax.conv_general_dilated` for the layers of `conv`, in a faster form on a CPU."""

    def plain(x: jax.Array, kernel: jax.Array) -> jax.Array:
        return jax.lax.conv_general_dilated(x, kernel, strides, padding, **options)

    if not convolution.is_faster(x, kernel):
        return plain(x, kernel)
    geometry = convolution.Geometry(tuple(strides), tuple(padding), tuple(options["rhs_dilation"]))
    on_cpu = functools.partial(convolution.convolve, geometry=geometry)
    # Split over CPU devices, its loops would each hold an all-reduce, and those can deadlock.
    return by_platform(x, kernel, cpu=on_cpu, default=plain)


class DepthwiseConv(nnx.Module):
    """A depthwise convolution with an odd kernel `size`, symmetric padding and no bias."""

    def __init__(
        self, channels: int, *, size: int = 3, stride: int = 1, rngs: nnx.Rngs, dtype: DTypeLike
    ) -> None:
        initialize, shape = nnx.initializers.lecun_uniform(), (size, size, 1, channels)
        self.kernel = nnx.Param(initialize(rngs.params(), shape, jnp.float32))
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
    """Returns the 3×3 max pooling of a feature map that is padded by one cell."""

    def plain(x: jax.Array) -> jax.Array:
        padding = (1, 1), (1, 1)
        return nnx.max_pool(x, window_shape=(3, 3), strides=(stride, stride), padding=padding)

    slices = functools.partial(max_of_slices, size=3, stride=stride, padding=1)
    return jax.lax.platform_dependent(x, cpu=slices, cuda=slices, default=plain)


def halve(x: jax.Array, *, round_up: bool = False) -> jax.Array:
    """Returns the 2×2 max pooling of a feature map. `round_up` keeps an odd last row or column."""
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
    """Returns `max(x, 0)`, with a gradient that needs only the output.

    cuDNN can then fuse the activation into the convolution before it.
    """
    return nnx.relu(x)


# The test is `!= 0`, because XLA would rewrite `output > 0` to read the input.
relu.defjvps(lambda tangent, output, _: jnp.where(output != 0, tangent, 0))


def batch_norm(channels: int, *, rngs: nnx.Rngs, dtype: DTypeLike) -> nnx.BatchNorm:
    """Returns a batch norm layer with the momentum of the pretrained backbones' training."""
    return nnx.BatchNorm(channels, momentum=0.9, dtype=dtype, rngs=rngs)


class NormedConv(nnx.Module):
    """A convolution followed by a norm that suits any batch size, and a layer that levels share.

    The `"cell"` norm takes its statistics over each cell's channels, so an output depends only on
    its receptive field. The `"group"` norm takes them over the whole feature map. It is the default
    because stored runs may have parts of their users' own that were built on it.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int,
        *,
        stride: int = 1,
        norm: Norm = "group",
        rngs: nnx.Rngs,
        dtype: DTypeLike,
    ) -> None:
        self.conv = conv(inputs, outputs, kernel, stride=stride, bias=False, rngs=rngs, dtype=dtype)
        self.norm = _NORMS[norm](outputs, epsilon=1e-5, dtype=dtype, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.norm(self.conv(x))


class L2Norm(nnx.Module):
    """Normalises each cell's vector to unit length, and applies a learned scale per channel."""

    def __init__(self, channels: int, scale: float, epsilon: float) -> None:
        self.scale = nnx.Param(jnp.full(channels, scale, jnp.float32))
        self.epsilon = epsilon

    def __call__(self, x: jax.Array) -> jax.Array:
        wide = widen(x)
        inverse_length = jax.lax.rsqrt(jnp.sum(wide**2, axis=-1, keepdims=True) + self.epsilon)
        return (wide * inverse_length * self.scale[...]).astype(x.dtype)
