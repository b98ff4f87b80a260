"""Priors: the default boxes, or anchors, that are centred on each cell of each feature map."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Literal

import jax
import numpy as np

Size = tuple[int, int]  # (height, width)


@dataclasses.dataclass(frozen=True)
class Level:
    """The priors of one feature map. Lengths are in pixels of the network's input."""

    cells: Size
    step: tuple[float, float]  # between the centres of cells, as (down, across)
    min_size: float
    max_size: float | None  # None leaves out the second, larger square
    ratios: tuple[float, ...]  # each aspect ratio r adds an r:1 box and a 1:r box

    @property
    def shapes(self) -> list[tuple[float, float]]:
        """Returns the (width, height) of each prior of a cell, in the original Caffe order."""
        small = self.min_size
        shapes = [(small, small)]
        if self.max_size is not None:
            large = math.sqrt(small * self.max_size)
            shapes.append((large, large))
        for root in map(math.sqrt, self.ratios):
            shapes += [(small * root, small / root), (small / root, small * root)]
        return shapes

    @property
    def count(self) -> int:
        """Returns the number of priors on this feature map."""
        return math.prod(self.cells) * len(self.shapes)


@dataclasses.dataclass(frozen=True)
class PriorSpec:
    """The layout of all priors: one `Level` for each feature map, finest first.

    >>> [level.count for level in VOC300.levels]
    [5776, 2166, 600, 150, 36, 4]
    """

    image_size: Size
    levels: tuple[Level, ...]
    # What is clipped to 1: nothing in Caffe, sizes in torchvision, and centres too in amdegroot.
    clip: Literal["nothing", "sizes", "all"] = "nothing"
    in_pixels: bool = False  # whether `fit` keeps the priors' sizes in pixels

    @classmethod
    def square(
        cls,
        image_size: int,
        maps: Sequence[int],
        steps: Sequence[float],
        sizes: Sequence[float],
        per_cell: Sequence[int],
    ) -> "PriorSpec":
        """Returns the layout for a square input, from a table like the paper's.

        Feature map k has `maps[k]` cells a side, `steps[k]` pixels apart. Each cell has
        `per_cell[k]` priors, whose sizes come from `sizes[k]` and `sizes[k + 1]`.
        """
        if any(count < 2 or count % 2 for count in per_cell):
            raise ValueError(f"Priors come in pairs, so per_cell={per_cell} must be even.")
        rows = zip(maps, steps, sizes[:-1], sizes[1:], per_cell, strict=True)
        levels = tuple(
            Level((cells, cells), (step, step), low, high, tuple(range(2, count // 2 + 1)))
            for cells, step, low, high, count in rows
        )
        return cls((image_size, image_size), levels)

    @classmethod
    def points(cls, image_size: int, steps: Sequence[int], cells_wide: float = 3.0) -> "PriorSpec":
        """Returns a layout with one square prior a cell, which is all that `match_adaptive` needs.

        There is a feature map for each stride in `steps`, and a prior is `cells_wide` cells wide.

        >>> [level.count for level in PriorSpec.points(320, steps=(8, 16, 32, 64)).levels]
        [1600, 400, 100, 25]
        """
        levels = tuple(
            Level((math.ceil(image_size / step),) * 2, (step, step), cells_wide * step, None, ())
            for step in steps
        )
        return cls((image_size, image_size), levels, in_pixels=True)

    def fit(self, image_size: Size, maps: Sequence[Size]) -> "PriorSpec":
        """Returns this layout adapted to another input size, or to other sizes of feature map.

        The priors keep their share of the image's area, and the cells tile the image evenly. In a
        layout from `points`, the priors' sizes and steps instead stay the same in pixels.

        >>> spec = VOC300.fit((600, 600), [(n, n) for n in (75, 38, 19, 10, 8, 6)])
        >>> spec.levels[0].step, spec.levels[0].min_size
        ((8.0, 8.0), 60.0)
        """
        if len(maps) != len(self.levels):
            raise ValueError(f"The priors have {len(self.levels)} levels, for {len(maps)} maps.")
        if image_size == self.image_size and list(maps) == [level.cells for level in self.levels]:
            return self
        area = math.prod(image_size) / math.prod(self.image_size)
        scale = 1 if self.in_pixels else math.sqrt(area)
        levels = tuple(
            Level(
                cells=cells,
                step=self._step(level, image_size, cells),
                min_size=level.min_size * scale,
                max_size=level.max_size and level.max_size * scale,
                ratios=level.ratios,
            )
            for level, cells in zip(self.levels, maps, strict=True)
        )
        return dataclasses.replace(self, image_size=image_size, levels=levels)

    def _step(self, level: Level, image_size: Size, cells: Size) -> tuple[float, float]:
        """Returns the distance between the centres of a level's cells in the fitted layout.

        A layout in pixels keeps the network's stride, even if the last cell then reaches past the
        image.
        """
        strided = tuple(map(math.ceil, np.divide(image_size, level.step))) == tuple(cells)
        if self.in_pixels and strided:
            return level.step
        return image_size[0] / cells[0], image_size[1] / cells[1]


_MAPS, _STEPS, _PER_CELL = (38, 19, 10, 5, 3, 1), (8, 16, 32, 64, 100, 300), (4, 6, 6, 6, 4, 4)
VOC300 = PriorSpec.square(300, _MAPS, _STEPS, (30, 60, 111, 162, 213, 264, 315), _PER_CELL)
COCO300 = PriorSpec.square(300, _MAPS, _STEPS, (21, 45, 99, 153, 207, 261, 315), _PER_CELL)
VOC512 = PriorSpec.square(
    512,
    maps=(64, 32, 16, 8, 4, 2, 1),
    steps=(8, 16, 32, 64, 128, 256, 512),
    sizes=(35, 76, 153, 230, 307, 384, 460, 537),
    per_cell=(4, 6, 6, 6, 6, 4, 4),
)


def make_priors(spec: PriorSpec = VOC300) -> jax.Array:
    """Returns all the priors of a layout, ordered by level, row, column and shape.

    Returns:
        `[P, 4]` as (cx, cy, w, h), in fractions of the image.

    >>> make_priors().shape, make_priors(VOC512).shape
    ((8732, 4), (24564, 4))
    """
    height, width = spec.image_size
    pixels = np.concatenate([_level_priors(level) for level in spec.levels])
    priors = pixels / (width, height, width, height)
    capped = np.repeat([spec.clip == "all", spec.clip in ("sizes", "all")], 2)
    # `jnp.asarray` would put them on the current mesh, and `shard_map` could not close over them.
    return jax.device_put(np.where(capped, priors.clip(0, 1), priors))


def prior_levels(spec: PriorSpec = VOC300) -> np.ndarray:
    """Returns the index of each prior's feature map, as `[P]` in NumPy, which is static in `jit`.

    >>> prior_levels()[[0, 5775, 5776, -1]].tolist()
    [0, 0, 1, 5]
    """
    return np.repeat(np.arange(len(spec.levels)), [level.count for level in spec.levels])


def _level_priors(level: Level) -> np.ndarray:
    """Returns the priors of one feature map as `[count, 4]` (cx, cy, w, h) in pixels."""
    rows, columns = np.indices(level.cells) + 0.5
    centers = np.stack([columns * level.step[1], rows * level.step[0]], axis=-1)
    halves = np.broadcast_arrays(centers[:, :, None], np.array(level.shapes))
    return np.concatenate(halves, axis=-1).reshape(-1, 4)
