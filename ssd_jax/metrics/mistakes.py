"""Finds the false positives and false negatives at one score threshold, and the cause of each."""

import collections
import dataclasses
import enum
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from ssd_jax.core.structs import BACKGROUND
from ssd_jax.data.sizes import area, group_by
from ssd_jax.metrics.coco import SIZES, size_of
from ssd_jax.metrics.suspects import Suspect
from ssd_jax.metrics.thresholds import Tally
from ssd_jax.metrics.voc import FITS, Judged, Outcome, overlaps

LOOSE = 0.1  # below this IoU, a box is not an attempt at the object


class Cause(enum.StrEnum):
    """The cause of a false positive or a false negative. The first that applies is taken."""

    LABELS = "suspect label"
    DUPLICATE = "duplicate"
    CLASS = "wrong class"
    LOOSE = "loose box"
    BACKGROUND = "background"
    SHARED = "one box for two"
    LOW_SCORE = "low score"
    UNSEEN = "never found"


class Pair(NamedTuple):
    """A ground-truth object and the detection that is matched with it. Either may be missing.

    A pair with both and a cause is a detection of the wrong class, which counts as a false negative
    and as a false positive.
    """

    image: Judged
    object: int | None
    detection: int | None
    cause: Cause | None = None  # None for a true positive

    @property
    def labels(self) -> tuple[int, int]:
        """Returns the object's label and the detection's, with background for a missing one."""
        truth, found = self.image.example.labels, self.image.prediction.labels
        return (
            BACKGROUND if self.object is None else int(truth[self.object]),
            BACKGROUND if self.detection is None else int(found[self.detection]),
        )

    @property
    def share(self) -> float:
        """Returns the share of its image's area that the object's box covers."""
        example = self.image.example
        return float(area(example.boxes[self.object]) / (example.width * example.height))

    @property
    def found_at(self) -> float | None:
        """Returns the score of the object's true positive, if it has one at any threshold."""
        _, found, verdicts = self.image
        right = (verdicts.outcomes == Outcome.RIGHT) & (verdicts.objects == self.object)
        return float(found.scores[right][0]) if right.any() else None


@dataclasses.dataclass(frozen=True)
class Mistakes:
    """The outcomes at one threshold. Each counted object and kept detection is in one pair."""

    threshold: float
    classes: Sequence[str]
    pairs: Sequence[Pair]

    @property
    def total(self) -> Tally:
        """Returns the counts over all classes."""
        return _tally(self.pairs)

    def of(self, causes: Collection[Cause]) -> list[Pair]:
        """Returns the pairs that are mistakes with one of these causes."""
        return [pair for pair in self.pairs if pair.cause in causes]

    def by_cause(self) -> dict[Cause, Tally]:
        """Returns the counts for each cause."""
        return {cause: _tally(self.of([cause])) for cause in Cause}

    def by_class(self, mended: Collection[Cause] = ()) -> dict[str, Tally]:
        """Returns each class's counts, as they would be without the mistakes of `mended` causes."""
        counts = np.zeros((3, len(self.classes) + 1), int)
        found, false_alarms, missed = counts
        for pair in self.pairs:
            truth, detected = pair.labels
            if pair.cause is None or pair.cause in mended:
                found[truth] += 1
            else:
                missed[truth] += 1
                false_alarms[detected] += 1
        return dict(zip(self.classes, map(Tally._make, counts.T[1:].tolist()), strict=True))

    def by_size(self) -> dict[str, Tally]:
        """Returns the counts for each of COCO's object sizes, which leave out false positives."""
        objects = (pair for pair in self.pairs if pair.object is not None)
        sized = group_by(objects, lambda pair: size_of(pair.image.example, cast(int, pair.object)))
        return {size: _tally(sized.get(size, []))._replace(false_alarms=0) for size in SIZES}

    def confusion(self) -> collections.Counter[tuple[int, int]]:
        """Returns the counts by (true label, detected label), with background for a missing one."""
        return collections.Counter(pair.labels for pair in self.pairs)

    def mean_f1(self, mended: Collection[Cause] = ()) -> float:
        """Returns the mean F1 of the classes that have objects. `mended` is as in `by_class`."""
        present = [each.f1 for each in self.by_class(mended).values() if each.found + each.missed]
        return float(np.mean(present)) if present else 0.0

    def to_json(self) -> dict[str, Any]:
        """Returns the `counts` entry of `ssd-jax evaluate --json`."""

        def table(rows: dict[Any, Tally], *columns: str) -> dict[str, dict[str, int]]:
            return {
                key: {name: getattr(row, name) for name in columns} for key, row in rows.items()
            }

        return {
            "threshold": self.threshold,
            **self.total._asdict(),
            "classes": table(self.by_class(), *Tally._fields),
            "causes": table(self.by_cause(), "false_alarms", "missed"),
            "sizes": table(self.by_size(), "found", "missed"),
        }


