"""Overlaps of boxes in NumPy: `ssd_jax.iou` would be compiled for every count of boxes."""

import numpy as np

from ssd_jax.core.structs import Prediction
from ssd_jax.models import DetectionSettings

_ROWS = 256  # that are compared at a time


def area(boxes: np.ndarray) -> np.ndarray:
    """Of `[..., 4]` corners."""
    return (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(axis=-1)


def iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`[n, m]`, for corners in any unit."""
    low, high = np.maximum(a[:, None, :2], b[:, :2]), np.minimum(a[:, None, 2:], b[:, 2:])
    shared = (high - low).clip(0).prod(axis=-1)
    return shared / np.maximum(area(a)[:, None] + area(b) - shared, 1e-12)


def same_object(settings: DetectionSettings) -> float | None:
    """The IoU above which boxes of two classes are one object, if only one of them is shown."""
    return settings.nms_threshold if settings.one_class_each is True else None


def rivals(boxes: np.ndarray, labels: np.ndarray, threshold: float) -> np.ndarray:
    """The sorted `[k, 2]` pairs of rows whose classes differ and whose IoU exceeds `threshold`.

    >>> rivals(np.array([[5, 0, 9, 4], [0, 0, 4, 4], [5, 0, 9, 5]]), np.array([1, 2, 2]), 0.5)
    array([[0, 2]])
    """
    pairs = [np.zeros((0, 2), int)]
    if len(set(labels.tolist())) < 2:
        return pairs[0]
    # In order along the longer axis, a box can meet only the next few.
    axis = int(np.ptp(boxes[:, :2], axis=0).argmax())
    order = np.argsort(boxes[:, axis])
    starts = boxes[order, axis]
    for first in range(0, len(order), _ROWS):
        own = order[first : first + _ROWS]
        near = order[first : np.searchsorted(starts, boxes[own, axis + 2].max())]
        meet = (iou(boxes[own], boxes[near]) > threshold) & (labels[own, None] != labels[near])
        rows, columns = np.nonzero(np.triu(meet))
        pairs.append(np.sort(np.column_stack([own[rows], near[columns]]), axis=1))
    found = np.concatenate(pairs)
    return found[np.lexsort(found.T[::-1])]


def second_guesses(found: Prediction, threshold: float) -> np.ndarray:
    """A mask of the detections that have a better rival, which is itself no second guess."""
    order, beaten = np.argsort(-found.scores, kind="stable"), np.zeros(len(found.scores), bool)
    for best, other in order[rivals(found.boxes[order], found.labels[order], threshold)].tolist():
        beaten[other] |= not beaten[best]
    return beaten
