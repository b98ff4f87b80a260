"""MobileNetV3-Large (Howard et al., 2019), with the names that timm's checkpoints use."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from ssd_jax.models.layers import DepthwiseConv, batch_norm, conv

Form = tuple[int, int, int, int, int]  # filter's size, stride, expanded, squeezed or 0, outputs
Activation = Callable[[jax.Array], jax.Array]

# From table 1 of the paper.
_WITH_RELU = (
    ((3, 2, 64, 0, 24), (3, 1, 72, 0, 24)),
    ((5, 2, 72, 24, 40), (5, 1, 120, 32, 40), (5, 1, 120, 32, 40)),
)
_WITH_HARD_SWISH = (
    ((3, 2, 240, 0, 80), (3, 1, 200, 0, 80), (3, 1, 184, 0, 80), (3, 1, 184, 0, 80)),
    ((3, 1, 480, 120, 112), (3, 1, 672, 168, 112)),
    ((5, 2, 672, 168, 160), (5, 1, 960, 240, 160), (5, 1, 960, 240, 160)),
)


class SqueezeExcite(nnx.Module):
    """Weighs each channel by what the whole map holds."""

    def __init__(self, channels: int, squeezed: int, rngs: nnx.Rngs, dtype: DTypeLike) -> None:
        self.conv_reduce = conv(channels, squeezed, 1, rngs=rngs, dtype=dtype)
        self.conv_expand = conv(squeezed, channels, 1, rngs=rngs, dtype=dtype)

    def __call__(self, x: jax.Array) -> jax.Array:
        summary = nnx.relu(self.conv_reduce(x.mean(axis=(1, 2), keepdims=True)))
        return x * nnx.hard_sigmoid(self.conv_expand(summary))


class FirstBlock(nnx.Module):
    """Filters and projects without expanding."""

    def __init__(self, channels: int, rngs: nnx.Rngs, dtype: DTypeLike) -> None:
        self.conv_dw = DepthwiseConv(channels, rngs=rngs, dtype=dtype)
        self.bn1 = batch_norm(channels, rngs=rngs, dtype=dtype)
        self.conv_pw = conv(channels, channels, 1, bias=False, rngs=rngs, dtype=dtype)
        self.bn2 = batch_norm(channels, rngs=rngs, dtype=dtype)

    def __call__(self, x: jax.Array) -> jax.Array:
        return x + self.bn2(self.conv_pw(nnx.relu(self.bn1(self.conv_dw(x)))))


class Bottleneck(nnx.Module):
    """Expands, filters and weighs each channel, and projects. Gives the expanded map too."""

    def __init__(
        self, inputs: int, form: Form, activation: Activation, rngs: nnx.Rngs, dtype: DTypeLike
    ) -> None:
        size, stride, width, squeezed, outputs = form
        norm = functools.partial(batch_norm, rngs=rngs, dtype=dtype)
        self.conv_pw = conv(inputs, width, 1, bias=False, rngs=rngs, dtype=dtype)
        self.conv_dw = DepthwiseConv(width, size=size, stride=stride, rngs=rngs, dtype=dtype)
        self.se = SqueezeExcite(width, squeezed, rngs, dtype) if squeezed else None
        self.conv_pwl = conv(width, outputs, 1, bias=False, rngs=rngs, dtype=dtype)
        self.bn1, self.bn2, self.bn3 = norm(width), norm(width), norm(outputs)
        self.activation = activation

    def __call__(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        expanded = self.activation(self.bn1(self.conv_pw(x)))
        y = self.activation(self.bn2(self.conv_dw(expanded)))
        y = self.bn3(self.conv_pwl(self.se(y) if self.se else y))
        return (x + y if x.shape == y.shape else y), expanded


class LastBlock(nnx.Module):
    """Only expands."""

    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs, dtype: DTypeLike) -> None:
        self.conv = conv(inputs, outputs, 1, bias=False, rngs=rngs, dtype=dtype)
        self.bn1 = batch_norm(outputs, rngs=rngs, dtype=dtype)

    def __call__(self, x: jax.Array) -> jax.Array:
        return nnx.hard_swish(self.bn1(self.conv(x)))


class MobileNetV3(nnx.Module):
    """Gives the maps at strides 8, 16 and 32, each the last expanded one at its stride."""

    stages = (
        ("conv_stem", "bn1", "blocks.0"),
        ("blocks.1",),
        ("blocks.2",),
        ("blocks.3", "blocks.4"),
        ("blocks.5", "blocks.6"),
    )

    def __init__(self, *, rngs: nnx.Rngs, dtype: DTypeLike = jnp.float32) -> None:
        self.conv_stem = conv(3, 16, 3, stride=2, bias=False, rngs=rngs, dtype=dtype)
        self.bn1 = batch_norm(16, rngs=rngs, dtype=dtype)
        self.blocks = nnx.List[nnx.List]([nnx.List([FirstBlock(16, rngs, dtype)])])
        inputs = 16
        for groups, activation in ((_WITH_RELU, nnx.relu), (_WITH_HARD_SWISH, nnx.hard_swish)):
            for forms in groups:
                self.blocks.append(nnx.List())
                for form in forms:
                    self.blocks[-1].append(Bottleneck(inputs, form, activation, rngs, dtype))
                    inputs = form[-1]
        self.blocks.append(nnx.List([LastBlock(inputs, 960, rngs, dtype)]))

    def __call__(self, images: jax.Array) -> list[jax.Array]:
        first, *blocks, last = (block for group in self.blocks for block in group)
        x, maps = first(nnx.hard_swish(self.bn1(self.conv_stem(images)))), []
        for block in blocks:
            x, expanded = block(x)
            if block.conv_dw.stride == 2:
                maps.append(expanded)
        return [*maps[-2:], last(x)]
