"""Average precision as the PASCAL VOC devkit defines it (Everingham et al., IJCV 2010)."""

import dataclasses
import enum
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ssd_jax.core.structs import Prediction
from ssd_jax.data.example import Example


class Outcome(enum.IntEnum):
    """What became of one detection."""

    RIGHT = 0
    WRONG = 1  # overlaps no object of its class enough
    DUPLICATE = 2  # wrong too: a better detection took its object
    IGNORED = 3  # on a difficult object or in a crowd


class Verdicts(NamedTuple):
    """The fate of one image's k detections and n objects."""

    outcomes: np.ndarray  # [k] Outcome
    objects: np.ndarray  # [k], the best-overlapping object of the same class, or -1
    overlaps: np.ndarray  # [k], the IoU with that object
    missed: np.ndarray  # [n] bool: objects that count, and that no detection took


@dataclasses.dataclass(frozen=True)
class Curve:
    """One class's precision and recall after each detection that counts, best first.

    >>> curve = Curve(np.array([0.9, 0.8, 0.7]), right=np.array([True, False, True]), objects=2)
    >>> curve.recall.tolist(), round(curve.ap_area, 4), round(curve.ap_11_point, 4)
    ([0.5, 0.5, 1.0], 0.8333, 0.8485)
    """

    scores: np.ndarray  # [k], falling
    right: np.ndarray  # [k] bool
    objects: int  # at least 1; neither difficult nor crowd

    @property
    def precision(self) -> np.ndarray:
        return np.cumsum(self.right) / np.arange(1, len(self.right) + 1)

    @property
    def recall(self) -> np.ndarray:
        return np.cumsum(self.right) / self.objects

    @property
    def envelope(self) -> np.ndarray:
        """The best precision at each recall or a higher one."""
        return np.maximum.accumulate(self.precision[::-1])[::-1]

    @property
    def ap_area(self) -> float:
        """The area under the envelope: the measure of VOC 2010 and later."""
        return float(self.envelope[self.right].sum() / self.objects)

    @property
    def ap_11_point(self) -> float:
        """The mean of the envelope at recalls 0, 0.1, ... 1: the measure of VOC 2007."""
        # Whole numbers, because 3 * 0.1 exceeds a recall of exactly 0.3.
        reached = np.searchsorted(10 * np.cumsum(self.right), np.arange(11) * self.objects)
        return float(np.append(self.envelope, 0)[reached].mean())


def judge(example: Example, prediction: Prediction, threshold: float = 0.5) -> Verdicts:
    """Judges one image's detections, which are best first and labelled as the example is.

    `pair_classes` gives predictions in that form.
    """
    shared = _intersections(prediction.boxes, example.boxes)
    shared *= prediction.labels[:, None] == example.labels
    areas = _areas(prediction.boxes)[:, None]
    ious = shared / np.maximum(areas + _areas(example.boxes) - shared, 1e-12) * ~example.crowd
    # A first column of zeros stands for no object, and wins where nothing overlaps.
    ious = np.concatenate([np.zeros((len(ious), 1)), ious], axis=1)
    objects, overlaps = ious.argmax(axis=1) - 1, ious.max(axis=1)

    hits = np.flatnonzero((overlaps >= threshold) & (objects >= 0))
    taken, first = np.unique(objects[hits], return_index=True)
    outcomes = np.full(len(objects), Outcome.WRONG, np.int8)
    outcomes[hits] = Outcome.DUPLICATE
    # A crowd's box holds many objects, so what counts is the share of the detection inside it.
    outcomes[(shared[:, example.crowd] > threshold * areas).any(axis=1)] = Outcome.IGNORED
    outcomes[hits[first]] = Outcome.RIGHT
    outcomes[hits[example.difficult[objects[hits]]]] = Outcome.IGNORED

    missed = example.counted
    missed[taken] = False
    return Verdicts(outcomes, objects, overlaps, missed)


def precision_recall(
    examples: Sequence[Example], predictions: Sequence[Prediction], threshold: float = 0.5
) -> dict[int, Curve]:
    """The curve of each label that has an object to find. Predictions are as `judge` takes them."""
    pairs = zip(examples, predictions, strict=True)
    outcomes = np.concatenate([judge(*pair, threshold).outcomes for pair in pairs])
    labels = np.concatenate([prediction.labels for prediction in predictions])
    scores = np.concatenate([prediction.scores for prediction in predictions])
    truths = np.concatenate([example.labels[example.counted] for example in examples])
    curves = {}
    for label, count in zip(*np.unique(truths, return_counts=True), strict=True):
        rows = np.flatnonzero((labels == label) & (outcomes != Outcome.IGNORED))
        rows = rows[np.argsort(-scores[rows], kind="stable")]
        curves[int(label)] = Curve(scores[rows], outcomes[rows] == Outcome.RIGHT, int(count))
    return curves


def _areas(boxes: np.ndarray) -> np.ndarray:
    """VOC's pixels are inclusive, so a side is max - min + 1."""
    sides = np.maximum(boxes[..., 2:] - boxes[..., :2] + 1, 0)
    return sides[..., 0] * sides[..., 1]


def _intersections(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    low, high = np.maximum(a[:, None, :2], b[:, :2]), np.minimum(a[:, None, 2:], b[:, 2:])
    return _areas(np.concatenate([low, high], axis=-1))
