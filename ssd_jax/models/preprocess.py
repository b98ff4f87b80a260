"""From an image to the network's input, and from its boxes back to the image."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from PIL import Image

from ssd_jax.core.priors import Size

Scale = float | Literal["auto", "whole"]

MULTIPLE = 64  # of an input's sides, so that the cells of every map tile it evenly
_MANY_WINDOWS = 4  # in an image
_ASPECT_STEP = math.sqrt(2)  # between the shapes of inputs, each of which is compiled


@dataclasses.dataclass(frozen=True)
class PictureSizes:
    """How large the training images were.

    >>> PictureSizes.of([(300, 400), (400, 300), (60, 60)])
    PictureSizes(usual=(346, 346), least=3600, most=120000, longest=400)
    """

    usual: Size  # of their median area and mean aspect
    least: int  # pixels
    most: int
    longest: int  # side

    def __post_init__(self) -> None:
        if min(*self.usual, self.least, self.most, self.longest) < 1:
            raise ValueError("The sizes of images must be at least 1.")

    @classmethod
    def of(cls, sizes: Sequence[Size]) -> "PictureSizes":
        """Returns the summary of these images' (height, width)."""
        heights, widths = np.array(sizes, float).T
        areas, aspect = heights * widths, np.exp(np.log(heights / widths).mean())
        height, width = (
            max(round(math.sqrt(np.median(areas) * r)), 1) for r in (aspect, 1 / aspect)
        )
        return cls((height, width), int(areas.min()), int(areas.max()), int(np.max(sizes)))


@dataclasses.dataclass(frozen=True)
class Preprocess:
    """How an image becomes the network's input, in training, scoring, prediction and export.

    >>> preprocess = Preprocess((30, 30))
    >>> preprocess.apply(np.zeros((100, 400, 3), np.uint8)).shape
    (30, 30, 3)
    >>> preprocess.invert(np.array([[0, 0, 0.5, 0.5]]), (100, 400)).tolist()
    [[0.0, 0.0, 200.0, 50.0]]
    """

    size: Size = (300, 300)
    antialias: bool = True
    # The values that become black and white when an image of more than 8 bits is read.
    tones: tuple[float, float] | None = None
    window: Size | None = None  # the part of an input that training sees, if not all of it
    pictures: PictureSizes | None = None  # None where they are unknown, as for an imported run
    scale: Scale = "auto"  # see inference/tiles.py
    stretched_steps: int = 0  # an image within this many shapes of `size` is stretched to it

    def __post_init__(self) -> None:
        is_number = isinstance(self.scale, int | float) and 0 < self.scale < math.inf
        if not (is_number or self.scale in ("auto", "whole")):
            raise ValueError(f"scale is auto, whole or a number above 0, not {self.scale!r}.")

    @property
    def sees_scenes(self) -> bool:
        """Whether training sees about the whole of an image, at least at its start."""
        return not self.window or math.prod(self.size) < _MANY_WINDOWS * math.prod(self.window)

    def input_for(self, image_size: Size) -> Size:
        """Returns the (height, width) at which the network sees a whole image of this size.

        That is `size`, or for a run on windows the same area in the image's own shape. Each shape
        is compiled, so there are few, and the aspect is kept only to within a fifth.

        >>> windows = Preprocess((960, 1728), window=(320, 320))
        >>> windows.input_for((720, 1280)), windows.input_for((1280, 720))
        ((960, 1728), (1600, 1024))
        """
        stretch = image_size[0] / image_size[1] * self.size[1] / self.size[0]
        steps = round(math.log(stretch, _ASPECT_STEP))
        if not self.window or abs(steps) <= self.stretched_steps:
            return self.size
        factor = _ASPECT_STEP ** (steps / 2)
        sides = self.size[0] * factor, self.size[1] / factor
        height, width = (max(round(side / MULTIPLE), 1) * MULTIPLE for side in sides)
        return max(height, self.window[0]), max(width, self.window[1])

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        """Returns uint8 RGB pixels, resized to the network's input."""
        return resize(pixels, self.size, antialias=self.antialias)

    def invert(self, boxes: np.ndarray, image_size: Size) -> np.ndarray:
        """Returns corners in fractions of the input as pixels of an image of this size."""
        return boxes * np.array(image_size[::-1] * 2, np.float32)


def resize(pixels: np.ndarray, size: tuple[int, int], *, antialias: bool = True) -> np.ndarray:
    """Resizes uint8 RGB to (height, width): bilinear, with half-pixel centres.

    Antialiased results are uint8. The others stay float32, to equal the ports that resize floats.

    >>> resize(np.array([[[0] * 3, [8] * 3]], np.uint8), (1, 4), antialias=False)[0, :, 0].tolist()
    [0.0, 2.0, 6.0, 8.0]
    """
    if antialias and pixels.shape[:2] == size:
        return pixels
    if antialias:
        # Pillow rounds between the axes, and its releases differ in which it takes first.
        narrowed = Image.fromarray(pixels).resize((size[1], len(pixels)), Image.Resampling.BILINEAR)
        return np.asarray(narrowed.resize(size[::-1], Image.Resampling.BILINEAR))
    for axis, count in enumerate(size):
        length = pixels.shape[axis]
        positions = ((np.arange(count) + 0.5) * length / count - 0.5).clip(0, length - 1)
        index = positions.astype(int)
        before, after = (
            pixels.take(i, axis, mode="clip").astype(np.float32) for i in (index, index + 1)
        )
        weight = np.expand_dims((positions - index).astype(np.float32), (1 - axis, 2))
        pixels = before + weight * (after - before)
    return pixels
