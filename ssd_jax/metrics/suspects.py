"""Finds likely errors in the ground truth, where a mostly correct detector disagrees with it."""

import enum
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ssd_jax.metrics.thresholds import tally
from ssd_jax.metrics.voc import FITS, Judged, Outcome, Ranking, overlaps

LEAST_STRENGTH = 0.5
_BORROWED = 4  # a class's precision is smoothed with this many detections at the overall precision


class Fault(enum.StrEnum):
    """The kind of error that the ground truth may have."""

    DOUBLE = "labelled twice"
    UNLABELLED = "not labelled"
    CLASS = "another class"


class Suspect(NamedTuple):
    """One likely error in the ground truth. Objects and detections are row numbers in its image."""

    strength: float  # up to 1; it orders the suspects, and is no probability
    fault: Fault
    image: Judged
    objects: tuple[int, ...]  # empty if not annotated; of a double, the weaker one comes first
    detection: int | None = None  # none for a double

    @property
    def box(self) -> np.ndarray:
        """Returns the suspect object's box, or the detection's if the object is not annotated."""
        example, found, _ = self.image
        return example.boxes[self.objects[0]] if self.objects else found.boxes[self.detection]

    def to_json(self) -> dict[str, Any]:
        """Returns an entry of `suspects` in `ssd-jax evaluate --json`."""
        example, found, _ = self.image

        def entry(label: int, box: np.ndarray) -> dict[str, Any]:
            return {"class": found.classes[label - 1], "box": box.round(2).tolist()}

        detection, row = None, self.detection
        if row is not None:
            detection = entry(found.labels[row], found.boxes[row])
            detection["score"] = round(float(found.scores[row]), 4)
        return {
            "image": example.name,
            "fault": self.fault,
            "strength": round(self.strength, 3),
            "labels": [entry(example.labels[i], example.boxes[i]) for i in self.objects],
            "detection": detection,
        }


def find_suspects(images: Sequence[Judged], ranking: Ranking) -> list[Suspect]:
    """Returns the likely errors in the ground truth, strongest first, using no score threshold."""
    trust, suspects = _Trust(ranking), []
    for image in images:
        kept: list[Suspect] = []
        for suspect in _strongest_first([*_doubles(image), *_contradictions(image, trust)]):
            others = np.reshape([other.box for other in kept], (-1, 4))
            if not (overlaps(suspect.box[None], others) >= FITS).any():  # one for each place
                kept.append(suspect)
        suspects += kept
    return _strongest_first(suspects)


def _strongest_first(suspects: Sequence[Suspect]) -> list[Suspect]:
    strong = (suspect for suspect in suspects if suspect.strength >= LEAST_STRENGTH)
    return sorted(strong, key=lambda suspect: -suspect.strength)


class _Trust:
    """Says how far to believe a detection over the ground truth, from 0 to 1.

    The trust is high if the detection outscores many true positives, and its class is precise at
    such scores. It depends on ranks alone, so it works for any detector's scale of scores.
    """

    def __init__(self, ranking: Ranking) -> None:
        pooled, right = ranking.curve(), ranking.scores[ranking.right][::-1]
        overall = tally(pooled, pooled.scores).precision
        standing = np.searchsorted(right, pooled.scores, side="right") / max(len(right), 1)
        self._by_label = {}
        for label in np.unique(ranking.labels).tolist():
            rows, curve = ranking.labels == label, ranking.curve(label)
            found, wrong, _ = tally(curve, curve.scores)
            precision = (found + _BORROWED * overall[rows]) / (found + wrong + _BORROWED)
            trust = precision**2 * np.sqrt(standing[rows])
            self._by_label[label] = np.array([curve.scores[::-1], trust[::-1]])
        # A detection that scores lower than this cannot reach `LEAST_STRENGTH`.
        self.lowest = pooled.scores[standing >= LEAST_STRENGTH**2].min(initial=np.inf)

    def __call__(self, label: int, score: float) -> float:
        return float(np.interp(score, *self._by_label[label]))


def _doubles(image: Judged) -> Iterator[Suspect]:
    """Yields the pairs of overlapping ground-truth boxes that may be one object annotated twice.

    A pair's strength is low if the detector finds an object for each box.
    """
    example, found, verdicts = image
    right, scores = verdicts.outcomes == Outcome.RIGHT, np.zeros(len(example.labels))
    scores[verdicts.objects[right]] = found.scores[right]
    ious = np.triu(overlaps(example.boxes, example.boxes), 1)
    ious *= example.counted & example.counted[:, None]
    for pair in np.argwhere(ious > FITS).tolist():
        weaker, stronger = sorted(pair, key=lambda row: scores[row])
        closeness = float(np.interp(ious[*pair], (FITS, 0.75, 1), (0, 0.9, 1)))
        lead = _lead(scores[stronger], scores[weaker])
        if example.labels[weaker] == example.labels[stronger]:
            lead **= 0.5  # a weak second detection of one class says little
        yield Suspect(closeness * lead, Fault.DOUBLE, image, (weaker, stronger))


def _contradictions(image: Judged, trust: _Trust) -> Iterator[Suspect]:
    """Yields the confident detections that lie on no object, or on one of another class."""
    example, found, verdicts = image
    confident = (verdicts.outcomes == Outcome.WRONG) & (found.scores >= trust.lowest)
    for row in np.flatnonzero(confident).tolist():
        ious = overlaps(found.boxes[[row]], example.boxes)[0] * ~example.crowd
        belief, nearest = trust(found.labels[row], found.scores[row]), float(ious.max(initial=0))
        if nearest < FITS:  # the more it overlaps an object, the likelier it is a loose box
            yield Suspect(belief * (1 - (nearest / FITS) ** 2), Fault.UNLABELLED, image, (), row)
        else:
            index = int(ious.argmax())
            agreeing = (verdicts.objects == index) & (verdicts.overlaps >= FITS)
            lead = _lead(found.scores[row], found.scores[agreeing].max(initial=0))
            yield Suspect(belief * lead, Fault.CLASS, image, (index,), row)


def _lead(score: float, other: float) -> float:
    """Returns how far a score exceeds another: 1 if the other is 0, and 0 if it is as high."""
    return 1.0 if other <= 0 else float(1 - other / max(score, other))
