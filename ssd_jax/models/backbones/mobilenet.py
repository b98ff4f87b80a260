"""MobileNetV2 (Sandler et al., 2018) and MobileNetV3-Large (Howard et al., 2019).

The layers have the names that timm's checkpoints use. As in SSDLite, each output is the last
expanded feature map at its stride: the narrow maps between the blocks would give a depthwise head
too few channels.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from ssd_jax.models.layers import DepthwiseConv, batch_norm, conv, halve

Activation = Callable[[jax.Array], jax.Array]
# (input channels, kernel size, stride, expanded channels, squeezed channels or 0, output channels)
BlockSpec = tuple[int, int, int, int, int, int]

# The stages of both networks, but for the last.
_STAGES = ("conv_stem", "bn1", "blocks.0"), ("blocks.1",), ("blocks.2",), ("blocks.3", "blocks.4")

# (output channels, blocks, stride), from table 2 of MobileNetV2's paper.
_V2_GROUPS = ((24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
_V2_EXPANSION = 6

# Groups of `BlockSpec`, from table 1 of MobileNetV3's paper.
_V3_WITH_RELU = (
    ((16, 3, 2, 64, 0, 24), (24, 3, 1, 72, 0, 24)),
    ((24, 5, 2, 72, 24, 40), (40, 5, 1, 120, 32, 40), (40, 5, 1, 120, 32, 40)),
)
_V3_WITH_HARD_SWISH = (
    ((40, 3, 2, 240, 0, 80), (80, 3, 1, 200, 0, 80), *[(80, 3, 1, 184, 0, 80)] * 2),
    ((80, 3, 1, 480, 120, 112), (112, 3, 1, 672, 168, 112)),
    ((112, 5, 2, 672, 168, 160), (160, 5, 1, 960, 240, 160), (160, 5, 1, 960, 240, 160)),
)

_PLAIN_RANGE = 0.04  # of normalised pixels: two of 255 levels, which compression leaves in a border
_PLAIN_WEIGHT = 1 / 32  # so that a speck on a plain ground does not set the gates alone


class SqueezeExcite(nnx.Module):
    """Scales each channel by a gate that is computed from the mean of the whole feature map.

    A call may give each cell's weight in that mean, at the map's stride or a finer one.
    """

    def __init__(self, channels: int, squeezed: int, rngs: nnx.Rngs, dtype: DTypeLike) -> None:
        self.conv_reduce = conv(channels, squeezed, 1, rngs=rngs, dtype=dtype)
        self.conv_expand = conv(squeezed, channels, 1, rngs=rngs, dtype=dtype)

    def __call__(self, x: jax.Array, weights: jax.Array | None = None) -> jax.Array:
        mean = x.mean(axis=(1, 2), keepdims=True) if weights is None else _weighted_mean(x, weights)
        return x * nnx.hard_sigmoid(self.conv_expand(nnx.relu(self.conv_reduce(mean))))


class FirstBlock(nnx.Module):
    """A depthwise convolution and a 1×1 projection to 16 channels, with no expansion."""

    def __init__(
        self, inputs: int, activation: Activation, rngs: nnx.Rngs, dtype: DTypeLike
    ) -> None:
        self.conv_dw = DepthwiseConv(inputs, rngs=rngs, dtype=dtype)
        self.bn1 = batch_norm(inputs, rngs=rngs, dtype=dtype)
        self.conv_pw = conv(inputs, 16, 1, bias=False, rngs=rngs, dtype=dtype)
        self.bn2 = batch_norm(16, rngs=rngs, dtype=dtype)
        self.activation = activation

    def __call__(self, x: jax.Array) -> jax.Array:
        y = self.bn2(self.conv_pw(self.activation(self.bn1(self.conv_dw(x)))))
        return x + y if x.shape == y.shape else y


class InvertedResidual(nnx.Module):
    """A 1×1 expansion, a depthwise convolution, an optional `SqueezeExcite` and a 1×1 projection.

    A call returns the block's output and its expanded feature map.
    """

    def __init__(
        self, spec: BlockSpec, activation: Activation, rngs: nnx.Rngs, dtype: DTypeLike
    ) -> None:
        inputs, size, stride, width, squeezed, outputs = spec
        self.conv_pw = conv(inputs, width, 1, bias=False, rngs=rngs, dtype=dtype)
        self.conv_dw = DepthwiseConv(width, size=size, stride=stride, rngs=rngs, dtype=dtype)
        self.se = SqueezeExcite(width, squeezed, rngs, dtype) if squeezed else None
        self.conv_pwl = conv(width, outputs, 1, bias=False, rngs=rngs, dtype=dtype)
        self.bn1, self.bn2, self.bn3 = (
            batch_norm(channels, rngs=rngs, dtype=dtype) for channels in (width, width, outputs)
        )
        self.activation = activation

    def __call__(self, x: jax.Array, weights: jax.Array | None = None) -> tuple[jax.Array, ...]:
        expanded = self.activation(self.bn1(self.conv_pw(x)))
        y = self.activation(self.bn2(self.conv_dw(expanded)))
        y = self.bn3(self.conv_pwl(self.se(y, weights) if self.se else y))
        return (x + y if x.shape == y.shape else y), expanded


class LastBlock(nnx.Module):
    """MobileNetV3's final 1×1 expansion."""

    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs, dtype: DTypeLike) -> None:
        self.conv = conv(inputs, outputs, 1, bias=False, rngs=rngs, dtype=dtype)
        self.bn1 = batch_norm(outputs, rngs=rngs, dtype=dtype)

    def __call__(self, x: jax.Array) -> jax.Array:
        return nnx.hard_swish(self.bn1(self.conv(x)))


