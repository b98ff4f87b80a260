"""What a detector found in one picture, and where that picture came from."""

import dataclasses
import io
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from ssd_jax.core import structs
from ssd_jax.core.checks import check_fraction
from ssd_jax.core.errors import UserError
from ssd_jax.core.priors import Size
from ssd_jax.data import Tones, printable
from ssd_jax.drawing.boxes import draw_prediction
from ssd_jax.inference.overlaps import hidden_by_other_classes
from ssd_jax.inference.pictures import AnyImage, pixels_of
from ssd_jax.models.preprocess import resize

if TYPE_CHECKING:
    import supervision

SCORING_THRESHOLD = 0.01  # up to here, a threshold asks for all that AP counts
_SHOWN_SIDE = 1280


@dataclasses.dataclass(frozen=True)
class Prediction(structs.Prediction):
    """A detector's result. It is indexed as its arrays are.

    >>> boxes, labels, scores = np.zeros((3, 4)), np.array([2, 1, 2]), np.array([0.9, 0.8, 0.4])
    >>> found = Prediction(boxes, labels, scores, ("cat", "dog", "fox"), size=(480, 640))
    >>> found.counts()
    {'cat': 1, 'dog': 2, 'fox': 0}
    >>> len(found.filter("dog", threshold=0.5)), found[found.scores < 0.85].names
    (1, ['cat', 'dog'])
    """

    size: Size  # the picture's (height, width)
    source: Any = dataclasses.field(default=None, repr=False)  # the image, video or camera's name
    frame: int | None = None  # from 0, and None for a still picture
    time: float | None = None  # in seconds from a video's first frame
    # How the picture was read, and is read again for drawing.
    tones: Tones | None = dataclasses.field(default=None, repr=False)
    bgr: bool = dataclasses.field(default=False, repr=False)
    # The IoU above which boxes of two classes are one object, if the run shows one class for each.
    same_object: float | None = dataclasses.field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Any) -> "Prediction":
        rows = np.atleast_1d(np.arange(len(self))[index])
        return dataclasses.replace(
            self, boxes=self.boxes[rows], labels=self.labels[rows], scores=self.scores[rows]
        )

    def filter(
        self, classes: str | Iterable[str] | None = None, *, threshold: float = 0
    ) -> "Prediction":
        """The detections of these classes, by name, that score `threshold` or more.

        A threshold gives what the detector would have given for it.
        """
        check_fraction("threshold", threshold)
        found = self[self.scores >= threshold]
        if self.same_object is not None and threshold > SCORING_THRESHOLD:
            found = found[~hidden_by_other_classes(found, self.same_object)]
        if classes is None:
            return found
        names = [classes] if isinstance(classes, str) else classes
        return found[np.isin(found.labels, [self._label(name) for name in names])]

    def counts(self) -> dict[str, int]:
        """The number of detections of every class."""
        counts = np.bincount(self.labels, minlength=len(self.classes) + 1)
        return dict(zip(self.classes, counts[1:].tolist(), strict=True))

    def draw(self, image: AnyImage | None = None) -> Image.Image:
        """A copy of the picture with these detections on it.

        Args:
            image: The picture, if it is a stream's frame or array: a result does not keep those.
        """
        if image is None and not self._can_read_image:
            raise UserError("A stream's results keep no pixels. Pass the frame: found.draw(frame).")
        pixels = pixels_of(self.source if image is None else image, self.tones, bgr=self.bgr)
        if pixels.shape[:2] != self.size:
            raise UserError(
                f"These boxes are for a picture of {self.size}, not {pixels.shape[:2]}."
            )
        return draw_prediction(pixels, self)

    def to_supervision(self) -> "supervision.Detections":
        """For supervision's trackers, zones and annotators. Its class ids count from 0."""
        import supervision

        return supervision.Detections(
            xyxy=np.array(self.boxes, np.float32),
            confidence=np.array(self.scores, np.float32),
            class_id=self.labels.astype(int) - 1,
            data={"class_name": np.array(self.names, str)},
        )

    def _repr_jpeg_(self) -> bytes | None:
        """What a notebook shows. A large picture shrinks first, so that its tags can be read."""
        if not self._can_read_image:
            return None
        pixels = pixels_of(self.source, self.tones, bgr=self.bgr)
        share = min(_SHOWN_SIDE / max(self.size), 1)
        height, width = (max(round(side * share), 1) for side in self.size)
        small = dataclasses.replace(self, boxes=self.boxes * share)
        file = io.BytesIO()
        draw_prediction(resize(pixels, (height, width)), small).save(file, "JPEG", quality=90)
        return file.getvalue()

    @property
    def _can_read_image(self) -> bool:
        return self.source is not None and self.frame is None

    def _label(self, name: str) -> int:
        if name not in self.classes:
            raise UserError(
                printable(f"{name!r} is none of the classes: {', '.join(self.classes)}.")
            )
        return self.classes.index(name) + 1
