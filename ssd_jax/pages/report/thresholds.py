"""Precision, recall and F1 by the lowest score that is kept, over all classes together."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ssd_jax.core.structs import Prediction
from ssd_jax.data import Example
from ssd_jax.metrics import Curve, Outcome, Verdicts


class Judged(NamedTuple):
    """One image with its detections, in the data's class numbering, and their fate."""

    example: Example
    prediction: Prediction
    verdicts: Verdicts


class Tally(NamedTuple):
    """What keeping the scores of `threshold` or more comes to."""

    threshold: float
    right: int
    wrong: int
    missed: int

    @property
    def precision(self) -> float | None:
        return self.right / (self.right + self.wrong) if self.right + self.wrong else None

    @property
    def recall(self) -> float | None:
        return self.right / (self.right + self.missed) if self.right + self.missed else None

    @property
    def f1(self) -> float:
        return 2 * self.right / max(2 * self.right + self.wrong + self.missed, 1)


def pool(images: Sequence[Judged]) -> Curve:
    """One curve for all classes. Unlike the mean AP, it counts false alarms of absent classes."""
    scores = np.concatenate([image.prediction.scores for image in images])
    outcomes = np.concatenate([image.verdicts.outcomes for image in images])
    order = np.argsort(-scores, kind="stable")
    order = order[outcomes[order] != Outcome.IGNORED]
    objects = sum(int(image.example.counted.sum()) for image in images)
    return Curve(scores[order], outcomes[order] == Outcome.RIGHT, objects)


def tally(curve: Curve, threshold: float) -> Tally:
    kept = curve.scores >= threshold
    right = int(curve.right[kept].sum())
    return Tally(threshold, right, int(kept.sum()) - right, curve.objects - right)


def best_threshold(curve: Curve) -> float | None:
    """The threshold with the best F1, in the fewest digits that keep the same detections.

    None if no detection is right.

    >>> best_threshold(Curve(np.array([0.9, 0.6789, 0.62]), np.array([True, True, False]), 2))
    0.67
    """
    if not curve.right.any():
        return None
    f1 = 2 * np.cumsum(curve.right) / (np.arange(1, len(curve.right) + 1) + curve.objects)
    following = np.append(curve.scores[1:], -np.inf)
    last = np.where(curve.scores > following, f1, -1).argmax()  # no threshold parts equal scores
    lowest = float(curve.scores[last])
    shortened = (math.floor(lowest * 10**digits) / 10**digits for digits in range(2, 10))
    return next((short for short in shortened if following[last] < short <= lowest), lowest)
