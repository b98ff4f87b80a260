"""Training images that are put together from windows of one image, or of four."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from ssd_jax.core.priors import Size
from ssd_jax.core.structs import Auto

FILL = (123, 117, 104)
AROUND_OBJECTS = 0.8  # the share of windows that hold an object; the others teach background
LEAST_SEEN = 0.3  # of an object's area, for it to keep its label


@dataclasses.dataclass(frozen=True)
class Mosaic:
    """The settings for training images that are made of one window of an image, or of four.

    Windows stay near the scale of detection and lie around objects, so a step sees more objects.
    With its defaults a `Mosaic` does nothing, and is false.
    """

    share: float | Auto = 0.0
    """The share of images that are four windows. With auto, none where objects are large."""
    until: float = 0.8
    """The share of the run after which every image is one window."""
    zoom: float = 1.0
    """A window's scale varies by up to this factor, either way."""
    stretch: float = 1.0
    """A window's aspect varies by up to this factor, either way."""
    start: float | Auto = 1.0
    """The scale at the first step, as a share of detection's, which it reaches with the last.
    Early steps then see more objects. With auto, lower where an image is larger than a window."""

    def __post_init__(self) -> None:
        shares = [x for x in (self.until, self.share) if x != "auto"]
        factors = (self.zoom, self.stretch)
        if not (all(0 <= x <= 1 for x in shares) and all(1 <= x <= 10 for x in factors)):
            raise ValueError("Need share and until from 0 to 1, and zoom and stretch from 1 to 10.")
        if self.start != "auto" and not 0.1 <= self.start <= 1:
            raise ValueError(f"start must lie between 0.1 and 1, not {self.start}.")

    def __bool__(self) -> bool:
        return bool(self.share) or max(self.zoom, self.stretch) > 1 or self.start != 1

    def scale_at(self, progress: float) -> float:
        """Returns the scale after this share of the run.

        >>> [Mosaic(start=0.25).scale_at(progress) for progress in (0, 0.5, 1)]
        [0.25, 0.5, 1.0]
        """
        return float(self.start ** (1 - progress))


class Scene(NamedTuple):
    """An image and its objects, from which a window is cut."""

    pixels: np.ndarray  # [h, w, 3], at any size
    boxes: np.ndarray  # [n, 4] corners in fractions
    labels: np.ndarray  # [n]
    size: tuple[float, float]  # the (height, width) that it has at the canvas's scale


class Composed(NamedTuple):
    """A training image, and the objects that keep their ground truth in it."""

    pixels: np.ndarray
    boxes: np.ndarray  # [n, 4] corners in fractions
    labels: np.ndarray  # [n]
    window: np.ndarray  # [4] corners of the last window, in fractions of its scene


def compose(
    rng: np.random.Generator, scenes: Sequence[Scene], canvas: Size, mosaic: Mosaic, rows: int
) -> Composed:
    """Returns an image of the size `canvas` that is made of a window of one scene, or of four.

    A window whose objects would exceed `rows` stays empty, so that none is shown unlabelled.
    """
    sides = np.array(canvas[::-1])
    x, y = (rng.uniform(0.3, 0.7, 2) * sides).round().astype(int) if len(scenes) > 1 else sides
    cells = np.array([(0, 0, x, y), (x, 0, sides[0], y), (0, y, x, sides[1]), (x, y, *sides)])
    image, boxes, labels = Image.new("RGB", canvas[::-1], FILL), np.zeros((0, 4)), np.zeros(0, int)
    for scene, cell in zip(scenes, cells, strict=False):
        zoom, stretch = rng.uniform(-1, 1, 2) * (math.log(mosaic.zoom), math.log(mosaic.stretch))
        whole = np.round(np.exp([zoom + stretch / 2, zoom - stretch / 2]) * scene.size[::-1]).clip(
            1
        )
        scaled = scene.boxes * np.tile(whole, 2)
        origin = place_window(rng, whole, cell[2:] - cell[:2], scaled, scene.labels)
        shift = np.tile(cell[:2] - origin, 2)  # from the scene to the canvas
        window = (cell - shift) / np.tile(whole, 2)
        seen, kept = within(scaled + shift, cell)
        if len(labels) + kept.sum() > rows:
            continue
        boxes, labels = np.vstack([boxes, seen[kept]]), np.append(labels, scene.labels[kept])
        covered = within(np.array([[0, 0, *whole]]) + shift, cell)[0][0].astype(int)
        part = _part(scene.pixels, (covered - shift) / np.tile(whole, 2), covered[2:] - covered[:2])
        image.paste(part, tuple(covered[:2].tolist()))
    return Composed(np.asarray(image), boxes / np.tile(sides, 2), labels, window)


def place_window(
    rng: np.random.Generator,
    whole: np.ndarray,
    size: np.ndarray,
    boxes: np.ndarray,
    labels: np.ndarray,
) -> np.ndarray:
    """Returns a random (left, top) for a window of (width, height) `size` on an image of `whole`.

    Most windows hold a chosen object, which is more often one of a class that is rare there.
    A window that is larger than the image holds it anywhere.
    """
    place, room = rng.random(2), whole - size
    origin = place * room
    if len(labels) and rng.random() < AROUND_OBJECTS:
        weights = np.bincount(labels)[labels] ** -0.5
        box = rng.choice(boxes, p=weights / weights.sum())
        around = place * box[:2] + (1 - place) * (box[2:] - size)
        origin = np.where(room > 0, around.clip(0, np.abs(room)), origin)
    return origin.round().astype(int)


def within(boxes: np.ndarray, cell: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the boxes clipped to a cell, and a mask of those that keep their ground truth.

    This is the rule by area: over 30% of a box must be seen, or it must fill or cross the cell.
    """
    cut = boxes.clip(np.tile(cell[:2], 2), np.tile(cell[2:], 2))
    seen, whole, room = (x[..., 2:] - x[..., :2] for x in (cut, boxes, cell))
    area = np.minimum(np.minimum(whole, 2 * room).prod(axis=1), 2 * room.prod())
    return cut, seen.prod(axis=1) > LEAST_SEEN * area


def _part(pixels: np.ndarray, window: np.ndarray, size: np.ndarray) -> Image.Image:
    """Returns a window, given in fractions, resized to this (width, height)."""
    window = window * (pixels.shape[1::-1] * 2)
    left, top = np.floor(window[:2]).astype(int)
    right, bottom = np.ceil(window[2:]).astype(int)
    cut = Image.fromarray(pixels[top:bottom, left:right])
    box = np.minimum(window - (left, top) * 2, cut.size * 2)
    return cut.resize(tuple(size.tolist()), Image.Resampling.BILINEAR, tuple(box.tolist()))