class MobileNetV2(nnx.Module):
    """MobileNetV2 as a backbone, which returns the feature maps at strides 8, 16 and 32."""

    stages = (*_STAGES, ("blocks.5", "blocks.6", "conv_head", "bn2"))

    def __init__(self, *, rngs: nnx.Rngs, dtype: DTypeLike = jnp.float32) -> None:
        self.conv_stem = conv(3, 32, 3, stride=2, bias=False, rngs=rngs, dtype=dtype)
        self.bn1 = batch_norm(32, rngs=rngs, dtype=dtype)
        self.blocks = nnx.List[nnx.List]([nnx.List([FirstBlock(32, nnx.relu6, rngs, dtype)])])
        inputs = 16
        for outputs, count, stride in _V2_GROUPS:
            self.blocks.append(nnx.List())
            for index in range(count):
                spec = inputs, 3, stride if index == 0 else 1, _V2_EXPANSION * inputs, 0, outputs
                self.blocks[-1].append(InvertedResidual(spec, nnx.relu6, rngs, dtype))
                inputs = outputs
        self.conv_head = conv(inputs, 1280, 1, bias=False, rngs=rngs, dtype=dtype)
        self.bn2 = batch_norm(1280, rngs=rngs, dtype=dtype)

    def __call__(self, images: jax.Array) -> list[jax.Array]:
        first, *blocks = (block for group in self.blocks for block in group)
        x, maps = _run_blocks(blocks, first(nnx.relu6(self.bn1(self.conv_stem(images)))))
        return [*maps, nnx.relu6(self.bn2(self.conv_head(x)))]


class MobileNetV3(nnx.Module):
    """MobileNetV3-Large as a backbone, which returns the feature maps at strides 8, 16 and 32.

    With `skip_borders`, squeeze-and-excitation gives little weight to the rows and columns that
    are plain from edge to edge. A border then changes the features of the picture inside it less.
    """

    stages = (*_STAGES, ("blocks.5", "blocks.6"))

    def __init__(
        self, *, skip_borders: bool = False, rngs: nnx.Rngs, dtype: DTypeLike = jnp.float32
    ) -> None:
        self.skip_borders = skip_borders
        self.conv_stem = conv(3, 16, 3, stride=2, bias=False, rngs=rngs, dtype=dtype)
        self.bn1 = batch_norm(16, rngs=rngs, dtype=dtype)
        self.blocks = nnx.List[nnx.List]([nnx.List([FirstBlock(16, nnx.relu, rngs, dtype)])])
        for groups, activation in (_V3_WITH_RELU, nnx.relu), (_V3_WITH_HARD_SWISH, nnx.hard_swish):
            for specs in groups:
                group = [InvertedResidual(spec, activation, rngs, dtype) for spec in specs]
                self.blocks.append(nnx.List(group))
        self.blocks.append(nnx.List([LastBlock(160, 960, rngs, dtype)]))

    def __call__(self, images: jax.Array) -> list[jax.Array]:
        first, *blocks, last = (block for group in self.blocks for block in group)
        x = first(nnx.hard_swish(self.bn1(self.conv_stem(images))))
        x, maps = _run_blocks(blocks, x, _cell_weights(images) if self.skip_borders else None)
        return [*maps, last(x)]


def _cell_weights(images: jax.Array) -> jax.Array:
    """Returns `[B, rows, columns, 1]` at stride 8: 1, or less in a plain row or column of cells."""
    highs, negated_lows = images[:, ::2, ::2], -images[:, ::2, ::2]
    for _ in range(2):
        highs, negated_lows = halve(highs, round_up=True), halve(negated_lows, round_up=True)
    ranges = (highs + negated_lows).max(axis=3, keepdims=True)
    ranges = jnp.minimum(ranges.max(axis=1, keepdims=True), ranges.max(axis=2, keepdims=True))
    return jnp.where(ranges > _PLAIN_RANGE, 1, _PLAIN_WEIGHT).astype(images.dtype)


def _weighted_mean(x: jax.Array, weights: jax.Array) -> jax.Array:
    """Returns a map's `[B, 1, 1, C]` mean. A cell weighs as much as its heaviest finer cell."""
    while math.prod(weights.shape[1:3]) > math.prod(x.shape[1:3]):
        weights = halve(weights, round_up=True)
    weights /= weights.mean(axis=(1, 2), keepdims=True)

    def as_product() -> jax.Array:  # for the plain form, XLA would compute `x` twice on a CPU
        row = weights.reshape(len(x), 1, -1)
        return (row / row.shape[2] @ x.reshape(len(x), -1, x.shape[3]))[:, None]

    return jax.lax.platform_dependent(
        cpu=as_product, default=lambda: (x * weights).mean(axis=(1, 2), keepdims=True)
    )


def _run_blocks(
    blocks: list[InvertedResidual], x: jax.Array, weights: jax.Array | None = None
) -> tuple[jax.Array, list[jax.Array]]:
    """Returns the last block's output, and the last expanded feature maps at strides 8 and 16."""
    maps = []
    for block in blocks:
        x, expanded = block(x, weights)
        if block.conv_dw.stride == 2:
            maps.append(expanded)
    return x, maps[-2:]
