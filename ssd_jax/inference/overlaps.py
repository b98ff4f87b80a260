"""Suppression in NumPy, since JAX would compile it anew for each number of boxes."""

import numpy as np

from ssd_jax.core.structs import Prediction
from ssd_jax.data.sizes import grouped, iou
from ssd_jax.models import DetectionSettings

_ROWS = 256  # boxes that are compared with their neighbours at a time


def same_object(settings: DetectionSettings) -> float | None:
    """Returns the IoU above which detections of two classes count as one object.

    It is None unless the detector shows only one class for each object.
    """
    return settings.nms_threshold if settings.one_class_each is True else None


def cross_class_pairs(boxes: np.ndarray, labels: np.ndarray, threshold: float) -> np.ndarray:
    """Returns the sorted `[k, 2]` pairs of rows of different classes with IoU above `threshold`.

    >>> boxes = np.array([[5, 0, 9, 4], [0, 0, 4, 4], [5, 0, 9, 5]])
    >>> cross_class_pairs(boxes, np.array([1, 2, 2]), 0.5)
    array([[0, 2]])
    """
    if len(set(labels.tolist())) < 2:
        return np.zeros((0, 2), int)
    pairs = _overlapping_pairs(boxes, threshold)
    return pairs[labels[pairs[:, 0]] != labels[pairs[:, 1]]]


def hidden_by_other_classes(found: Prediction, threshold: float) -> np.ndarray:
    """Marks the detections that a kept, higher-scoring detection of another class overlaps."""
    order = np.argsort(-found.scores, kind="stable")
    pairs = cross_class_pairs(found.boxes[order], found.labels[order], threshold)
    return _suppressed(order[pairs], len(order))


def duplicates(boxes: np.ndarray, groups: np.ndarray, threshold: float) -> np.ndarray:
    """Returns a mask of the boxes, sorted best first, that greedy NMS drops within each group.

    >>> boxes = np.array([[0, 0, 4, 4], [0, 0, 4, 5], [0, 0, 5, 4]])
    >>> duplicates(boxes, np.array([1, 2, 1]), 0.5).tolist()
    [False, False, True]
    """
    dropped = np.zeros(len(boxes), bool)
    for rows in grouped(groups).values():
        dropped[rows] = _suppressed(_overlapping_pairs(boxes[rows], threshold), len(rows))
    return dropped


def _overlapping_pairs(boxes: np.ndarray, threshold: float) -> np.ndarray:
    """Returns the sorted `[k, 2]` pairs of rows whose IoU exceeds `threshold`."""
    # In order along the longer axis, a box can meet only the next few.
    axis = int(np.ptp(boxes[:, :2], axis=0).argmax())
    order = np.argsort(boxes[:, axis])
    starts, pairs = boxes[order, axis], []
    for first in range(0, len(order), _ROWS):
        own = order[first : first + _ROWS]
        near = order[first : np.searchsorted(starts, boxes[own, axis + 2].max())]
        rows, columns = np.nonzero(iou(boxes[own], boxes[near]) > threshold)
        pairs.append(np.column_stack([own[rows], near[columns]])[rows < columns])
    found = np.sort(np.concatenate(pairs), axis=1)
    return found[np.lexsort(found.T[::-1])]


def _suppressed(pairs: np.ndarray, count: int) -> np.ndarray:
    """Returns a mask of the rows that a kept row drops, from (better, worse) pairs, best first."""
    dropped = np.zeros(count, bool)
    for better, worse in pairs.tolist():
        dropped[worse] |= not dropped[better]
    return dropped
