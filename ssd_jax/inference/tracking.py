"""Follows objects from frame to frame, so that each is numbered and counted once.

The method is ByteTrack's (Zhang et al., 2022): tracks are matched by IoU to the confident
detections first, and then to the weak ones, which keep a track alive but never start one. The
noise of its Kalman filter suits one frame rate, so a filter that needs no unit of time is used
instead. A last round with enlarged boxes catches objects that are fast or have changed course.
"""

import collections
import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ssd_jax.core.checks import check_fraction
from ssd_jax.core.errors import UserError
from ssd_jax.data.sizes import iou
from ssd_jax.inference.detector import Detector
from ssd_jax.inference.frames import USUAL_RATE
from ssd_jax.inference.prediction import Prediction

_WEAK_SCORE = 0.1  # the lowest score that keeps a track alive
# A track is an object after this many confident detections. It needs more if it begins on another
# object, since a detector may see a third object for a moment where two cross.
_SIGHTINGS, _SIGHTINGS_ON_OBJECT = 3, 8
_LAPSES = 2  # the frames without a confident detection that it may have until then
_LOST_SECONDS, _LOST_FRAMES = 1.0, 5  # an object has gone once it is missed for longer than both
_OTHER_CLASS = 0.3  # the further IoU that a detection needs to join a track of another class
_LEAST_GAIN = 0.15  # the share of the way by which a resting track moves to its new detection
_MEMORY = 0.9  # the weight of each step in the velocity, relative to the step after it


@dataclasses.dataclass(eq=False)
class _Track:
    """The detections so far of what may be one object."""

    box: np.ndarray  # its smoothed box when it was last detected
    time: float  # and when, in seconds
    needed: int  # the confident detections that make it an object
    moved: Any = 0.0  # its centre's recent (x, y, x, y) displacement, over `elapsed` seconds
    elapsed: float = 1e-9
    votes: dict[int, float] = dataclasses.field(default_factory=dict)  # summed scores, by label
    sightings: int = 0  # confident detections
    age: int = 0  # frames since the first detection, of those that were searched
    missed: int = 0  # and since the last
    surprises: int = 0  # detections in a row that were far from the expected box
    number: int = 0  # from 1, once it is known to be an object

    @property
    def label(self) -> int:
        """Returns the label whose detections have the highest total score."""
        return max(self.votes, key=self.votes.__getitem__)

    def box_at(self, time: float) -> np.ndarray:
        """Returns the box that is expected at `time`, if the object keeps its velocity."""
        return self.box + self.moved * (time - self.time) / self.elapsed

    def is_over(self, time: float) -> bool:
        """Returns whether the object has gone, or the track has too many lapses to become one."""
        if not self.number:
            return self.age - self.sightings > _LAPSES
        return self.missed > _LOST_FRAMES and time - self.time > _LOST_SECONDS

    def add(self, box: np.ndarray, label: int, score: float, time: float) -> None:
        """Extends the track by one detection."""
        expected, size = self.box_at(time), np.maximum(box[2:] - box[:2], 1)
        step, error = (np.max(np.abs(expected - other)[:2] / size) for other in (self.box, box))
        self.surprises = self.surprises + 1 if error > 0.5 else 0
        # The expected box counts for less in a young track, and the more box sizes it has moved.
        # One surprise may be a false positive, but two are a change of course.
        gain = 1 if self.surprises > 1 else min(max(_LEAST_GAIN + step, 2 / self.age), 1)
        shift = expected + gain * (box - expected) - self.box
        self.moved = _MEMORY * self.moved + (shift + shift[[2, 3, 0, 1]]) / 2
        self.elapsed = _MEMORY * self.elapsed + time - self.time
        self.votes[label] = self.votes.get(label, 0) + score
        self.box, self.time, self.missed = self.box + shift, time, 0


