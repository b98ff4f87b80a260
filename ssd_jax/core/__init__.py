"""The SSD method as pure functions of one image. Each name here is public as `ssd_jax.NAME`."""

from ssd_jax.core.boxes import decode, encode, iou, to_centers, to_corners
from ssd_jax.core.detection import detect, nms, sigmoid_scores, softmax_scores
from ssd_jax.core.errors import UserError
from ssd_jax.core.losses.confidence import confidence_loss, hard_negatives, quality_focal_loss
from ssd_jax.core.losses.localization import giou_loss, localization_loss, smooth_l1
from ssd_jax.core.losses.multibox import ClassLoss, mean_loss, multibox_loss, targets
from ssd_jax.core.matching.adaptive import match_adaptive
from ssd_jax.core.matching.threshold import match
from ssd_jax.core.priors import COCO300, VOC300, VOC512, PriorSpec, make_priors, prior_levels
from ssd_jax.core.structs import (
    Detections,
    Loss,
    Matches,
    Objects,
    Prediction,
    Targets,
    pad_objects,
)
from ssd_jax.core.voting import voted_box

__all__ = [
    "COCO300",
    "VOC300",
    "VOC512",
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
    "voted_box",
]
