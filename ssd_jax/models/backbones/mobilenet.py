"""MobileNetV2 (Sandler et al., 2018), with the names that timm's checkpoints use."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from ssd_jax.models.layers import DepthwiseConv, batch_norm, conv

# (outputs, blocks, stride), from table 2 of the paper
_GROUPS = ((24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
_EXPANSION = 6


class SeparableBlock(nnx.Module):
    """The first block, which filters and projects without expanding."""

    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs, dtype: DTypeLike) -> None:
        self.conv_dw = DepthwiseConv(inputs, rngs=rngs, dtype=dtype)
        self.bn1 = batch_norm(inputs, rngs=rngs, dtype=dtype)
        self.conv_pw = conv(inputs, outputs, 1, bias=False, rngs=rngs, dtype=dtype)
        self.bn2 = batch_norm(outputs, rngs=rngs, dtype=dtype)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.bn2(self.conv_pw(nnx.relu6(self.bn1(self.conv_dw(x)))))


class InvertedResidual(nnx.Module):
    """Expands, filters each channel, and projects. Gives its output and the expanded map."""

    def __init__(
        self, inputs: int, outputs: int, stride: int, rngs: nnx.Rngs, dtype: DTypeLike
    ) -> None:
        width = _EXPANSION * inputs
        self.conv_pw = conv(inputs, width, 1, bias=False, rngs=rngs, dtype=dtype)
        self.bn1 = batch_norm(width, rngs=rngs, dtype=dtype)
        self.conv_dw = DepthwiseConv(width, stride=stride, rngs=rngs, dtype=dtype)
        self.bn2 = batch_norm(width, rngs=rngs, dtype=dtype)
        self.conv_pwl = conv(width, outputs, 1, bias=False, rngs=rngs, dtype=dtype)
        self.bn3 = batch_norm(outputs, rngs=rngs, dtype=dtype)

    def __call__(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        expanded = nnx.relu6(self.bn1(self.conv_pw(x)))
        y = self.bn3(self.conv_pwl(nnx.relu6(self.bn2(self.conv_dw(expanded)))))
        return (x + y if x.shape == y.shape else y), expanded


class MobileNetV2(nnx.Module):
    """Gives the maps at strides 8, 16 and 32.

    As in SSDLite, each is the last expanded map at its stride: the narrow ones between the blocks
    would give a depthwise head too few channels.
    """

    stages = (
        ("conv_stem", "bn1", "blocks.0"),
        ("blocks.1",),
        ("blocks.2",),
        ("blocks.3", "blocks.4"),
        ("blocks.5", "blocks.6", "conv_head", "bn2"),
    )

    def __init__(self, *, rngs: nnx.Rngs, dtype: DTypeLike = jnp.float32) -> None:
        self.conv_stem = conv(3, 32, 3, stride=2, bias=False, rngs=rngs, dtype=dtype)
        self.bn1 = batch_norm(32, rngs=rngs, dtype=dtype)
        self.blocks = nnx.List[nnx.List]([nnx.List([SeparableBlock(32, 16, rngs, dtype)])])
        inputs = 16
        for outputs, count, stride in _GROUPS:
            first = InvertedResidual(inputs, outputs, stride, rngs, dtype)
            rest = [InvertedResidual(outputs, outputs, 1, rngs, dtype) for _ in range(count - 1)]
            self.blocks.append(nnx.List([first, *rest]))
            inputs = outputs
        self.conv_head = conv(inputs, 1280, 1, bias=False, rngs=rngs, dtype=dtype)
        self.bn2 = batch_norm(1280, rngs=rngs, dtype=dtype)

    def __call__(self, images: jax.Array) -> list[jax.Array]:
        first, *blocks = (block for group in self.blocks for block in group)
        x = first(nnx.relu6(self.bn1(self.conv_stem(images))))
        maps = []
        for block in blocks:
            x, expanded = block(x)
            if block.conv_dw.stride == 2:
                maps.append(expanded)
        return [*maps[-2:], nnx.relu6(self.bn2(self.conv_head(x)))]
