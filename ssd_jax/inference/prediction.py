"""What a detector found in one picture, and where that picture came from."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from ssd_jax.core import structs
from ssd_jax.core.checks import check_fraction
from ssd_jax.core.errors import UserError
from ssd_jax.core.priors import Size
from ssd_jax.data.text import printable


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
    source: Any = dataclasses.field(default=None, repr=False)  # its file, or its camera's name
    frame: int | None = None  # from 0, and None for a still picture
    time: float | None = None  # in seconds from a video's first frame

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
        """The detections of these classes, by name, that score `threshold` or more."""
        check_fraction("threshold", threshold)
        names = [classes] if isinstance(classes, str) else classes
        labels = [self._label(name) for name in (self.classes if names is None else names)]
        return self[np.isin(self.labels, labels) & (self.scores >= threshold)]

    def counts(self) -> dict[str, int]:
        """The number of detections of every class."""
        counts = np.bincount(self.labels, minlength=len(self.classes) + 1)
        return dict(zip(self.classes, counts[1:].tolist(), strict=True))

    def _label(self, name: str) -> int:
        if name not in self.classes:
            raise UserError(
                printable(f"{name!r} is none of the classes: {', '.join(self.classes)}.")
            )
        return self.classes.index(name) + 1
