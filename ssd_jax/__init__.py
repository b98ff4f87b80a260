"""The SSD object detector as pure JAX functions. Each takes one image; `jax.vmap` batches it."""

import os
from typing import TYPE_CHECKING

from ssd_jax.adaptive import match_adaptive
from ssd_jax.augment import Augmentation
from ssd_jax.boxes import decode, encode, iou, to_centers, to_corners
from ssd_jax.detection import detect, nms, sigmoid_scores, softmax_scores
from ssd_jax.errors import UserError
from ssd_jax.focal import quality_focal_loss
from ssd_jax.giou import giou_loss
from ssd_jax.losses import (
    ClassLoss,
    confidence_loss,
    hard_negatives,
    localization_loss,
    mean_loss,
    multibox_loss,
    smooth_l1,
)
from ssd_jax.matching import match, targets
from ssd_jax.priors import COCO300, VOC300, VOC512, PriorSpec, make_priors, prior_levels
from ssd_jax.structs import Detections, Loss, Matches, Objects, Prediction, Targets, pad_objects

if TYPE_CHECKING:
    from ssd_jax.inference import Detector
    from ssd_jax.training import Config

__all__ = [
    "COCO300",
    "VOC300",
    "VOC512",
    "Augmentation",
    "ClassLoss",
    "Detections",
    "Loss",
    "Matches",
    "Objects",
    "Prediction",
    "PriorSpec",
    "Targets",
    "UserError",
    "confidence_loss",
    "decode",
    "detect",
    "encode",
    "giou_loss",
    "hard_negatives",
    "iou",
    "load",
    "localization_loss",
    "make_priors",
    "match",
    "match_adaptive",
    "mean_loss",
    "multibox_loss",
    "nms",
    "pad_objects",
    "prior_levels",
    "quality_focal_loss",
    "sigmoid_scores",
    "smooth_l1",
    "softmax_scores",
    "targets",
    "to_centers",
    "to_corners",
]


def load(
    run: str | os.PathLike[str], config: "Config | str | os.PathLike[str] | None" = None
) -> "Detector":
    """Opens a run's newest weights as a detector to call on images.

    Args:
        run: The run's folder.
        config: The run's config or its file, needed only if the model has parts of your own.
    """
    from ssd_jax.inference import Detector

    if isinstance(config, str | os.PathLike):
        from ssd_jax.training import load_config

        config = load_config(config)
    return Detector.open(run, own_parts=config.own_parts() if config else None)
