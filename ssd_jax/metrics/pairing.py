"""Puts predictions into the data's class numbering, by name."""

import logging
from collections.abc import Sequence

import numpy as np

from ssd_jax.core.structs import BACKGROUND, Prediction

log = logging.getLogger(__name__)


def pair_classes(predictions: Sequence[Prediction], classes: Sequence[str]) -> list[Prediction]:
    """Relabels predictions for `classes`, best first and in float64. Other classes are left out.

    >>> found = Prediction(np.zeros((2, 4)), np.array([1, 2]), np.array([0.9, 0.8]), ("b", "a"))
    >>> pair_classes([found], ["a", "b"])[0].labels.tolist()
    [2, 1]
    """
    classes = tuple(classes)
    labels = {name: label for label, name in enumerate(classes, 1)}
    new_labels = {
        names: np.array([BACKGROUND, *(labels.get(name, BACKGROUND) for name in names)])
        for names in {prediction.classes for prediction in predictions}
    }
    predicted = {name for names in new_labels for name in names}
    if extra := sorted(predicted - labels.keys()):
        log.warning("Not classes of the data, so their detections are left out: %s", extra)
    if missing := sorted(labels.keys() - predicted):
        log.warning("Classes of the data that the detector does not name: %s", missing)
    return [_relabel(each, new_labels[each.classes], classes) for each in predictions]


def paired_rows(found: Prediction, classes: Sequence[str]) -> np.ndarray:
    """The rows that `pair_classes` keeps, in its order."""
    names = set(classes)
    known = np.array([False, *(name in names for name in found.classes)])
    return _best_first(found, known[np.asarray(found.labels, int)])


def _best_first(found: Prediction, kept: np.ndarray) -> np.ndarray:
    order = np.argsort(-np.asarray(found.scores, float), kind="stable")
    return order[kept[order]]


def _relabel(found: Prediction, new_labels: np.ndarray, classes: tuple[str, ...]) -> Prediction:
    labels = new_labels[np.asarray(found.labels, int)]
    scores = np.asarray(found.scores, float)
    boxes = np.asarray(found.boxes, float).reshape(-1, 4)
    kept = _best_first(found, labels != BACKGROUND)
    return Prediction(boxes[kept], labels[kept], scores[kept], classes)
