"""The names that each port gives to SSD300's tensors, and its settings for inference."""

import functools
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from ssd_jax.models import (
    CAFFE,
    Blueprint,
    DetectionSettings,
    ExtraLayers,
    Normalization,
    Preprocess,
)

_DEPTHS = (2, 2, 3, 3, 3)
_LAYERS = (
    *(f"backbone.blocks.{block}.{i}" for block, depth in enumerate(_DEPTHS) for i in range(depth)),
    "backbone.fc6",
    "backbone.fc7",
    *(f"neck.extras.{block}.{part}" for block in range(4) for part in ("squeeze", "shrink")),
    *(f"{heads}.{level}.conv" for heads in ("box_heads", "class_heads") for level in range(6)),
)
_UP_TO_CONV4_3 = (0, 2, 5, 7, 10, 12, 14, 17, 19, 21)

_blueprint = functools.partial(Blueprint, classes=(), preprocess=Preprocess(antialias=False))


class Port(NamedTuple):
    """Another implementation of SSD300 on VGG-16."""

    name: str
    scale: str  # the name of the L2 normalisation's scale
    layers: Sequence[str]  # the names of its convolutions, in the order of `_LAYERS`
    clip: Literal["sizes", "all"]
    blueprint: Blueprint  # without classes and priors, which depend on the checkpoint

    @property
    def names(self) -> dict[str, str]:
        """Returns the port's name for each of our weights."""
        return {"neck.norms.0.scale": self.scale} | {
            f"{ours}.{leaf}": f"{theirs}.{kind}"
            for ours, theirs in zip(_LAYERS, self.layers, strict=True)
            for leaf, kind in (("kernel", "weight"), ("bias", "bias"))
        }


TORCHVISION = Port(
    name="torchvision",
    scale="backbone.scale_weight",
    layers=(
        *(f"backbone.features.{position}" for position in _UP_TO_CONV4_3),
        *(f"backbone.extra.0.{position}" for position in ("1", "3", "5", "7.1", "7.3")),
        *(f"backbone.extra.{block}.{position}" for block in range(1, 5) for position in (0, 2)),
        *(f"head.regression_head.module_list.{level}" for level in range(6)),
        *(f"head.classification_head.module_list.{level}" for level in range(6)),
    ),
    clip="sizes",
    blueprint=_blueprint(
        neck=functools.partial(ExtraLayers, epsilon=1e-24),  # it has 1e-12 outside the square root
        normalization=Normalization((0.48235 * 255, 0.45882 * 255, 0.40784 * 255), CAFFE.std),
        detection=DetectionSettings(
            clip_first=True, max_log_scale=math.log(1000 / 16), fixed_caps=True
        ),
    ),
)

AMDEGROOT = Port(
    name="amdegroot/ssd.pytorch",
    scale="L2Norm.weight",
    layers=(
        *(f"vgg.{position}" for position in (*_UP_TO_CONV4_3, 24, 26, 28, 31, 33)),
        *(f"extras.{position}" for position in range(8)),
        *(f"{heads}.{level}" for heads in ("loc", "conf") for level in range(6)),
    ),
    clip="all",
    blueprint=_blueprint(
        neck=functools.partial(ExtraLayers, epsilon=1e-20),  # it has 1e-10 outside the square root
        normalization=CAFFE,
        detection=DetectionSettings(max_per_class=200, fixed_caps=True),
    ),
)