class Tracker:
    """Numbers the distinct objects that a detector finds in videos, and counts them.

    Attributes:
        threshold: The score that a confident detection reaches. By default it is the run's.
        weak_threshold: The lowest score of the detections that `follow` uses.
        names: The class of each object, by its number. It is the class with the highest total
            score over the object's frames so far, and so is final once the object has gone.
    """

    def __init__(self, detector: Detector, threshold: float | None = None) -> None:
        self.threshold = detector.blueprint.threshold if threshold is None else threshold
        check_fraction("threshold", self.threshold)
        self.weak_threshold = min(self.threshold, _WEAK_SCORE)
        self.names: dict[int, str] = {}
        self._detector = detector

    def counts(self) -> dict[str, int]:
        """Returns the number of distinct objects of every class so far, by name."""
        return dict.fromkeys(self._detector.classes, 0) | collections.Counter(self.names.values())

    def stream(self, sources: Any, **options: Any) -> Iterator[tuple[Any, Prediction]]:
        """Yields each frame with its objects, whose numbers are in the prediction's `tracks`.

        The sources and options are those of `Detector.stream`. Arrays in a row are one video.
        """
        results = self._detector.stream(sources, self.weak_threshold, **options)
        return ((image, objects) for image, _, objects in self.follow(results))

    def follow(
        self, results: Iterable[tuple[Any, Prediction]]
    ) -> Iterator[tuple[Any, Prediction, Prediction]]:
        """Yields each image and prediction of a detector's stream, and the objects among them.

        A frame is held back until it is known which of the tracks that begin in it are objects.
        """
        waiting: collections.deque[Any] = collections.deque()
        tracks: list[_Track] = []
        source = None
        try:
            for index, (image, found) in enumerate(results):
                is_still = found.frame is None and found.source is not None
                if is_still or found.frame == 0 or found.source != source:
                    tracks, source = [], found.source
                frame = index if found.frame is None else found.frame
                time = float(frame / USUAL_RATE) if found.time is None else found.time
                tracks = [track for track in tracks if not track.is_over(time)]
                usable = found.filter(threshold=self.weak_threshold)
                owners = self._advance(tracks, usable, time, is_still)
                waiting.append((image, found, usable, owners))
                while len(waiting) >= (1 if is_still else _SIGHTINGS_ON_OBJECT + _LAPSES):
                    yield _with_objects(*waiting.popleft())
        except UserError:  # a damaged video still gives the frames that it has
            yield from (_with_objects(*held) for held in waiting)
            raise
        yield from (_with_objects(*held) for held in waiting)

    def _advance(
        self, tracks: list[_Track], found: Prediction, time: float, is_still: bool
    ) -> dict[int, _Track]:
        """Adds a frame's detections to `tracks`, and returns the track of each confident row."""
        confident = found.scores >= self.threshold
        owners = _associate(tracks, found, confident, time)
        objects = found.boxes[[row for row, track in owners.items() if track.number]]
        overlaps = iou(found.boxes, objects) > 0.2
        for row in np.flatnonzero(confident).tolist():
            if row not in owners:
                needed = _SIGHTINGS_ON_OBJECT if overlaps[row].any() else _SIGHTINGS
                owners[row] = _Track(found.boxes[row], time, 1 if is_still else needed)
                tracks.append(owners[row])
        for track in tracks:
            track.age, track.missed = track.age + 1, track.missed + 1
        for row, track in sorted(owners.items()):
            track.add(found.boxes[row], int(found.labels[row]), float(found.scores[row]), time)
            track.sightings += int(confident[row])
            if track.sightings >= track.needed:
                track.number = track.number or len(self.names) + 1
                self.names[track.number] = found.classes[track.label - 1]
        return {row: track for row, track in sorted(owners.items()) if confident[row]}


def _associate(
    tracks: list[_Track], found: Prediction, confident: np.ndarray, time: float
) -> dict[int, _Track]:
    """Returns the track that each row of `found` continues, for the rows that continue one."""
    from scipy.optimize import linear_sum_assignment  # which is slow to import

    whole = np.reshape([track.box_at(time) for track in tracks], (-1, 4))
    expected = whole.clip(0, found.size[::-1] * 2)  # an object that has left matches nothing
    in_view = (expected == whole).all(axis=1)
    penalty = _OTHER_CLASS * np.not_equal.outer([track.label for track in tracks], found.labels)
    is_object = np.array([track.number > 0 for track in tracks], bool)
    just_seen = np.array([track.missed == 0 for track in tracks], bool)
    free_tracks, free_rows = np.ones(len(tracks), bool), np.ones(len(found), bool)
    owners = {}
    # Each round pairs some of the tracks and rows that the rounds before it have left.
    for which_tracks, which_rows, margin, least_iou in [
        (is_object, confident, 0, 0.2),
        (~is_object, confident, 0, 0.3),
        (just_seen, ~confident, 0, 0.5),
        (just_seen | in_view, confident, 1, 0.3),
    ]:
        overlap = iou(_enlarged(expected, margin), _enlarged(found.boxes, margin))
        allowed = np.outer(which_tracks & free_tracks, which_rows & free_rows)
        gain = np.maximum(overlap - penalty - least_iou, 0) * allowed
        for index, row in zip(*linear_sum_assignment(gain, maximize=True), strict=True):
            if gain[index, row] > 0:
                owners[int(row)], free_tracks[index], free_rows[row] = tracks[index], False, False
    return owners


def _enlarged(boxes: np.ndarray, margin: float) -> np.ndarray:
    """Returns the boxes with `margin` times their width and height added on every side."""
    return boxes + margin * (boxes - boxes[:, [2, 3, 0, 1]])


def _with_objects(
    image: Any, found: Prediction, usable: Prediction, owners: dict[int, _Track]
) -> tuple[Any, Prediction, Prediction]:
    """Returns an image, its prediction, and the rows of `usable` whose tracks are objects."""
    rows = [row for row, track in owners.items() if track.number]
    labels = np.array([owners[row].label for row in rows], int)
    numbers = np.array([owners[row].number for row in rows], int)
    objects = dataclasses.replace(usable[rows], labels=labels, tracks=numbers, same_object=None)
    return image, found, objects
