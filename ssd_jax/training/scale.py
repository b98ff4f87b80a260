"""The size at which to look at pictures whose objects are small."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ssd_jax.core.priors import Size
from ssd_jax.data import Example

USUAL_SIDE = 32  # pixels that three objects in four should have: four cells of the finest map
LEAST_SIDE = 16  # and the median object of every class
LEAST_GAIN = 2  # a window shows less of the scene, which a smaller enlargement does not repay
MOST_PIXELS = 1280 * 1280
FEWEST_OBJECTS = 10  # of a class, for its size to count
_MULTIPLE = 64  # so that the cells of every map tile the picture evenly


class Scale(NamedTuple):
    """A (height, width) for whole pictures, or None for the input's, and what decided it."""

    size: Size | None
    reason: str


def choose_scale(examples: Sequence[Example], classes: Sequence[str], window: Size) -> Scale:
    """Enlarges pictures until their objects show, while most of every class fit a window."""
    boxes, labels = map(np.concatenate, zip(*(e.trained_objects() for e in examples), strict=True))
    sides = np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(axis=1) * math.prod(window)).clip(0.1)
    common = np.flatnonzero(np.bincount(labels) >= min(FEWEST_OBJECTS, np.bincount(labels).max()))
    median, label = min((np.median(sides[labels == label]), label) for label in common.tolist())
    quartile = np.quantile(sides, 0.25)
    found = (
        f"at {window[0]}×{window[1]}, a quarter of the objects are under {quartile:.0f} pixels,"
        f" and half of those of {classes[label - 1]} under {median:.0f}"
    )
    wanted = max(USUAL_SIDE / quartile, LEAST_SIDE / median)
    if wanted < LEAST_GAIN:
        return Scale(None, found)

    shapes = np.array([(e.height, e.width) for e in examples], float)
    aspect = np.exp(np.log(shapes[:, 0] / shapes[:, 1]).mean())
    unzoomed = np.sqrt(math.prod(window) * np.array([1 / aspect, aspect]))  # (width, height)
    reach = ((boxes[:, 2:] - boxes[:, :2]) * unzoomed / window[::-1]).max(axis=1)  # of a window
    largest = max(np.quantile(reach[labels == label], 0.9) for label in common)
    if (zoom := min(wanted, 1 / max(largest, 1e-6))) < LEAST_GAIN:
        return Scale(None, f"{found}, but others would not fit a window of a larger picture")
    pixels = min(zoom**2 * math.prod(window), np.median(shapes.prod(axis=1)), MOST_PIXELS)
    if pixels < 1.5 * math.prod(window):
        return Scale(
            None, f"{found}, but the pictures or the limit on their size allow little more"
        )
    height, width = (
        int(np.clip(round(math.sqrt(pixels * ratio) / _MULTIPLE) * _MULTIPLE, least, 4096))
        for ratio, least in zip((aspect, 1 / aspect), window, strict=True)
    )
    return Scale((height, width), f"{found}, so training takes windows of larger pictures")
