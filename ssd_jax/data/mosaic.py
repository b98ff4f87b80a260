"""Training images that are put together from windows of up to four images.

One rule chooses every window. It lies around a random object, at a random scale at which that
object has enough pixels and fits the window whole.
"""

import dataclasses
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from PIL import Image

from ssd_jax.core.priors import Size
from ssd_jax.core.structs import IGNORED, Auto

FILL = (123, 117, 104)
AROUND_OBJECTS = 0.8  # the share of windows that are placed by an object; the others lie anywhere
LEAST_SIDE = 12  # pixels, below which the chosen object is not shrunk
LEAST_SEEN = 0.3  # of an object's area, for it to keep its box
NARROWEST = 0.2  # of the canvas's side: a narrower strip stays a plain border


@dataclasses.dataclass(frozen=True)
class Mosaic:
    """The settings for training images that are made of windows of up to four images.

    Windows stay near the scale of detection and lie around objects, so a step sees more objects.
    With its defaults a `Mosaic` does nothing, and is false.
    """

    share: float | Auto = 0.0
    """The share of images that are cut into four windows at a random point. Above 0, further
    windows also fill the room that a small first one leaves. With auto, none are where objects
    are large."""
    until: float = 0.8
    """The share of the run after which none is cut."""
    zoom: float = 1.0
    """A window's scale varies by up to this factor, either way, and mostly by much less."""
    stretch: float = 1.0
    """A window's aspect varies by up to this factor, either way."""
    start: float | Auto = 1.0
    """The scale at the first step, as a share of detection's, which it reaches with the last.
    Early steps then see more objects. With auto, 0.6 where there are mosaics or windows."""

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
    size: tuple[float, float]  # the (height, width) that it has at the scale of detection


class Composed(NamedTuple):
    """A training image and its objects. One that is mostly cut off has the label `IGNORED`."""

    pixels: np.ndarray
    boxes: np.ndarray  # [n, 4] corners in fractions
    labels: np.ndarray  # [n]
    window: np.ndarray  # [4] corners of the last window, in fractions of its scene


def compose(
    rng: np.random.Generator,
    scenes: Iterable[Scene],
    canvas: Size,
    mosaic: Mosaic,
    rows: int,
    progress: float = 1.0,
) -> Composed:
    """Returns an image of the size `canvas`, as training sees it after this share of the run.

    The first scene takes the canvas, or a random corner of it. Further scenes fill the three cells
    that it leaves. A window whose objects would exceed `rows` stays empty, so that none is shown
    unlabelled.
    """
    sides = np.array(canvas[::-1])
    is_cut = rng.random() < mosaic.share and progress < mosaic.until
    corner = (rng.uniform(0.3, 0.7, 2) * sides).round().astype(int) if is_cut else sides
    cells = [np.array([0, 0, *corner])]
    image, boxes, labels = Image.new("RGB", canvas[::-1], FILL), np.zeros((0, 4)), np.zeros(0, int)
    for cell, scene in zip(cells, scenes, strict=False):  # the first turn adds cells
        room = cell[2:] - cell[:2]
        whole, origin = draw_window(rng, scene, room, mosaic, mosaic.scale_at(progress))
        if cell is cells[0] and mosaic.share:
            leaves_room = whole < np.minimum(room, (1 - NARROWEST) * sides)
            x, y = cell[2:] = np.where(leaves_room, whole, room).astype(int)
            origin = np.where(leaves_room, 0, origin)
            others = np.array([(x, 0, sides[0], y), (0, y, x, sides[1]), (x, y, *sides)])
            cells.extend(others[(others[:, 2:] > others[:, :2]).all(axis=1)])
        shift, extent = np.tile(cell[:2] - origin, 2), np.tile(whole, 2)
        window = (cell - shift) / extent
        seen, share = within(scene.boxes * extent + shift, cell)
        if len(labels) + np.count_nonzero(share) > rows:
            continue
        boxes = np.vstack([boxes, seen[share > 0]])
        labels = np.append(labels, np.where(share > LEAST_SEEN, scene.labels, IGNORED)[share > 0])
        covered = within(np.array([[0, 0, *whole]]) + shift, cell)[0][0].astype(int)
        part = _part(scene.pixels, (covered - shift) / extent, covered[2:] - covered[:2])
        image.paste(part, tuple(covered[:2].tolist()))
    return Composed(np.asarray(image), boxes / np.tile(sides, 2), labels, window)


def draw_window(
    rng: np.random.Generator, scene: Scene, room: np.ndarray, mosaic: Mosaic, scale: float
) -> tuple[np.ndarray, np.ndarray]:
    """Returns a random (width, height) for a scene, and the (left, top) of a window on it.

    The window has the (width, height) `room`. The object that it holds is more often one of a class
    that is rare in the scene. A window that is larger than the scene holds it anywhere.
    """
    zoom, place = scale * mosaic.zoom ** rng.triangular(-1, 0, 1), rng.random(2)
    size = scene.size[::-1] * mosaic.stretch ** (rng.uniform(-0.5, 0.5) * np.array([1, -1]))
    if not len(scene.labels) or rng.random() >= AROUND_OBJECTS:
        whole = np.round(zoom * size).clip(1)
        return whole, np.round(place * (whole - room))

    weights = np.bincount(scene.labels)[scene.labels] ** -0.5
    low, high = rng.choice(scene.boxes, p=weights / weights.sum()).reshape(2, 2)
    sides = ((high - low) * size).clip(0.1)
    zoom = max(zoom, min(LEAST_SIDE / math.sqrt(sides.prod()), 1))
    if zoom > (fitting := min(room / sides)):
        zoom = fitting * rng.uniform(0.75, 1)
    whole = np.round(zoom * size).clip(1)
    around, spare = place * low * whole + (1 - place) * (high * whole - room), whole - room
    return whole, np.round(np.where(spare > 0, around.clip(0, np.abs(spare)), place * spare))


def within(boxes: np.ndarray, cell: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the boxes clipped to a cell, and the share of each one's area that lies in it."""
    cut = boxes.clip(np.tile(cell[:2], 2), np.tile(cell[2:], 2))
    seen, whole = ((x[:, 2:] - x[:, :2]).prod(axis=1) for x in (cut, boxes))
    return cut, seen / whole.clip(1e-9)


def _part(pixels: np.ndarray, window: np.ndarray, size: np.ndarray) -> Image.Image:
    """Returns a window, given in fractions, resized to this (width, height)."""
    window = window * (pixels.shape[1::-1] * 2)
    left, top = np.floor(window[:2]).astype(int)
    right, bottom = np.ceil(window[2:]).astype(int)
    cut = Image.fromarray(pixels[top:bottom, left:right])
    box = np.minimum(window - (left, top) * 2, cut.size * 2)
    return cut.resize(tuple(size.tolist()), Image.Resampling.BILINEAR, tuple(box.tolist()))
