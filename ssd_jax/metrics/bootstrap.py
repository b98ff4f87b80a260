"""Confidence intervals for AP, by a bootstrap over the images.

A resample gives each image an integer weight, so no detection is matched or sorted again.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy  # whose slow subpackages load only when they are used

from ssd_jax.metrics.voc import Ranking

RESAMPLES = 1000
FEWEST_IMAGES = 10  # with five images, a quarter of the intervals missed the true value
_AT_ONCE = 50  # resamples that are computed together, which bounds the memory


class Interval(NamedTuple):
    """A 95% confidence interval."""

    low: float
    high: float


def resampled_aps(ranking: Ranking, images: int) -> np.ndarray:
    """Returns the area AP of each class that has objects, on each resample of the images.

    The shape is `[RESAMPLES, classes]`, with NaN where a resample has no object of the class. The
    same number of images gives the same resamples, so two detectors can be compared row by row.
    """
    labels = np.unique(ranking.object_labels)
    measures = [weighted_ap(ranking, label, images) for label in labels]
    aps, rng = np.empty((RESAMPLES, len(labels))), np.random.default_rng(0)
    for rows in np.split(aps, RESAMPLES // _AT_ONCE):
        draws = rng.integers(images, size=(_AT_ONCE, images))
        weights = np.stack([np.bincount(draw, minlength=images) for draw in draws], 1, dtype="f4")
        for column, measure in enumerate(measures):
            rows[:, column] = measure(weights)
    return aps


def weighted_ap(ranking: Ranking, label: int, images: int) -> Callable[[np.ndarray], np.ndarray]:
    """Returns a function from `[images, r]` weights to a class's area AP on each of r resamples.

    A weight is the number of times that an image occurs in a resample.
    """
    rows = ranking.labels == label
    right, owners = ranking.right[rows], ranking.images[rows]
    hits = owners[right]
    # AP needs the precision only at true positives, so the detections between two are summed.
    stretches = np.cumsum(right) - right
    ones, shape = np.ones(len(owners), "f4"), (len(hits) + 1, images)
    members = scipy.sparse.csr_array((ones, (stretches, owners)), shape)[:-1]
    object_images = ranking.object_images[ranking.object_labels == label]

    def measure(weights: np.ndarray) -> np.ndarray:
        found, kept = weights[hits], (members @ weights).cumsum(axis=0)
        precision = found.cumsum(axis=0) / np.maximum(kept, 1)
        envelope = np.maximum.accumulate(precision[::-1])[::-1]
        with np.errstate(invalid="ignore"):
            return (found * envelope).sum(axis=0, dtype=float) / weights[object_images].sum(axis=0)

    return measure


def mean_over_classes(aps: np.ndarray) -> np.ndarray:
    """Returns each resample's mAP, over the classes that have objects in it."""
    with np.errstate(invalid="ignore"):
        return np.nansum(aps, axis=1) / np.isfinite(aps).sum(axis=1)


def interval(resampled: np.ndarray, images: int) -> Interval | None:
    """Returns the 95% interval of a figure from its value on each resample.

    It is None if there are too few images. Plain percentiles give too narrow an interval for few
    images, so they are widened to match Student's t.
    """
    values = resampled[np.isfinite(resampled)]
    if images < FEWEST_IMAGES or not len(values):
        return None
    quantile = scipy.special.stdtrit(images - 1, 0.025)
    tail = scipy.special.ndtr(math.sqrt(images / (images - 1)) * quantile)
    return Interval(*np.quantile(values, [tail, 1 - tail]).tolist())
