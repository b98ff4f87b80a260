"""The number of detections that crowded images need."""

from collections.abc import Sequence

from ssd_jax.data.example import Example

COCO_MAX_DETECTIONS = 100


def most_objects(examples: Sequence[Example]) -> int:
    """Returns the number of objects in the most crowded image."""
    return max((len(example.labels) for example in examples), default=0)


def coco_cap(examples: Sequence[Example]) -> int:
    """Returns how many detections COCO AP must count for a perfect detector to score 1."""
    most = most_objects(examples)
    return COCO_MAX_DETECTIONS if most <= COCO_MAX_DETECTIONS else 2 * most
