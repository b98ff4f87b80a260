"""Heads, which predict `outputs` numbers for each cell of a feature map."""

import functools

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from ssd_jax.models.layers import DepthwiseConv, Norm, NormedConv, conv


class ConvHead(nnx.Module):
    """The paper's head: one 3×3 convolution."""

    def __init__(
        self, channels: int, outputs: int, *, rngs: nnx.Rngs, dtype: DTypeLike = jnp.float32
    ) -> None:
        self.conv = conv(channels, outputs, 3, rngs=rngs, dtype=dtype)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.conv(x)


class SharedHead(nnx.Module):
    """One head for all feature maps, so that what it learns at one scale holds at the others.

    It has `depth` 3×3 convolutions with a `norm`, and then a 1×1 convolution.
    """

    shared = True

    def __init__(
        self,
        channels: int,
        outputs: int,
        *,
        depth: int = 1,
        norm: Norm = "group",
        rngs: nnx.Rngs,
        dtype: DTypeLike = jnp.float32,
    ) -> None:
        layer = functools.partial(NormedConv, norm=norm, rngs=rngs, dtype=dtype)
        self.hidden = nnx.List([layer(channels, channels, 3) for _ in range(depth)])
        self.conv = conv(channels, outputs, 1, rngs=rngs, dtype=dtype)
        self.conv.kernel[...] *= 0.05  # so that boxes start at their priors, and scores at the bias

    def __call__(self, x: jax.Array) -> jax.Array:
        for layer in self.hidden:
            x = nnx.relu(layer(x))
        return self.conv(x)


class DepthwiseHead(nnx.Module):
    """A head of a 3×3 depthwise convolution and a 1×1 convolution.

    SSDLite has batch norm and an activation between the two. They are left out here, so that an
    image's outputs in training do not depend on the rest of a small batch.
    """

    def __init__(
        self, channels: int, outputs: int, *, rngs: nnx.Rngs, dtype: DTypeLike = jnp.float32
    ) -> None:
        self.depthwise = DepthwiseConv(channels, rngs=rngs, dtype=dtype)
        self.pointwise = conv(channels, outputs, 1, rngs=rngs, dtype=dtype)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.pointwise(self.depthwise(x))
