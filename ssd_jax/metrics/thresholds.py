"""Counts, precision, recall and F1 as functions of the score threshold."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ssd_jax.metrics.voc import Curve


class Tally(NamedTuple):
    """The numbers of true positives, false positives and false negatives at a threshold.

    Each is a number, or an array with one for each of several thresholds. Precision and recall are
    NaN where they would be 0 / 0.
    """

    found: Any
    false_alarms: Any
    missed: Any

    @property
    def precision(self) -> Any:
        return _share(self.found, self.false_alarms)

    @property
    def recall(self) -> Any:
        return _share(self.found, self.missed)

    @property
    def f1(self) -> Any:
        return np.nan_to_num(_share(2 * self.found, self.false_alarms + self.missed))


def tally(curve: Curve, thresholds: ArrayLike) -> Tally:
    """Returns the counts at each threshold, keeping the detections that score that much or more.

    >>> curve = Curve(np.array([0.9, 0.8, 0.7]), right=np.array([True, False, True]), objects=2)
    >>> tally(curve, [0.7, 0.8, 1]).f1.tolist()
    [0.8, 0.5, 0.0]
    """
    kept = np.searchsorted(-curve.scores, np.negative(thresholds), side="right")
    found = np.append(0, np.cumsum(curve.right))[kept]
    return Tally(found, kept - found, curve.objects - found)


def best_threshold(curve: Curve) -> float | None:
    """Returns the threshold with the best F1, or None if there is no true positive.

    It is shortened to the fewest digits that keep the same detections.

    >>> best_threshold(Curve(np.array([0.9, 0.6789, 0.62]), np.array([True, True, False]), 2))
    0.67
    """
    if not curve.right.any():
        return None
    lowest = float(curve.scores[tally(curve, curve.scores).f1.argmax()])
    following = curve.scores[curve.scores < lowest].max(initial=-np.inf)
    shortened = (math.floor(lowest * 10**digits) / 10**digits for digits in range(2, 10))
    return next((short for short in shortened if following < short <= lowest), lowest)


def _share(part: Any, rest: Any) -> Any:
    with np.errstate(invalid="ignore"):
        return np.divide(part, part + rest)
