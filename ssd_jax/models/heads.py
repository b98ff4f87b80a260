"""Heads: from one map to `outputs` numbers for each of its cells."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from ssd_jax.models.layers import conv


class ConvHead(nnx.Module):
    """The paper's head: one 3×3 convolution."""

    def __init__(
        self, channels: int, outputs: int, *, rngs: nnx.Rngs, dtype: DTypeLike = jnp.float32
    ) -> None:
        self.conv = conv(channels, outputs, 3, rngs=rngs, dtype=dtype)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.conv(x)
