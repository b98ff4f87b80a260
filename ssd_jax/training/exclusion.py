"""Whether two boxes of different classes in one place are one object or two."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ssd_jax.data import Example
from ssd_jax.inference.overlaps import rivals

MOST_HIDDEN = 0.02  # of any class's objects, which allows for slips in labelling


class Shared(NamedTuple):
    """The class whose objects most often have one of another class in their place."""

    label: int
    share: float


def most_shared(examples: Sequence[Example], threshold: float) -> Shared:
    """By the labels, such as a rider's on a bicycle's, whose IoU exceeds `threshold`."""
    every, shared = [np.zeros(0, int)], [np.zeros(0, int)]
    for example in examples:
        boxes, labels = example.trained_objects()
        every.append(labels)
        shared.append(labels[np.unique(rivals(boxes, labels, threshold))])
    counts = np.bincount(np.concatenate(every), minlength=1)
    shares = np.bincount(np.concatenate(shared), minlength=len(counts)) / counts.clip(1)
    return Shared(int(shares.argmax()), float(shares.max()))
