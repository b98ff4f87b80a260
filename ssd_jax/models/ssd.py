"""The single shot detector: pixels in, offsets and logits for every prior out."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from ssd_jax.core.boxes import widen
from ssd_jax.core.priors import VOC300, PriorSpec, Size
from ssd_jax.models.backbones.vgg import VGG16
from ssd_jax.models.heads import ConvHead
from ssd_jax.models.necks import ExtraLayers

MakeModule = Callable[..., Any]  # a module's class, or a `functools.partial` of one


class Normalization(NamedTuple):
    """The mean and deviation of RGB pixels from 0 to 255 that a backbone expects."""

    mean: tuple[float, float, float]
    std: tuple[float, float, float]


IMAGENET = Normalization((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))
CAFFE = Normalization((123.0, 117.0, 104.0), (1.0, 1.0, 1.0))


class SSD(nnx.Module):
    """With its defaults, the paper's SSD300.

    Args:
        num_classes: The classes besides background.
        priors: They give the input's size, and the priors of a cell at each level.
        backbone: `(rngs=, dtype=)` makes a module from images to a list of maps.
        neck: `(channels, rngs=, dtype=)` makes a module from those to a map for each level.
        head: `(channels, outputs, rngs=, dtype=)` makes a module for one map. One whose
            `shared` is true reads every map.
        normalization: What the backbone expects.
        rngs: For the initial weights.
        dtype: What the layers compute in. Weights stay float32.

    >>> model = nnx.eval_shape(lambda: SSD(20, rngs=nnx.Rngs(0)))
    >>> offsets, logits = nnx.eval_shape(lambda model: model(jnp.zeros((1, 300, 300, 3))), model)
    >>> offsets.shape, logits.shape
    ((1, 8732, 4), (1, 8732, 21))
    """

    def __init__(
        self,
        num_classes: int,
        priors: PriorSpec = VOC300,
        *,
        backbone: MakeModule = VGG16,
        neck: MakeModule = ExtraLayers,
        head: MakeModule = ConvHead,
        normalization: Normalization = IMAGENET,
        rngs: nnx.Rngs,
        dtype: DTypeLike = jnp.float32,
    ) -> None:
        self.num_classes, self.image_size = num_classes, priors.image_size
        self.normalization, self.dtype = normalization, dtype
        features, maps = map_shapes(backbone, neck, priors.image_size)
        if [shape[:2] for shape in maps] != [level.cells for level in priors.levels]:
            raise ValueError(f"The priors do not follow the maps {maps}: see PriorSpec.fit.")
        self.backbone = backbone(rngs=rngs, dtype=dtype)
        self.neck = neck([shape[2] for shape in features], rngs=rngs, dtype=dtype)
        self.box_heads, self.class_heads = nnx.List[nnx.Module](), nnx.List[nnx.Module]()
        forms = [
            (shape[2], len(level.shapes)) for shape, level in zip(maps, priors.levels, strict=True)
        ]
        for channels, per_cell in forms:
            self.box_heads.append(head(channels, per_cell * 4, rngs=rngs, dtype=dtype))
            self.class_heads.append(
                head(channels, per_cell * (num_classes + 1), rngs=rngs, dtype=dtype)
            )
            if getattr(self.box_heads[0], "shared", False):
                if len(set(forms)) > 1:
                    raise ValueError(
                        f"A shared head needs levels alike in (channels, priors): {forms}."
                    )
                break

    def __call__(self, images: jax.Array) -> tuple[jax.Array, jax.Array]:
        """From `[B, height, width, 3]` RGB, 0 to 255, to `[B, P, 4]` and `[B, P, C + 1]`."""
        chex.assert_shape(images, (None, *self.image_size, 3))
        mean, std = map(jnp.array, self.normalization)
        maps = self.neck(self.backbone(((images - mean) / std).astype(self.dtype)))

        def by_prior(heads: nnx.List, width: int) -> jax.Array:
            levels = [
                head(x).reshape(len(x), -1, width) for head, x in zip(itertools.cycle(heads), maps)
            ]
            return widen(jnp.concatenate(levels, axis=1))

        return by_prior(self.box_heads, 4), by_prior(self.class_heads, self.num_classes + 1)


@functools.lru_cache(maxsize=16)
def map_shapes(
    backbone: MakeModule, neck: MakeModule, image_size: Size
) -> tuple[list[tuple[int, int, int]], list[tuple[int, int, int]]]:
    """The (rows, columns, channels) of the backbone's maps and of the neck's, without computing."""

    def run() -> tuple[list[jax.Array], list[jax.Array]]:
        options = {"rngs": nnx.Rngs(0), "dtype": jnp.float32}
        features = backbone(**options)(jnp.zeros((1, *image_size, 3), jnp.float32))
        return features, neck([x.shape[-1] for x in features], **options)(features)

    features, maps = jax.eval_shape(run)
    return [x.shape[1:] for x in features], [x.shape[1:] for x in maps]
