"""ConvNeXt (Liu et al., 2022), with the names that timm's checkpoints use."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from ssd_jax.models.layers import DepthwiseConv


def gelu(x: jax.Array) -> jax.Array:
    """Returns the exact GELU. JAX's own uses `erfc`, which takes five times as long on a CPU."""
    return x * (1 + jax.lax.erf(x * 0.5**0.5)) / 2


class ConvNeXtBlock(nnx.Module):
    """A residual block of a 7×7 depthwise convolution, layer norm and a two-layer perceptron."""

    def __init__(self, width: int, rngs: nnx.Rngs, dtype: DTypeLike) -> None:
        self.conv_dw = DepthwiseConv(width, size=7, rngs=rngs, dtype=dtype)
        self.bias = nnx.Param(jnp.zeros(width, jnp.float32))
        self.norm = nnx.LayerNorm(width, dtype=dtype, rngs=rngs)
        self.fc1 = nnx.Linear(width, 4 * width, dtype=dtype, rngs=rngs)
        self.fc2 = nnx.Linear(4 * width, width, dtype=dtype, rngs=rngs)
        self.gamma = nnx.Param(jnp.full(width, 1e-6, jnp.float32))

    def __call__(self, x: jax.Array) -> jax.Array:
        y = self.norm(self.conv_dw(x) + self.bias[...])
        y = self.fc2(gelu(self.fc1(y)))
        return x + (y * self.gamma[...]).astype(x.dtype)


class ConvNeXt(nnx.Module):
    """ConvNeXt as a backbone, which returns the feature maps at strides 8, 16 and 32.

    The default arguments build ConvNeXt-T.
    """

    stages = (("stem",), ("stage0",), ("down1", "stage1"), ("down2", "stage2"), ("down3", "stage3"))

    def __init__(
        self,
        *,
        width: int = 96,
        depths: tuple[int, ...] = (3, 3, 9, 3),
        rngs: nnx.Rngs,
        dtype: DTypeLike = jnp.float32,
    ) -> None:
        def patches(inputs: int, outputs: int, side: int) -> nnx.Conv:
            return nnx.Conv(inputs, outputs, (side, side), side, dtype=dtype, rngs=rngs)

        def norm(channels: int) -> nnx.LayerNorm:
            return nnx.LayerNorm(channels, dtype=dtype, rngs=rngs)

        self.stem = nnx.List([patches(3, width, 4), norm(width)])
        self.down1, self.down2, self.down3 = (
            nnx.List([norm(inputs), patches(inputs, 2 * inputs, 2)])
            for inputs in (width, 2 * width, 4 * width)
        )
        self.stage0, self.stage1, self.stage2, self.stage3 = (
            nnx.List([ConvNeXtBlock(width << stage, rngs, dtype) for _ in range(depth)])
            for stage, depth in enumerate(depths)
        )

    def __call__(self, images: jax.Array) -> list[jax.Array]:
        x, maps = images, []
        for stage in self.stages:
            for layer in (layer for name in stage for layer in getattr(self, name)):
                x = layer(x)
            maps.append(x)
        return maps[-3:]

    def adapt(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the tensors of a timm checkpoint under this class's names.

        timm keeps its layers in `stages`, which here is the list of what can be frozen.
        """

        def renamed(name: str) -> str:
            if not name.startswith("stages."):
                return name
            _, stage, kind, rest = name.split(".", 3)
            rest = rest.replace("mlp.", "").replace("conv_dw.bias", "bias")
            return f"{'stage' if kind == 'blocks' else 'down'}{stage}.{rest}"

        return {renamed(name): tensor for name, tensor in tensors.items()}
