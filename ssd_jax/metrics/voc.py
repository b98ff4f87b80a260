"""Average precision as the PASCAL VOC devkit defines it (Everingham et al., IJCV 2010)."""

import dataclasses
import enum
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ssd_jax.core.structs import Prediction
from ssd_jax.data.example import Example
from ssd_jax.data.sizes import area, intersection, iou

FITS = 0.5  # the IoU from which two boxes are of one object
_INCLUSIVE = np.array([0, 0, 1, 1])  # in the devkit, a side is max - min + 1


class Outcome(enum.IntEnum):
    """Whether a detection is a true positive, a false positive or neither."""

    RIGHT = 0  # a true positive
    WRONG = 1  # a false positive that overlaps no object of its class enough
    DUPLICATE = 2  # a false positive whose object a better detection took
    IGNORED = 3  # on a difficult object, in a crowd, or hidden


class Verdicts(NamedTuple):
    """The result of matching one image's k detections with its n ground-truth objects."""

    outcomes: np.ndarray  # [k] Outcome
    objects: np.ndarray  # [k], the best-overlapping object of the same class, or -1
    overlaps: np.ndarray  # [k], the IoU with that object
    missed: np.ndarray  # [n] bool: objects that count, and that no detection took


class Judged(NamedTuple):
    """One image with its detections, in the data's class numbering, and their verdicts."""

    example: Example
    prediction: Prediction
    verdicts: Verdicts


@dataclasses.dataclass(frozen=True)
class Curve:
    """One class's precision and recall after each detection that counts, best first.

    >>> curve = Curve(np.array([0.9, 0.8, 0.7]), right=np.array([True, False, True]), objects=2)
    >>> curve.recall.tolist(), round(curve.ap_area, 4), round(curve.ap_11_point, 4)
    ([0.5, 0.5, 1.0], 0.8333, 0.8485)
    """

    scores: np.ndarray  # [k], falling
    right: np.ndarray  # [k] bool: which are true positives
    objects: int  # neither difficult nor crowd

    @property
    def precision(self) -> np.ndarray:
        """Returns the precision after each detection."""
        return np.cumsum(self.right) / np.arange(1, len(self.right) + 1)

    @property
    def recall(self) -> np.ndarray:
        """Returns the recall after each detection."""
        return np.cumsum(self.right) / self.objects

    @property
    def envelope(self) -> np.ndarray:
        """Returns the best precision at each detection's recall or any higher one."""
        return np.maximum.accumulate(self.precision[::-1])[::-1]

    @property
    def ap_area(self) -> float:
        """Returns the area under the envelope, which is the AP of VOC 2010 and later."""
        return float(self.envelope[self.right].sum() / self.objects)

    @property
    def ap_11_point(self) -> float:
        """Returns the mean of the envelope at recalls 0, 0.1, ... 1: the AP of VOC 2007."""
        # Whole numbers, because 3 * 0.1 exceeds a recall of exactly 0.3.
        reached = np.searchsorted(10 * np.cumsum(self.right), np.arange(11) * self.objects)
        return float(np.append(self.envelope, 0)[reached].mean())


class Ranking(NamedTuple):
    """The k counted detections of all images, best first, and their n counted objects."""

    scores: np.ndarray  # [k]
    right: np.ndarray  # [k] bool: which are true positives
    labels: np.ndarray  # [k]
    images: np.ndarray  # [k], the index of each one's image
    object_labels: np.ndarray  # [n]
    object_images: np.ndarray  # [n]

    def curve(self, label: int | None = None) -> Curve:
        """Returns one label's curve, or without a label the curve of all classes pooled.

        The pooled curve also counts the false positives of classes that have no objects.
        """
        if label is None:
            return Curve(self.scores, self.right, len(self.object_labels))
        rows = self.labels == label
        return Curve(self.scores[rows], self.right[rows], int((self.object_labels == label).sum()))

    def curves(self) -> dict[int, Curve]:
        """Returns the curve of each label that has an object to find."""
        return {label: self.curve(label) for label in np.unique(self.object_labels).tolist()}


def judge(
    example: Example,
    prediction: Prediction,
    threshold: float = FITS,
    hidden: np.ndarray | None = None,
) -> Verdicts:
    """Matches one image's detections with its ground truth by VOC's rule, and returns the verdicts.

    The detections must be best first and labelled as the example is, as `pair_classes` returns
    them. Those that `hidden` marks are ignored.
    """
    same_class = prediction.labels[:, None] == example.labels
    ious = overlaps(prediction.boxes, example.boxes) * (same_class & ~example.crowd)
    # A first column of zeros stands for no object, and wins where nothing overlaps.
    ious = np.concatenate([np.zeros((len(ious), 1)), ious], axis=1)
    objects, best = ious.argmax(axis=1) - 1, ious.max(axis=1)

    hidden = np.zeros(len(objects), bool) if hidden is None else hidden
    hits = np.flatnonzero((best >= threshold) & (objects >= 0) & ~hidden)
    taken, first = np.unique(objects[hits], return_index=True)
    outcomes = np.full(len(objects), Outcome.WRONG, np.int8)
    outcomes[hits] = Outcome.DUPLICATE
    # A crowd's box holds many objects, so what counts is the share of the detection inside it.
    boxes, crowds = prediction.boxes + _INCLUSIVE, example.boxes[example.crowd] + _INCLUSIVE
    inside = intersection(boxes, crowds) > threshold * area(boxes)[:, None]
    in_crowd = same_class[:, example.crowd] & inside
    outcomes[in_crowd.any(axis=1)] = Outcome.IGNORED
    outcomes[hits[first]] = Outcome.RIGHT
    outcomes[hits[example.difficult[objects[hits]]]] = Outcome.IGNORED
    outcomes[hidden] = Outcome.IGNORED

    missed = example.counted
    missed[taken] = False
    return Verdicts(outcomes, objects, best, missed)


def judge_all(
    examples: Sequence[Example], predictions: Sequence[Prediction], threshold: float = FITS
) -> list[Judged]:
    """Returns each image with the verdicts of `judge`."""
    return [Judged(*two, judge(*two, threshold)) for two in zip(examples, predictions, strict=True)]


def rank(images: Sequence[Judged]) -> Ranking:
    """Returns the detections of all images by falling score. Equal scores keep their order."""
    examples, found, verdicts = zip(*images, strict=True)
    outcomes = np.concatenate([each.outcomes for each in verdicts])
    scores = np.concatenate([each.scores for each in found])
    rows = np.argsort(-scores, kind="stable")
    rows = rows[outcomes[rows] != Outcome.IGNORED]
    labels, truths = [each.labels for each in found], [e.labels[e.counted] for e in examples]
    return Ranking(
        scores=scores[rows],
        right=outcomes[rows] == Outcome.RIGHT,
        labels=np.concatenate(labels)[rows],
        images=owners(labels)[rows],
        object_labels=np.concatenate(truths),
        object_images=owners(truths),
    )


def precision_recall(
    examples: Sequence[Example], predictions: Sequence[Prediction], threshold: float = FITS
) -> dict[int, Curve]:
    """Returns the curve of each label that has an object. Predictions are as `judge` takes them."""
    return rank(judge_all(examples, predictions, threshold)).curves()


def overlaps(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Returns the `[len(a), len(b)]` IoUs of boxes in pixels, with the devkit's inclusive sides."""
    return iou(a + _INCLUSIVE, b + _INCLUSIVE)


def owners(images: Sequence[np.ndarray]) -> np.ndarray:
    """Returns the index of each row's image, once the images' rows are concatenated."""
    return np.repeat(np.arange(len(images)), [len(rows) for rows in images])
