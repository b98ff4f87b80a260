"""Training images that are put together from windows of one picture, or of four."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from ssd_jax.core.priors import Size
from ssd_jax.data.windows import place_window

FILL = (123, 117, 104)
USUAL_SHARE = 0.6
LEAST_SEEN = 0.3  # of an object's area, for it to keep its label


@dataclasses.dataclass(frozen=True)
class Mosaic:
    """Windows stay near the scale of detection and lie around objects, so a step sees more of them.

    With its defaults it does nothing, and is false.
    """

    share: float | Literal["auto"] = 0.0
    """The share of images that are four windows. With auto, none where objects are large."""
    until: float = 0.8
    """The share of the run after which every image is one window."""
    zoom: float = 1.0
    """A window's scale varies by up to this factor, either way."""
    stretch: float = 1.0
    """A window's aspect varies by up to this factor, either way."""
    start: float | Literal["auto"] = 1.0
    """The scale at the first step, as a share of detection's, which it reaches with the last.
    Early steps then see more objects. With auto, lower where a picture is larger than a window."""

    def __post_init__(self) -> None:
        shares = (self.until, self.chance)
        factors = (self.zoom, self.stretch)
        if not (all(0 <= x <= 1 for x in shares) and all(1 <= x <= 10 for x in factors)):
            raise ValueError("Need share and until from 0 to 1, and zoom and stretch from 1 to 10.")
        if not 0.1 <= self.scale_at(0) <= 1:
            raise ValueError(f"start must lie between 0.1 and 1, not {self.start}.")

    def __bool__(self) -> bool:
        return bool(self.share) or max(self.zoom, self.stretch) > 1 or self.scale_at(0) < 1

    @property
    def chance(self) -> float:
        """`share`, or the usual one where no plan has chosen."""
        return USUAL_SHARE if self.share == "auto" else self.share

    def scale_at(self, progress: float) -> float:
        """The scale after this share of the run.

        >>> [Mosaic(start=0.25).scale_at(progress) for progress in (0, 0.5, 1)]
        [0.25, 0.5, 1.0]
        """
        return 1.0 if self.start == "auto" else float(self.start ** (1 - progress))


class Source(NamedTuple):
    """A picture and its objects."""

    pixels: np.ndarray  # [h, w, 3], at any size
    boxes: np.ndarray  # [n, 4] corners in fractions
    labels: np.ndarray  # [n]
    size: tuple[float, float]  # the (height, width) that it has at the canvas's scale


def compose(
    rng: np.random.Generator, sources: Sequence[Source], canvas: Size, mosaic: Mosaic, rows: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pixels, boxes in fractions and labels of an image made of one source, or of four.

    A window whose objects would exceed `rows` stays empty, so that none is shown unlabelled.
    """
    sides = np.array(canvas[::-1])
    x, y = (rng.uniform(0.3, 0.7, 2) * sides).round().astype(int) if len(sources) > 1 else sides
    cells = np.array([(0, 0, x, y), (x, 0, sides[0], y), (0, y, x, sides[1]), (x, y, *sides)])
    image, boxes, labels = Image.new("RGB", canvas[::-1], FILL), np.zeros((0, 4)), np.zeros(0, int)
    for source, cell in zip(sources, cells, strict=False):
        zoom, stretch = rng.uniform(-1, 1, 2) * (math.log(mosaic.zoom), math.log(mosaic.stretch))
        whole = np.round(np.exp([zoom + stretch / 2, zoom - stretch / 2]) * source.size[::-1]).clip(
            1
        )
        scaled = source.boxes * np.tile(whole, 2)
        origin = place_window(rng, whole, cell[2:] - cell[:2], scaled, source.labels)
        shift = np.tile(cell[:2] - origin, 2)  # from the picture to the canvas
        seen, kept = within(scaled + shift, cell)
        if len(labels) + kept.sum() > rows:
            continue
        boxes, labels = np.vstack([boxes, seen[kept]]), np.append(labels, source.labels[kept])
        covered = within(np.array([[0, 0, *whole]]) + shift, cell)[0][0].astype(int)
        part = _part(
            source.pixels, (covered - shift) / np.tile(whole, 2), covered[2:] - covered[:2]
        )
        image.paste(part, tuple(covered[:2].tolist()))
    return np.asarray(image), boxes / np.tile(sides, 2), labels


def within(boxes: np.ndarray, cell: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The boxes cut to a cell, and which are still seen. One that fills or crosses the cell is."""
    cut = boxes.clip(np.tile(cell[:2], 2), np.tile(cell[2:], 2))
    seen, whole, room = (x[..., 2:] - x[..., :2] for x in (cut, boxes, cell))
    area = np.minimum(np.minimum(whole, 2 * room).prod(axis=1), 2 * room.prod())
    return cut, seen.prod(axis=1) > LEAST_SEEN * area


def _part(pixels: np.ndarray, window: np.ndarray, size: np.ndarray) -> Image.Image:
    """A window, in fractions, at this (width, height). Only its own pixels are touched."""
    window = window * (pixels.shape[1::-1] * 2)
    left, top = np.floor(window[:2]).astype(int)
    right, bottom = np.ceil(window[2:]).astype(int)
    cut = Image.fromarray(pixels[top:bottom, left:right])
    box = np.minimum(window - (left, top) * 2, cut.size * 2)
    return cut.resize(tuple(size.tolist()), Image.Resampling.BILINEAR, tuple(box.tolist()))
