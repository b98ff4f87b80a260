"""The `Example` that every format is read into, and the `Dataset` that holds the examples."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

# A file, uint8 RGB pixels, or a function that fetches those pixels or a file's bytes on demand.
ImageSource = Path | np.ndarray | Callable[[], np.ndarray | bytes]

# An intensity range: the values that become black and white in an image of more than 8 bits.
Tones = tuple[float, float]


@dataclasses.dataclass(frozen=True, slots=True, eq=False)
class Example:
    """One image and its ground truth, with boxes in the pixels that they were labelled in."""

    name: str  # unique within its data set; the file's stem where that is unique
    image: ImageSource
    height: int
    width: int
    boxes: np.ndarray  # [n, 4] float64 corners (xmin, ymin, xmax, ymax)
    labels: np.ndarray  # [n] int32, where label i is classes[i - 1]
    difficult: np.ndarray  # [n] bool: trained on, but ignored by VOC AP
    crowd: np.ndarray  # [n] bool: never trained on
    areas: np.ndarray | None = None  # [n], where the annotation states them, for COCO AP by size
    image_id: int | str | None = None  # the user's own id, for COCO result files
    unrotated: bool = False  # labelled as the pixels are stored, so EXIF rotation is not applied
    digest: str = ""  # a hash of the pixels; this and the fields below are set by decoding
    thumbnail: bytes = dataclasses.field(default=b"", repr=False)  # for finding the image's copies
    tones: Tones | None = None  # the image's own intensity range, if it has more than 8 bits

    def trained_objects(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the boxes, in fractions of the image, and the labels of all but crowd boxes."""
        boxes = self.boxes[~self.crowd] / ((self.width, self.height) * 2)
        return boxes.clip(0, 1), self.labels[~self.crowd]

    @property
    def counted(self) -> np.ndarray:
        """Marks the objects that VOC AP expects a detector to find."""
        return ~(self.difficult | self.crowd)


class Unread(NamedTuple):
    """An image whose annotation was not read, with the fields that a result file may name it by."""

    name: str
    image: ImageSource | None
    image_id: int | str | None


class Problem(NamedTuple):
    """Something wrong with one file. A fatal problem stops training; others were worked around."""

    file: str
    message: str
    fatal: bool = False


@dataclasses.dataclass(frozen=True)
class Dataset:
    """All the examples of a data set, with the splits that the data itself declares."""

    classes: tuple[str, ...]
    examples: Sequence[Example]
    splits: Mapping[str, Sequence[Example]]
    problems: Sequence[Problem] = ()
    # The user's own COCO category ids by class name, for each split that has them and for "all".
    category_ids: Mapping[str, Mapping[str, int]] = dataclasses.field(default_factory=dict)
    unread: Sequence[Unread] = ()  # the other splits' images, where only one split was read

    def category_ids_for(self, examples: Sequence[Example]) -> Mapping[str, int]:
        """Returns the COCO category ids, by class name, of the split that holds these examples.

        Each split's file may number the classes in its own way.
        """
        names = {example.name for example in examples}
        for split, ids in self.category_ids.items():
            if names and names <= {example.name for example in self.splits.get(split, ())}:
                return ids
        return self.category_ids.get("all", {})
