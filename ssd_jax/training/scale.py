"""The plan's rule for the size of whole images, and of the windows that training cuts from them.

Images get enough pixels for their small objects, and a window enough room for their large ones.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ssd_jax.core.priors import Size
from ssd_jax.data import Example
from ssd_jax.data.discovery.splits import can_train
from ssd_jax.data.sizes import Labelled, grouped
from ssd_jax.models.preprocess import MULTIPLE, PictureSizes
from ssd_jax.training.config import LONGEST_INPUT, USUAL_INPUT

USUAL_SIDE = 36  # pixels that three objects in four should have
LEAST_SIDE = 18  # and the median object of every class
FEWEST_OBJECTS = 10  # of a class, for its size to count
FITTING = 0.75  # the share of each class's objects, and of images' largest, that must fit a window
LARGEST_WINDOW = 640  # a side, which one step on a CPU can afford
LEAST_ZOOM = 1.15  # below which a larger image gains too little over one that is a window


class Needs(NamedTuple):
    """What the objects of a data set ask of the sizes."""

    image: np.ndarray  # the (height, width) that shows the small objects, at most the images' own
    # Heights and widths in fractions of the image: of each image's largest object, and by class.
    groups: list[np.ndarray]
    pixels: float  # of an image that shows the small objects, even if its own are fewer

    @classmethod
    def of(cls, examples: Sequence[Example]) -> "Needs":
        own = np.array(PictureSizes.of([(e.height, e.width) for e in examples]).usual)
        objects = Labelled.of(examples)
        spans, labels = objects.shares[:, ::-1], objects.labels
        counts = np.bincount(labels)
        common = np.flatnonzero(counts >= min(FEWEST_OBJECTS, counts.max()))
        sides = np.sqrt((spans * own).prod(axis=1)).clip(0.1)
        median = min(np.median(sides[labels == label]) for label in common)
        zoom = max(USUAL_SIDE / np.quantile(sides, 0.25), LEAST_SIDE / median)
        largest = np.array([spans[rows].max(axis=0) for rows in grouped(objects.owners).values()])
        groups = [largest, *(spans[labels == label] for label in common)]
        return cls(min(zoom, 1) * own, groups, float((zoom * own).prod()))

    def windows_across(self, window: Size) -> float:
        """Returns how many times as long as a window the large objects are."""
        lengths = ((spans * self.image / window).max(axis=1) for spans in self.groups)
        return max(float(np.quantile(own, FITTING)) for own in lengths)


def has_large_objects(examples: Sequence[Example]) -> bool:
    """Returns whether there are objects, and the usual input shows even the small ones."""
    return can_train(examples) and Needs.of(examples).pixels < (LEAST_ZOOM * USUAL_INPUT) ** 2


def choose_image_size(examples: Sequence[Example], image: Size | None = None) -> tuple[int, str]:
    """Returns the side of a window and the reason. `image` is the images' size, if it is set."""
    needs = Needs.of(examples)
    if image:
        needs = needs._replace(image=np.array(image))
    side = min(needs.windows_across((1, 1)), math.sqrt(needs.image.prod()))
    rounded = max(round(side / MULTIPLE) * MULTIPLE, USUAL_INPUT)
    reason = f"the large objects need a window of {side:.0f} pixels"
    return min(rounded, LARGEST_WINDOW, *(image or ())), reason


def choose_picture_size(examples: Sequence[Example], window: Size) -> tuple[Size | None, str]:
    """Returns the (height, width) for whole images, or None for the window's, and the reason."""
    needs = Needs.of(examples)
    size = needs.image
    reason = f"the small objects call for {size[0]:.0f}×{size[1]:.0f} pixels"
    if (across := needs.windows_across(window)) > 1.1:  # more than a window's side is rounded by
        size, reason = size / across, f"{reason}, but large ones would then outgrow a window"
    if size.prod() < LEAST_ZOOM**2 * math.prod(window):
        return None, reason
    height, width = np.clip((size / MULTIPLE).round() * MULTIPLE, window, LONGEST_INPUT)
    return (int(height), int(width)), reason
