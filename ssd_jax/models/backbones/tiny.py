"""A backbone small enough to train from scratch on a CPU."""

import itertools

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from ssd_jax.models.layers import batch_norm, conv


class TinyNet(nnx.Module):
    """Six 3×3 convolutions with batch norm, which return the feature maps at strides 8 and 16."""

    def __init__(self, *, width: int = 16, rngs: nnx.Rngs, dtype: DTypeLike = jnp.float32) -> None:
        self.convs, self.norms = nnx.List[nnx.Conv](), nnx.List[nnx.BatchNorm]()
        pairs = itertools.pairwise([3, width, 2 * width, *[4 * width] * 4])
        for (inputs, outputs), stride in zip(pairs, (2, 2, 2, 1, 2, 1), strict=True):
            layer = conv(inputs, outputs, 3, stride=stride, bias=False, rngs=rngs, dtype=dtype)
            self.convs.append(layer)
            self.norms.append(batch_norm(outputs, rngs=rngs, dtype=dtype))

    def __call__(self, images: jax.Array) -> list[jax.Array]:
        maps = [images]
        for layer, norm in zip(self.convs, self.norms, strict=True):
            maps.append(nnx.relu(norm(layer(maps[-1]))))
        return [maps[4], maps[6]]
