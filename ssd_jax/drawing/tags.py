"""Finds a font and a free place for a tag, which is the text that is written at a box."""

import functools
import logging
import sys

import numpy as np
from PIL import ImageFont

from ssd_jax.data.text import printable

log = logging.getLogger(__name__)

Rectangle = tuple[int, int, int, int]  # left, top, right and bottom, as inclusive pixels


class TagPlacer:
    """Places the tags of one image in turn, so that none covers another.

    It is given the image's (width, height) and its boxes. `layout.js` does the same in a browser.

    >>> placer = TagPlacer((100, 30), np.array([[10, 10, 29, 19]]))
    >>> [placer.place((10, 10, 29, 19), (60, 10)) for _ in range(3)]
    [(10, 0, 69, 9), (10, 20, 69, 29), (30, 10, 89, 19)]
    >>> placer.place((10, 10, 29, 19), (60, 10)) is None
    True
    """

    def __init__(self, size: tuple[int, int], boxes: np.ndarray) -> None:
        self._size, self._boxes = size, np.reshape(boxes, (-1, 4))
        self._tags = np.empty((0, 4), int)

    def place(self, box: Rectangle, size: tuple[int, int], may_hide: float = 1) -> Rectangle | None:
        """Reserves and returns a place at a box's edge for a tag of (width, height) `size`.

        Of the places that overlap no earlier tag, it takes the one that hides least of the boxes.
        Returns None if every place overlaps a tag, or hides more than `may_hide` of a box's area.
        """
        (left, top, right, bottom), (width, height) = box, size
        starts = [
            (x, y)
            for y in (top - height, top, bottom + 1 - height, bottom + 1)
            for x in (left, right + 1 - width)
        ] + [(right + 1, top), (left - width, top)]
        corners = np.maximum(np.minimum(starts, np.subtract(self._size, size)), 0)
        places = np.hstack([corners, corners + size - 1])
        hidden = _hidden(self._boxes, places)
        free = ~_hidden(self._tags, places).any(axis=0) & (hidden <= may_hide).all(axis=0)
        if not free.any():
            return None
        # Hiding a little of a large box is harmless, and keeps tags at their usual corner.
        place = places[free][np.maximum(hidden[:, free] - 0.1, 0).sum(axis=0).argmin()]
        self._tags = np.vstack([self._tags, place])
        return tuple(place.tolist())


def _hidden(shapes: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Returns the share of each shape that a tag would hide at each place, as `[shapes, places]`.

    Shapes that are far from all the places get no row.
    """
    left, top, right, bottom = shapes.T
    (x0, y0), (x1, y1) = places[:, :2].min(axis=0), places[:, 2:].max(axis=0)
    shapes = shapes[(left <= x1) & (x0 <= right) & (top <= y1) & (y0 <= bottom)]
    low, high = shapes[:, None, :2], shapes[:, None, 2:]
    shared = np.minimum(places[:, 2:], high) - np.maximum(places[:, :2], low) + 1
    return (np.maximum(shared, 0) / np.maximum(high - low + 1, 1)).prod(axis=-1)


@functools.lru_cache(maxsize=256)
def text_and_font(text: str, size: int) -> tuple[str, ImageFont.FreeTypeFont | ImageFont.ImageFont]:
    """Returns the text to draw and a font for it. Letters that no font has become escape codes.

    ASCII is drawn in Pillow's own font, and so looks the same on every machine.
    """
    text = printable(text)
    if not text.isascii() and (face := _installed_face(text)):
        return text, ImageFont.truetype(face[0], size, index=face[1])
    return text.encode("ascii", "backslashreplace").decode(), ImageFont.load_default(size)


@functools.cache
def _installed_face(text: str) -> tuple[str, int] | None:
    """Returns the file and face index of an installed font with all of the text's letters."""
    if sys.platform != "win32":  # Windows has no fontconfig
        import fontconfig

        needed = set(text + " 0123456789.")
        codes = " ".join(f"{ord(letter):x}" for letter in sorted(needed))
        pattern = f"sans-serif:scalable=true:color=false:charset={codes}"
        best = fontconfig.match(pattern, select=("file", "index", "charset"))
        if best and all(letter in best["charset"] for letter in needed):
            return best["file"], best["index"]
    log.warning("No font here can write %r, so images show escape codes. Try Noto Sans.", text)
    return None
