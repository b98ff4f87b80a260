"""`Prediction`: what a detector found in one image, and where that image came from."""

import dataclasses
import io
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from ssd_jax.core import structs
from ssd_jax.core.checks import check_fraction
from ssd_jax.core.errors import UserError
from ssd_jax.core.priors import Size
from ssd_jax.data import Tones, printable
from ssd_jax.drawing.boxes import draw_prediction
from ssd_jax.inference.inputs import AnyImage, pixels_of
from ssd_jax.inference.overlaps import hidden_by_other_classes
from ssd_jax.models.preprocess import resize

if TYPE_CHECKING:
    import supervision

SCORING_THRESHOLD = 0.01  # a threshold up to this keeps every detection that AP counts
_SHOWN_SIDE = 1280


@dataclasses.dataclass(frozen=True)
class Prediction(structs.Prediction):
    """The detections in one image. Index it like its arrays to select some of them.

    >>> boxes, labels, scores = np.zeros((3, 4)), np.array([2, 1, 2]), np.array([0.9, 0.8, 0.4])
    >>> found = Prediction(boxes, labels, scores, ("cat", "dog", "fox"), size=(480, 640))
    >>> found.counts()
    {'cat': 1, 'dog': 2, 'fox': 0}
    >>> len(found.filter("dog", threshold=0.5)), found[found.scores < 0.85].names
    (1, ['cat', 'dog'])
    """

    size: Size  # the image's (height, width)
    source: Any = dataclasses.field(default=None, repr=False)  # the image, video or camera's name
    frame: int | None = None  # from 0, and None for a still image
    time: float | None = None  # in seconds from a video's first frame
    # How the image was read, and is read again for drawing.
    tones: Tones | None = dataclasses.field(default=None, repr=False)
    bgr: bool = dataclasses.field(default=False, repr=False)
    # The IoU above which boxes of two classes are one object, if the run shows one class for each.
    same_object: float | None = dataclasses.field(default=None, repr=False)
    tracks: np.ndarray | None = None  # [k], each object's number, if a `Tracker` gave them

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Any) -> "Prediction":
        rows = np.atleast_1d(np.arange(len(self))[index])
        arrays = {name: getattr(self, name) for name in ("boxes", "labels", "scores", "tracks")}
        chosen = {name: array[rows] for name, array in arrays.items() if array is not None}
        return dataclasses.replace(self, **chosen)

    def filter(
        self, classes: str | Iterable[str] | None = None, *, threshold: float = 0
    ) -> "Prediction":
        """Returns the detections of the named classes that score `threshold` or more.

        The result is what the detector would have given for that threshold.
        """
        check_fraction("threshold", threshold)
        found = self[self.scores >= threshold]
        if self.same_object is not None and threshold > SCORING_THRESHOLD:
            found = found[~hidden_by_other_classes(found, self.same_object)]
        if classes is None:
            return found
        names = [classes] if isinstance(classes, str) else list(classes)
        require_known(names, self.classes, "classes")
        return found[np.isin(found.labels, [self.classes.index(name) + 1 for name in names])]

    def counts(self) -> dict[str, int]:
        """Returns the number of detections of every class, by name."""
        counts = np.bincount(self.labels, minlength=len(self.classes) + 1)
        return dict(zip(self.classes, counts[1:].tolist(), strict=True))

    def draw(self, image: AnyImage | None = None) -> Image.Image:
        """Returns a copy of the image with these detections drawn on it.

        Args:
            image: Needed for a stream's frame or array, since a prediction does not keep those.
        """
        if image is None and not self._can_read_image:
            raise UserError("A stream's results keep no pixels. Pass the frame: found.draw(frame).")
        pixels = pixels_of(self.source if image is None else image, self.tones, bgr=self.bgr)
        if pixels.shape[:2] != self.size:
            raise UserError(f"These boxes are for an image of {self.size}, not {pixels.shape[:2]}.")
        return draw_prediction(pixels, self)

    def to_supervision(self) -> "supervision.Detections":
        """Returns the detections for supervision's trackers and annotators, with ids from 0."""
        import supervision

        return supervision.Detections(
            xyxy=np.array(self.boxes, np.float32),
            confidence=np.array(self.scores, np.float32),
            class_id=self.labels.astype(int) - 1,
            tracker_id=self.tracks,
            data={"class_name": np.array(self.names, str)},
        )

    def _repr_jpeg_(self) -> bytes | None:
        """Returns the JPEG that a notebook shows, shrunk first so that its text is legible."""
        if not self._can_read_image:
            return None
        pixels = pixels_of(self.source, self.tones, bgr=self.bgr)
        share = min(_SHOWN_SIDE / max(self.size), 1)
        height, width = (max(round(side * share), 1) for side in self.size)
        small = dataclasses.replace(self, boxes=self.boxes * share)
        file, pixels = io.BytesIO(), resize(pixels, (height, width))
        draw_prediction(pixels, small).save(file, "JPEG", quality=90)
        return file.getvalue()

    @property
    def _can_read_image(self) -> bool:
        return self.source is not None and self.frame is None


def require_known(names: Iterable[str], known: Collection[str], what: str) -> None:
    """Refuses the first name that is not `known`, and lists those that are. `what` is a plural."""
    for name in names:
        if name not in known:
            raise UserError(printable(f"{name!r} is none of the {what}: {', '.join(known)}."))
