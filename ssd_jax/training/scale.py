"""The plan's rule for the size of whole images, and of the windows that training cuts from them.

Images get enough pixels for their small objects, and a window enough room for their large ones.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ssd_jax.core.priors import Size
from ssd_jax.data import Example
from ssd_jax.models.preprocess import MULTIPLE, PictureSizes
from ssd_jax.training.config import LONGEST_INPUT, USUAL_INPUT

USUAL_SIDE = 36  # pixels that three objects in four should have
LEAST_SIDE = 18  # and the median object of every class
FEWEST_OBJECTS = 10  # of a class, for its size to count
FITTING = 0.9  # the share of images whose largest object must fit a window
LARGEST_WINDOW = 640  # a side, which one step on a CPU can afford
LEAST_ZOOM = 1.25  # below which a larger image gains too little over one that is a window


class Needs(NamedTuple):
    """What the objects of a data set ask of the sizes."""

    image: np.ndarray  # the (height, width) that shows the small objects, at most the images' own
    largest: np.ndarray  # [n, 2], the greatest height and width of an object in each image then

    @classmethod
    def of(cls, examples: Sequence[Example]) -> "Needs":
        own = np.array(PictureSizes.of([(e.height, e.width) for e in examples]).usual)
        boxes, by_image = zip(*(example.trained_objects() for example in examples), strict=True)
        spans = [(one[:, 2:] - one[:, :2])[:, ::-1] * own for one in boxes if len(one)]
        sides, labels = np.sqrt(np.vstack(spans).prod(axis=1)).clip(0.1), np.concatenate(by_image)
        counts = np.bincount(labels)
        common = np.flatnonzero(counts >= min(FEWEST_OBJECTS, counts.max()))
        median = min(np.median(sides[labels == label]) for label in common)
        zoom = min(max(USUAL_SIDE / np.quantile(sides, 0.25), LEAST_SIDE / median), 1)
        return cls(zoom * own, zoom * np.array([one.max(axis=0) for one in spans]))

    def windows_across(self, window: Size) -> float:
        """Returns how many times as long as a window the large objects are."""
        return max(float(np.quantile((self.largest / window).max(axis=1), FITTING)), 1e-6)


def choose_image_size(examples: Sequence[Example], most: float = math.inf) -> tuple[int, str]:
    """Returns the side of a window, which is at most `most`, and the reason."""
    needs = Needs.of(examples)
    side = min(needs.windows_across((1, 1)), math.sqrt(needs.image.prod()))
    reason = f"large objects span {side:.0f} pixels where the small ones have enough"
    rounded = math.ceil(side / MULTIPLE) * MULTIPLE
    return int(min(max(rounded, USUAL_INPUT), LARGEST_WINDOW, most)), reason


def choose_picture_size(examples: Sequence[Example], window: Size) -> tuple[Size | None, str]:
    """Returns the (height, width) for whole images, or None for the window's, and the reason."""
    needs = Needs.of(examples)
    height, width = needs.image
    reason = f"the small objects call for {height:.0f}×{width:.0f} pixels"
    size = needs.image / max(across := needs.windows_across(window), 1)
    if across > 1.1:
        reason += ", but large ones would then outgrow a window"
    if size.prod() < LEAST_ZOOM**2 * math.prod(window):
        return None, reason
    height, width = np.clip((size / MULTIPLE).round() * MULTIPLE, window, LONGEST_INPUT)
    return (int(height), int(width)), reason
