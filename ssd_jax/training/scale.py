"""The plan's rules for the size of whole images, and for the scale at which training starts."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ssd_jax.core.priors import Size
from ssd_jax.data import Example
from ssd_jax.models.preprocess import MULTIPLE

USUAL_SIDE = 32  # pixels that three objects in four should have: four cells of the finest map
LEAST_SIDE = 16  # and the median object of every class
AMPLE = 1.3  # times those sides, from which a larger image gains too little
LEAST_ZOOM = 1.4  # of an image that is enlarged at all
SCENE_ZOOM = 1.8  # up to which windows at the start of a run show about the whole image
USUAL_START, LEAST_START_SIDE = 0.6, 12  # a share of the scale; pixels of every class's median
MOST_PIXELS = 1280 * 1280
FEWEST_OBJECTS = 10  # of a class, for its size to count


class _Objects(NamedTuple):
    spans: np.ndarray  # [n, 2] widths and heights, in fractions of their images
    by_class: list[tuple[str, np.ndarray]]  # the name and rows of each class that is common enough

    @classmethod
    def of(cls, examples: Sequence[Example], classes: Sequence[str]) -> "_Objects":
        trained = (example.trained_objects() for example in examples)
        boxes, labels = map(np.concatenate, zip(*trained, strict=True))
        counts = np.bincount(labels)
        common = np.flatnonzero(counts >= min(FEWEST_OBJECTS, counts.max())).tolist()
        rows = [(classes[label - 1], np.flatnonzero(labels == label)) for label in common]
        return cls(boxes[:, 2:] - boxes[:, :2], rows)

    def sides(self, size: Size) -> np.ndarray:
        """Returns each object's size in pixels, as the square root of its area."""
        return np.sqrt(self.spans.prod(axis=1) * math.prod(size)).clip(0.1)

    def smallest_class(self, size: Size) -> tuple[float, str]:
        """Returns the median object size of the class where that is least, and its name."""
        sides = self.sides(size)
        return min((float(np.median(sides[rows])), name) for name, rows in self.by_class)


def choose_start(
    examples: Sequence[Example], classes: Sequence[str], size: Size
) -> tuple[float, str]:
    """Returns the scale of the first step, as a share of the full scale, and the reason."""
    median, name = _Objects.of(examples, classes).smallest_class(size)
    if (least := LEAST_START_SIDE / median) > USUAL_START:
        reason = f"half of the objects of {name} are under {median:.0f} pixels at the full scale"
        return round(min(least, 1.0), 2), reason
    return USUAL_START, "smaller images at first put more objects in a window"


def choose_picture_size(
    examples: Sequence[Example], classes: Sequence[str], window: Size
) -> tuple[Size | None, str]:
    """Returns the (height, width) for whole images, or None for the window's, and the reason.

    Images are not enlarged if 75% of the objects are at least 42 pixels wide at the window's size,
    and half of those of every class 21. Otherwise they are enlarged until those have 32 and 16
    pixels, for as long as 90% of the objects of every class fit a window.
    """
    objects = _Objects.of(examples, classes)
    quartile = np.quantile(objects.sides(window), 0.25)
    median, name = objects.smallest_class(window)
    found = (
        f"at {window[0]}×{window[1]}, a quarter of the objects are under {quartile:.0f} pixels,"
        f" and half of those of {name} under {median:.0f}"
    )
    wanted = max(USUAL_SIDE / quartile, LEAST_SIDE / median)
    if wanted < 1 / AMPLE:
        return None, found

    shapes = np.array([(e.height, e.width) for e in examples], float)
    aspect = np.exp(np.log(shapes[:, 0] / shapes[:, 1]).mean())
    unzoomed = np.sqrt(math.prod(window) * np.array([1 / aspect, aspect]))  # (width, height)
    reach = (objects.spans * unzoomed / window[::-1]).max(axis=1)  # of a window
    largest = max(1e-6, *(np.quantile(reach[rows], 0.9) for _, rows in objects.by_class))
    zoom = min(max(wanted, LEAST_ZOOM), 1 / largest)
    # Large objects may outgrow the window, if they fit it at a start that the small ones allow.
    if zoom < 2 and LEAST_START_SIDE / median <= 1 / largest:
        zoom = min(max(wanted, LEAST_ZOOM), SCENE_ZOOM, 1 / (USUAL_START * largest))
    if zoom < LEAST_ZOOM:
        return None, f"{found}, but others would not fit a window of a larger image"
    pixels = min(zoom**2 * math.prod(window), np.median(shapes.prod(axis=1)), MOST_PIXELS)
    if pixels < 1.5 * math.prod(window):
        return None, f"{found}, but the images or the limit on their size allow little more"
    height, width = (
        int(np.clip(round(math.sqrt(pixels * ratio) / MULTIPLE) * MULTIPLE, least, 4096))
        for ratio, least in zip((aspect, 1 / aspect), window, strict=True)
    )
    return (height, width), f"{found}, so training takes windows of larger images"
