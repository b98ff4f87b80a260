"""What kind of mistake each false alarm and each miss is, at one score threshold."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ssd_jax.core.structs import BACKGROUND, Prediction
from ssd_jax.metrics import Outcome, judge
from ssd_jax.pages.report.thresholds import Judged

LOOSE = 0.1  # below this IoU, a box is not an attempt at the object


class Pair(NamedTuple):
    """An object with the detection that answers for it. Either may be missing."""

    image: Judged
    object: int | None
    detection: int | None

    @property
    def labels(self) -> tuple[int, int]:
        """The true label and the detected one."""
        truth, found = self.image.example.labels, self.image.prediction.labels
        return (
            BACKGROUND if self.object is None else int(truth[self.object]),
            BACKGROUND if self.detection is None else int(found[self.detection]),
        )


def pairs(image: Judged, threshold: float) -> Iterator[Pair]:
    """Each object that counts and each kept detection that counts, exactly once.

    Right detections are VOC's. A wrong one pairs with an object of another class if it would have
    been right but for its label, and no other detection has that object.
    """
    outcomes, kept = image.verdicts.outcomes, image.prediction.scores >= threshold
    missed = image.example.counted
    for row in np.flatnonzero(kept & (outcomes == Outcome.RIGHT)).tolist():
        missed[image.verdicts.objects[row]] = False
        yield Pair(image, int(image.verdicts.objects[row]), row)
    for row in np.flatnonzero(kept & (outcomes == Outcome.DUPLICATE)).tolist():
        yield Pair(image, None, row)
    wrong = np.flatnonzero(kept & (outcomes == Outcome.WRONG))
    for row, index in zip(wrong.tolist(), _but_for_label(image, wrong, missed), strict=True):
        if index is not None:
            missed[index] = False
        yield Pair(image, index, row)
    for index in np.flatnonzero(missed).tolist():
        yield Pair(image, index, None)


def _but_for_label(image: Judged, rows: np.ndarray, free: np.ndarray) -> list[int | None]:
    """The `free` object that each of these detections takes when all labels are the same."""
    example, found = image.example, image.prediction
    blind = judge(
        dataclasses.replace(example, labels=free.astype(int)),
        Prediction(found.boxes[rows], np.ones(len(rows), int), found.scores[rows], found.classes),
    )
    return [
        int(index) if outcome == Outcome.RIGHT and example.labels[index] != label else None
        for index, outcome, label in zip(
            blind.objects, blind.outcomes, found.labels[rows], strict=True
        )
    ]


def confusion(paired: Sequence[Pair]) -> collections.Counter[tuple[int, int]]:
    """Counts by (true label, detected label), with background for a miss or a false alarm."""
    return collections.Counter(pair.labels for pair in paired)


def false_alarms(paired: Sequence[Pair]) -> list[Pair]:
    """The wrong detections, the most confident first."""
    wrong = [p for p in paired if p.detection is not None and p.labels[0] != p.labels[1]]
    return sorted(wrong, key=lambda pair: -pair.image.prediction.scores[pair.detection])


def misses(paired: Sequence[Pair]) -> list[Pair]:
    """The objects not found: the lowest score first and, of those never found, the largest."""

    def rank(pair: Pair) -> tuple[float, float]:
        example = pair.image.example
        x0, y0, x1, y1 = example.boxes[pair.object]
        score = found_at(pair)
        share = (x1 - x0) * (y1 - y0) / (example.width * example.height)
        return -np.inf if score is None else score, -share

    return sorted(
        (p for p in paired if p.object is not None and p.labels[0] != p.labels[1]), key=rank
    )


def found_at(pair: Pair) -> float | None:
    """The score of the right detection of the pair's object, if there is one at any threshold."""
    verdicts = pair.image.verdicts
    rows = np.flatnonzero((verdicts.outcomes == Outcome.RIGHT) & (verdicts.objects == pair.object))
    return float(pair.image.prediction.scores[rows[0]]) if len(rows) else None


def cause(pair: Pair) -> tuple[str, int]:
    """Why a false alarm is one and, for a wrong class, the true label."""
    example, verdicts, row = pair.image.example, pair.image.verdicts, pair.detection
    if pair.object is not None:
        return "wrong class", pair.labels[0]
    if verdicts.outcomes[row] == Outcome.DUPLICATE:
        return "duplicate", BACKGROUND
    if verdicts.overlaps[row] >= LOOSE:
        return "loose box", BACKGROUND
    (index,) = _but_for_label(pair.image, np.array([row]), pair.image.example.counted)
    if index is not None:  # another detection has this object
        return "wrong class", int(example.labels[index])
    return "background", BACKGROUND
