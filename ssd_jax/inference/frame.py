"""One picture out of a source."""

import dataclasses
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path

import numpy as np

from ssd_jax.core.priors import Size


@dataclasses.dataclass(eq=False)
class Frame:
    """A still picture, a page of a TIFF, or a frame of a video or a camera."""

    read: Callable[[], np.ndarray] = dataclasses.field(repr=False)
    name: str  # the file's path, or the camera's name
    path: Path | None = None
    number: int | None = None  # from 0, and None for a still picture
    time: float | None = None  # in seconds from the first frame; a page has none
    rate: Fraction | None = None  # frames a second, as the source states it; a page has none
    live: bool = False  # the next frame may not exist yet, so nothing waits for it
    # A video's decoder knows the (height, width), and resizes in a fraction of the time.
    size: Size | None = dataclasses.field(default=None, repr=False)
    resized: Callable[[Size], np.ndarray] | None = dataclasses.field(default=None, repr=False)
    _pixels: np.ndarray | None = dataclasses.field(default=None, init=False, repr=False)

    @property
    def pixels(self) -> np.ndarray:
        """Upright uint8 RGB, read when first asked for."""
        if self._pixels is None:  # Python 3.11's cached_property would let one thread in at a time
            self._pixels = self.read()
        return self._pixels
