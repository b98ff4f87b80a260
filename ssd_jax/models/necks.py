"""Necks, which turn the backbone's feature maps into those that the heads read."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from ssd_jax.models.layers import L2Norm, Norm, NormedConv, conv, relu

Extra = tuple[int, int, int, int, int]  # (squeezed channels, outputs, kernel, stride, padding)

SSD300_EXTRAS = ((256, 512, 3, 2, 1), (128, 256, 3, 2, 1), (128, 256, 3, 1, 0), (128, 256, 3, 1, 0))
SSD512_EXTRAS = ((256, 512, 3, 2, 1), *[(128, 256, 3, 2, 1)] * 3, (128, 256, 4, 1, 1))
RESNET_EXTRAS = ((128, 256, 3, 2, 1), (128, 256, 3, 2, 1), (128, 256, 3, 1, 0))


class ExtraBlock(nnx.Module):
    """A 1×1 convolution, followed by a convolution that makes the feature map smaller."""

    def __init__(self, inputs: int, extra: Extra, rngs: nnx.Rngs, dtype: DTypeLike) -> None:
        squeezed, outputs, kernel, stride, padding = extra
        layer = functools.partial(conv, rngs=rngs, dtype=dtype)
        self.squeeze = layer(inputs, squeezed, 1)
        self.shrink = layer(squeezed, outputs, kernel, stride=stride, padding=padding)
        self.least_cells = kernel - 2 * padding

    def __call__(self, x: jax.Array) -> jax.Array:
        x = relu(self.squeeze(x))
        # An input smaller than the paper's would otherwise leave a map with no cells.
        rows, columns = (max(self.least_cells - cells, 0) for cells in x.shape[1:3])
        if rows or columns:
            x = jnp.pad(x, ((0, 0), (0, rows), (0, columns), (0, 0)))
        return relu(self.shrink(x))


class ExtraLayers(nnx.Module):
    """The paper's neck, which appends a coarser feature map for each entry of `extras`.

    The first `normalized` feature maps are L2-normalised, with a learned scale that starts at
    `scale`.
    """

    def __init__(
        self,
        channels: Sequence[int],
        *,
        extras: Sequence[Extra] = SSD300_EXTRAS,
        normalized: int = 1,
        scale: float = 20.0,
        epsilon: float = 1e-10,
        rngs: nnx.Rngs,
        dtype: DTypeLike = jnp.float32,
    ) -> None:
        widths = [*channels, *(extra[1] for extra in extras)]
        pairs = zip(widths[len(channels) - 1 :], extras, strict=False)
        self.extras = nnx.List([ExtraBlock(inputs, extra, rngs, dtype) for inputs, extra in pairs])
        self.norms = nnx.List([L2Norm(width, scale, epsilon) for width in widths[:normalized]])

    def __call__(self, maps: Sequence[jax.Array]) -> list[jax.Array]:
        maps = list(maps)
        for block in self.extras:
            maps.append(block(maps[-1]))
        normalized = [norm(x) for norm, x in zip(self.norms, maps, strict=False)]
        return normalized + maps[len(normalized) :]


class FeaturePyramid(nnx.Module):
    """A feature pyramid (Lin et al., 2017), which adds each coarse feature map to the finer one.

    It returns a map of `width` channels for each of the backbone's maps, and `extras` coarser ones.
    Every map then passes through the same `shared` further layers, before the box and class heads.
    """

    def __init__(
        self,
        channels: Sequence[int],
        *,
        width: int = 64,
        extras: int = 1,
        shared: int = 0,
        norm: Norm = "group",
        rngs: nnx.Rngs,
        dtype: DTypeLike = jnp.float32,
    ) -> None:
        layer = functools.partial(NormedConv, norm=norm, rngs=rngs, dtype=dtype)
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


class PathAggregation(nnx.Module):
    """A feature pyramid with a second path, from the fine maps back to the coarse ones (PANet).

    Large objects then get their edges from the finer maps, which a frozen backbone's last stage has
    lost. `width`, `extras` and `shared` are as in `FeaturePyramid`. After Liu et al., 2018.
    """

    def __init__(
        self,
        channels: Sequence[int],
        *,
        width: int = 96,
        extras: int = 1,
        shared: int = 1,
        rngs: nnx.Rngs,
        dtype: DTypeLike = jnp.float32,
    ) -> None:
        layer = functools.partial(NormedConv, norm="cell", rngs=rngs, dtype=dtype)
        coarser = range(len(channels) - 1 + extras)
        self.laterals = nnx.List([layer(inputs, width, 1) for inputs in channels])
        self.top_down = nnx.List([layer(width, width, 3) for _ in channels])
        self.shrinks = nnx.List([layer(width, width, 3, stride=2) for _ in coarser])
        self.bottom_up = nnx.List([layer(width, width, 3) for _ in coarser])
        self.tower = nnx.List([layer(width, width, 3) for _ in range(shared)])

    def __call__(self, maps: Sequence[jax.Array]) -> list[jax.Array]:
        sums = [lateral(x) for lateral, x in zip(self.laterals, maps, strict=True)]
        for level in reversed(range(len(sums))):
            sums[level] += self.top_down[level](nnx.relu(sums[level]))
            if level:
                sums[level - 1] += _doubled(sums[level], *sums[level - 1].shape[1:3])
        levels = sums[:1]
        for shrink, blend in zip(self.shrinks, self.bottom_up, strict=True):
            x = shrink(nnx.relu(levels[-1]))
            if len(levels) < len(sums):
                rows, columns = sums[len(levels)].shape[1:3]  # a backbone may round its sides down
                x = x[:, :rows, :columns] + sums[len(levels)]
            levels.append(x + blend(nnx.relu(x)))
        for layer in self.tower:
            levels = [layer(nnx.relu(x)) for x in levels]
        return [nnx.relu(x) for x in levels]


def _doubled(x: jax.Array, rows: int, columns: int) -> jax.Array:
    """Returns a map upsampled 2×2 by repetition, and cut or padded to `rows` × `columns`."""
    batch, height, width, channels = x.shape
    x = jnp.broadcast_to(x[:, :, None, :, None], (batch, height, 2, width, 2, channels))
    x = x.reshape(batch, 2 * height, 2 * width, channels)[:, :rows, :columns]
    return jnp.pad(x, ((0, 0), (0, rows - x.shape[1]), (0, columns - x.shape[2]), (0, 0)))
