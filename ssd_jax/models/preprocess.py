"""From a picture to the network's input, and from its boxes back to the picture."""

import dataclasses

import numpy as np
from PIL import Image

from ssd_jax.core.priors import Size


@dataclasses.dataclass(frozen=True)
class Preprocess:
    """A run stores one, which training, scoring, prediction and export all follow.

    >>> preprocess = Preprocess((30, 30))
    >>> preprocess.apply(np.zeros((100, 400, 3), np.uint8)).shape
    (30, 30, 3)
    >>> preprocess.invert(np.array([[0, 0, 0.5, 0.5]]), (100, 400)).tolist()
    [[0.0, 0.0, 200.0, 50.0]]
    """

    size: Size = (300, 300)
    antialias: bool = True
    # The values that become black and white when a picture of more than 8 bits is read.
    tones: tuple[float, float] | None = None
    window: Size | None = None  # the part of an input that training sees, if not all of it

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        """The network's input for uint8 RGB pixels."""
        return resize(pixels, self.size, antialias=self.antialias)

    def invert(self, boxes: np.ndarray, picture: Size) -> np.ndarray:
        """Corners in fractions of the input, as pixels of a picture of this (height, width)."""
        return boxes * np.array(picture[::-1] * 2, np.float32)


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
