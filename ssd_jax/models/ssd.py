"""The single shot detector, which predicts offsets and logits for every prior from an image."""

import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from ssd_jax.core.boxes import widen
from ssd_jax.core.checks import check_pixels
from ssd_jax.core.parts import name_of, require_shape
from ssd_jax.core.priors import VOC300, PriorSpec, Size
from ssd_jax.core.structs import Outputs
from ssd_jax.models.backbones.vgg import VGG16
from ssd_jax.models.heads import ConvHead
from ssd_jax.models.necks import ExtraLayers

MakeModule = Callable[..., Any]  # a module's class, or a `functools.partial` of one


class Normalization(NamedTuple):
    """The mean and standard deviation by which a backbone's RGB input, 0 to 255, is normalised."""

    mean: tuple[float, float, float]
    std: tuple[float, float, float]


IMAGENET = Normalization((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))
CAFFE = Normalization((123.0, 117.0, 104.0), (1.0, 1.0, 1.0))


class _SameKey(nnx.RngStream):
    def __call__(self) -> jax.Array:
        return self.key[...]


def shapes_only() -> nnx.Rngs:
    """Returns random streams for building a model of which only the shapes are needed.

    Every draw gives the same key. Tracing the usual counter takes time that grows with the square
    of the number of layers.
    """
    rngs = nnx.Rngs(0)
    rngs.params = _SameKey(0, tag="params")  # type: ignore[attr-defined]
    return rngs


class SSD(nnx.Module):
    """A backbone, a neck and heads. With its default arguments, it is the paper's SSD300.

    Args:
        num_classes: The number of classes besides background.
        priors: The layout of the priors, which also gives the input's size.
        backbone: Called with `(rngs=, dtype=)`. Its module turns images into a list of feature
            maps.
        neck: Called with `(channels, rngs=, dtype=)`. Its module turns the backbone's feature maps
            into one for each level of the priors.
        head: Called with `(channels, outputs, rngs=, dtype=)`. Its module reads one feature map,
            or all of them if it has a true attribute `shared`.
        outputs: The name of each further output, and how many numbers it has for a prior. Each
            gets its own heads. An entry `offsets` replaces the usual 4 offsets.
        normalization: How the backbone's input is normalised.
        rngs: The random streams for the initial weights.
        dtype: The type that the layers compute in. Weights stay float32.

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
        outputs: Mapping[str, int] | None = None,
        normalization: Normalization = IMAGENET,
        rngs: nnx.Rngs,
        dtype: DTypeLike = jnp.float32,
    ) -> None:
        self.num_classes, self.image_size = num_classes, priors.image_size
        self.widths = tuple(output_widths(num_classes, outputs or {}).items())
        self.normalization, self.dtype = normalization, dtype
        features, maps = map_shapes(backbone, neck, priors.image_size)
        if [shape[:2] for shape in maps] != [level.cells for level in priors.levels]:
            raise ValueError(f"The priors do not follow the maps {maps}: see PriorSpec.fit.")
        self.backbone = backbone(rngs=rngs, dtype=dtype)
        self.neck = neck([shape[2] for shape in features], rngs=rngs, dtype=dtype)
        self.box_heads, self.class_heads = nnx.List[nnx.Module](), nnx.List[nnx.Module]()
        self.other_heads = nnx.Dict[nnx.List]({name: nnx.List() for name, _ in self.widths[2:]})
        self.per_cell = tuple(len(level.shapes) for level in priors.levels)
        levels = list(zip((shape[2] for shape in maps), self.per_cell, strict=True))
        for channels, per_cell in levels:
            for name, width in self.widths:
                self._heads(name).append(head(channels, per_cell * width, rngs=rngs, dtype=dtype))
            if getattr(self.box_heads[0], "shared", False):
                if len(set(levels)) > 1:
                    raise ValueError(
                        f"A shared head needs levels alike in (channels, priors): {levels}."
                    )
                break

    def __call__(self, images: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Returns `[B, P, 4]` offsets and `[B, P, C + 1]` logits.

        `images` are `[B, height, width, 3]` RGB from 0 to 255.
        """
        outputs = self.outputs(images)
        return outputs["offsets"], outputs["logits"]

    def outputs(self, images: jax.Array) -> Outputs:
        """Returns `offsets`, `logits` and any further outputs by name, each `[B, P, ...]`."""
        return self.outputs_from(self.features(images))

    def features(self, images: jax.Array) -> list[jax.Array]:
        """Returns the backbone's feature maps, each `[B, rows, columns, channels]`."""
        chex.assert_shape(images, (None, *self.image_size, 3))
        check_pixels(images)
        mean, std = map(jnp.array, self.normalization)
        return self.backbone(((images - mean) / std).astype(self.dtype))

    def outputs_from(self, features: list[jax.Array]) -> Outputs:
        """Returns the outputs that the neck and the heads make of the backbone's feature maps."""
        maps = self.neck(features)

        def by_prior(heads: nnx.List, width: int) -> jax.Array:
            levels = []
            for head, x, per_cell in zip(itertools.cycle(heads), maps, self.per_cell):
                values = head(x)
                require_shape(head, "the output", values, (*x.shape[:3], per_cell * width))
                levels.append(values.reshape(len(x), -1, width))
            return widen(jnp.concatenate(levels, axis=1))

        return {name: by_prior(self._heads(name), width) for name, width in self.widths}

    def _heads(self, output: str) -> nnx.List:
        usual = {"offsets": self.box_heads, "logits": self.class_heads}
        return usual[output] if output in usual else self.other_heads[output]


def output_widths(num_classes: int, outputs: Mapping[str, int]) -> dict[str, int]:
    """Returns how many numbers each output has for one prior.

    >>> output_widths(20, {"centerness": 1})
    {'offsets': 4, 'logits': 21, 'centerness': 1}
    """
    return {"offsets": 4, "logits": num_classes + 1, **outputs}


def fit_priors(priors: PriorSpec, backbone: MakeModule, neck: MakeModule, size: Size) -> PriorSpec:
    """Returns the priors adapted to the feature maps that a network has at this input size."""
    return priors.fit(size, [shape[:2] for shape in map_shapes(backbone, neck, size)[1]])


@functools.lru_cache(maxsize=16)
def map_shapes(
    backbone: MakeModule, neck: MakeModule, image_size: Size
) -> tuple[list[tuple[int, int, int]], list[tuple[int, int, int]]]:
    """Returns the (rows, columns, channels) of the backbone's feature maps, and of the neck's.

    The networks are only traced, and nothing is computed.
    """

    def run() -> tuple[list[jax.Array], list[jax.Array]]:
        options = {"rngs": shapes_only(), "dtype": jnp.float32}
        images = jnp.zeros((1, *image_size, 3), jnp.float32)
        features = _maps(backbone, backbone(**options)(images))
        return features, _maps(neck, neck([x.shape[-1] for x in features], **options)(features))

    features, maps = jax.eval_shape(run)
    return [x.shape[1:] for x in features], [x.shape[1:] for x in maps]


def _maps(part: MakeModule, maps: Any) -> list[jax.Array]:
    """Returns a backbone's or neck's result, after checking that it is a list of feature maps."""
    if not isinstance(maps, list | tuple) or any(getattr(x, "ndim", 0) != 4 for x in maps):
        raise ValueError(f"{name_of(part)} must give a list of [batch, rows, columns, channels].")
    return list(maps)
