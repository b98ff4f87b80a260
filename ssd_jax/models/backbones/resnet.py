"""ResNet (He et al., 2016), with the names that timm's and torchvision's checkpoints use."""

import functools

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from ssd_jax.models.layers import batch_norm, conv, max_pool

_BLOCKS_BY_DEPTH = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3)}


class ResidualBlock(nnx.Module):
    """Two 3×3 convolutions, or from a `depth` of 50 a bottleneck of three, added to a shortcut."""

    def __init__(
        self, inputs: int, width: int, stride: int, depth: int, rngs: nnx.Rngs, dtype: DTypeLike
    ) -> None:
        layer = functools.partial(conv, bias=False, rngs=rngs, dtype=dtype)
        norm = functools.partial(batch_norm, rngs=rngs, dtype=dtype)
        self.bottleneck = depth >= 50
        self.outputs = 4 * width if self.bottleneck else width
        if self.bottleneck:
            self.conv1 = layer(inputs, width, 1)
            self.conv2 = layer(width, width, 3, stride=stride)
            self.conv3, self.bn3 = layer(width, self.outputs, 1), norm(self.outputs)
        else:
            self.conv1 = layer(inputs, width, 3, stride=stride)
            self.conv2 = layer(width, width, 3)
        self.bn1, self.bn2 = norm(width), norm(width)
        self.downsample = nnx.List[nnx.Conv | nnx.BatchNorm]()
        if stride > 1 or inputs != self.outputs:
            self.downsample.append(layer(inputs, self.outputs, 1, stride=stride))
            self.downsample.append(norm(self.outputs))

    def __call__(self, x: jax.Array) -> jax.Array:
        y = self.bn2(self.conv2(nnx.relu(self.bn1(self.conv1(x)))))
        if self.bottleneck:
            y = self.bn3(self.conv3(nnx.relu(y)))
        for layer in self.downsample:
            x = layer(x)
        return nnx.relu(x + y)


class ResNet(nnx.Module):
    """ResNet-18, 34 or 50 as a backbone, which returns the feature maps at strides 8, 16 and 32."""

    stages = (("conv1", "bn1"), ("layer1",), ("layer2",), ("layer3",), ("layer4",))

    def __init__(self, *, depth: int = 18, rngs: nnx.Rngs, dtype: DTypeLike = jnp.float32) -> None:
        if depth not in _BLOCKS_BY_DEPTH:
            raise ValueError(f"ResNet's depth is one of {list(_BLOCKS_BY_DEPTH)}, not {depth}.")
        self.conv1 = conv(3, 64, 7, stride=2, bias=False, rngs=rngs, dtype=dtype)
        self.bn1 = batch_norm(64, rngs=rngs, dtype=dtype)
        layers, channels = [], 64
        for stage, count in enumerate(_BLOCKS_BY_DEPTH[depth]):
            blocks, width = nnx.List[ResidualBlock](), 64 << stage
            for index in range(count):
                stride = 2 if stage > 0 and index == 0 else 1
                blocks.append(ResidualBlock(channels, width, stride, depth, rngs, dtype))
                channels = blocks[index].outputs
            layers.append(blocks)
        self.layer1, self.layer2, self.layer3, self.layer4 = layers

    def __call__(self, images: jax.Array) -> list[jax.Array]:
        x = nnx.relu(max_pool(self.bn1(self.conv1(images)), stride=2))
        maps = []
        for layer in (self.layer1, self.layer2, self.layer3, self.layer4):
            for block in layer:
                x = block(x)
            maps.append(x)
        return maps[1:]
