"""The feature pyramid (Lin et al., 2017): a neck that passes what coarse maps know to fine ones."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from ssd_jax.models.layers import NormedConv


class FeaturePyramid(nnx.Module):
    """Gives a map of `width` channels for each of the backbone's, and `extras` coarser ones.

    `shared` further layers then run on every map, for the box and class heads together.
    """

    def __init__(
        self,
        channels: Sequence[int],
        *,
        width: int = 64,
        extras: int = 1,
        shared: int = 0,
        rngs: nnx.Rngs,
        dtype: DTypeLike = jnp.float32,
    ) -> None:
        layer = functools.partial(NormedConv, rngs=rngs, dtype=dtype)
        self.laterals = nnx.List([layer(inputs, width, 1) for inputs in channels])
        self.blends = nnx.List([layer(width, width, 3) for _ in channels])
        self.extras = nnx.List([layer(width, width, 3, stride=2) for _ in range(extras)])
        self.tower = nnx.List([layer(width, width, 3) for _ in range(shared)])

    def __call__(self, maps: Sequence[jax.Array]) -> list[jax.Array]:
        sums = [lateral(x) for lateral, x in zip(self.laterals, maps, strict=True)]
        for level in reversed(range(len(sums) - 1)):
            sums[level] += _doubled(sums[level + 1], *sums[level].shape[1:3])
        levels = [blend(x) for blend, x in zip(self.blends, sums, strict=True)]
        for extra in self.extras:
            levels.append(extra(levels[-1]))
        for layer in self.tower:
            levels = [layer(nnx.relu(x)) for x in levels]
        return [nnx.relu(x) for x in levels]


def _doubled(x: jax.Array, rows: int, columns: int) -> jax.Array:
    """Repeats each cell 2×2 times. The finer map may have an odd side, or one cell more."""
    batch, height, width, channels = x.shape
    x = jnp.broadcast_to(x[:, :, None, :, None], (batch, height, 2, width, 2, channels))
    x = x.reshape(batch, 2 * height, 2 * width, channels)[:, :rows, :columns]
    return jnp.pad(x, ((0, 0), (0, rows - x.shape[1]), (0, columns - x.shape[2]), (0, 0)))