def find_mistakes(
    images: Sequence[Judged], threshold: float, suspects: Iterable[Suspect] = ()
) -> Mistakes:
    """Returns the outcome of every object, and of every detection from `threshold` up.

    True positives follow VOC's rule. A mistake that involves one of the `suspects` is attributed to
    the annotations.
    """
    doubted = group_by(suspects, lambda suspect: id(suspect.image.prediction))
    pairs = []
    for image in images:
        own = doubted.get(id(image.prediction), [])
        objects = {row for suspect in own for row in suspect.objects[:1]}
        detections = {suspect.detection for suspect in own} - {None}
        for pair in _pairs(image, threshold):
            excused = pair.cause and (pair.object in objects or pair.detection in detections)
            pairs.append(pair._replace(cause=Cause.LABELS) if excused else pair)
    return Mistakes(threshold, images[0].prediction.classes, pairs)


def _pairs(image: Judged, threshold: float) -> Iterator[Pair]:
    """Yields the pairs of one image: first those with a detection, then the missed objects."""
    example, found, verdicts = image
    kept = int((found.scores >= threshold).sum())  # detections are sorted by score
    outcomes, objects = verdicts.outcomes[:kept], verdicts.objects[:kept]
    ious = overlaps(found.boxes[:kept], example.boxes) * example.counted
    own_class = found.labels[:kept, None] == example.labels
    right, missed, loosely = outcomes == Outcome.RIGHT, example.counted, set()
    missed[objects[right]] = False
    for row, (outcome, index) in enumerate(zip(outcomes.tolist(), objects.tolist(), strict=True)):
        if outcome == Outcome.RIGHT:
            yield Pair(image, index, row)
        elif outcome == Outcome.DUPLICATE:
            yield Pair(image, None, row, Cause.DUPLICATE)
        elif outcome == Outcome.WRONG:
            others = np.where(own_class[row], 0, ious[row])
            if (others[missed] >= FITS).any():
                missed[taken := int((others * missed).argmax())] = False
                yield Pair(image, taken, row, Cause.CLASS)
            elif (others >= FITS).any():  # another detection has that object
                yield Pair(image, None, row, Cause.CLASS)
            elif verdicts.overlaps[row] >= LOOSE:
                loosely.add(index)
                yield Pair(image, None, row, Cause.LOOSE)
            else:
                yield Pair(image, None, row, Cause.BACKGROUND)
    shared = ((ious >= FITS) & own_class)[right].any(axis=0)
    for index in np.flatnonzero(missed).tolist():
        cause = Cause.UNSEEN if verdicts.missed[index] else Cause.LOW_SCORE
        cause = Cause.LOOSE if index in loosely else Cause.SHARED if shared[index] else cause
        yield Pair(image, index, None, cause)


def _tally(pairs: Sequence[Pair]) -> Tally:
    wrong = [pair for pair in pairs if pair.cause]
    return Tally(
        found=len(pairs) - len(wrong),
        false_alarms=sum(pair.detection is not None for pair in wrong),
        missed=sum(pair.object is not None for pair in wrong),
    )
