"""Computes AP from plain arrays, a batch at a time, for a training loop of the user's own."""

from collections.abc import Sequence

import jax
import numpy as np
from numpy.typing import ArrayLike

from ssd_jax.core.checks import LARGEST_FRACTION, check_objects
from ssd_jax.core.errors import UserError
from ssd_jax.core.structs import Detections, Objects, Prediction
from ssd_jax.data.example import Example
from ssd_jax.metrics.scores import Scores, score


class Scorer:
    """Collects batches of padded detections and ground truth, with boxes in fractions.

    >>> boxes, one = np.array([[[0.1, 0.1, 0.5, 0.5]]]), np.ones((1, 1), int)
    >>> scorer = Scorer(["cat"])
    >>> found, truth = Detections(boxes, one, 0.9 * one, one > 0), Objects(boxes, one, one > 0)
    >>> scorer.add(found, truth, sizes=(48, 64))
    >>> scorer.scores().map_area
    1.0
    """

    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = tuple(classes)
        self._examples: list[Example] = []
        self._predictions: list[Prediction] = []

    def add(self, detections: Detections, objects: Objects, sizes: ArrayLike) -> None:
        """Adds a batch of B images.

        Args:
            detections: `[B, k, ...]`, as from `jax.vmap(ssd_jax.detect)`.
            objects: `[B, n, ...]`.
            sizes: The (height, width) in pixels of all the images, or `[B, 2]` of each.
        """
        found, truth = jax.tree.map(np.asarray, (detections, objects))
        if not (found.boxes.ndim == truth.boxes.ndim == 3 and len(found.boxes) == len(truth.boxes)):
            raise UserError("Detections and objects need the same batch, as their first axis.")
        check_objects(truth)
        if (found.boxes[found.valid.astype(bool)] > LARGEST_FRACTION).any():
            raise UserError("These detections look like pixels. Divide them by the image's size.")
        for i, (height, width) in enumerate(np.broadcast_to(sizes, (len(truth.boxes), 2))):
            scale = np.array([width, height] * 2, float)
            real, kept = truth.valid[i].astype(bool), found.valid[i].astype(bool)
            boxes, labels, no = scale * truth.boxes[i, real], truth.labels[i, real], ~real[real]
            name, pixels = str(len(self._examples)), np.empty(0)  # scoring reads no image
            self._examples.append(Example(name, pixels, height, width, boxes, labels, no, no))
            columns = scale * found.boxes[i, kept], found.labels[i, kept], found.scores[i, kept]
            self._predictions.append(Prediction(*columns, self._classes))

    def scores(self, *, coco: bool = True) -> Scores:
        """Returns the scores of all the images that were added."""
        return score(self._examples, self._classes, self._predictions, coco=coco)
