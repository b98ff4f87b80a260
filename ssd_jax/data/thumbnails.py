"""The little that is kept of each picture to recognize it by.

A thumbnail has 32x32 greys and 16x16 colours, and stays in memory. A sketch has 8x8 greys and 2x2
colours, too few to make anything out, and may be stored.
"""

from collections.abc import Iterable

import numpy as np
from PIL import Image

SIDE = 32
LEAST_DECODED = 64  # pixels a side
BYTES = SIDE**2 + 3 * (SIDE // 2) ** 2
SKETCH_BYTES = 8**2 + 3 * 2**2


def make_thumbnail(pixels: np.ndarray, size: tuple[int, int]) -> bytes:
    """For a picture of `size` (height, width), which the JPEG decoder may have shrunk."""
    image = Image.fromarray(pixels)
    factor = round(size[1] / image.width)
    if factor == 1:  # shrink it likewise, which is quick, and makes a PNG and its JPEG agree
        factor = next((n for n in (8, 4, 2) if min(size) >= n * LEAST_DECODED), 1)
        image = image.reduce(factor)
    filled = (0, 0, size[1] / factor, size[0] / factor)  # the last pixels may overhang
    small = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, filled)
    return small.convert("L").tobytes() + small.reduce(2).tobytes()


def make_sketch(thumbnail: bytes) -> bytes:
    values = np.frombuffer(thumbnail, np.uint8)
    grey, colour = Image.fromarray(greys(values)), Image.fromarray(colours(values))
    return grey.reduce(SIDE // 8).tobytes() + colour.reduce(SIDE // 4).tobytes()


def stack(thumbnails: Iterable[bytes]) -> np.ndarray:
    """uint8 `[n, BYTES]`. A sketch gives a blurred thumbnail."""
    whole = (each if len(each) == BYTES else _enlarge(each) for each in thumbnails)
    return np.frombuffer(b"".join(whole), np.uint8).reshape(-1, BYTES)


def _enlarge(sketch: bytes) -> bytes:
    grey = Image.frombytes("L", (8, 8), sketch).resize((SIDE, SIDE))
    colour = Image.frombytes("RGB", (2, 2), sketch[8**2 :]).resize((SIDE // 2, SIDE // 2))
    return grey.tobytes() + colour.tobytes()


def greys(thumbnails: np.ndarray) -> np.ndarray:
    """`[..., BYTES]` to `[..., 32, 32]`."""
    return thumbnails[..., : SIDE**2].reshape(*thumbnails.shape[:-1], SIDE, SIDE)


def colours(thumbnails: np.ndarray) -> np.ndarray:
    """`[..., BYTES]` to `[..., 16, 16, 3]`."""
    return thumbnails[..., SIDE**2 :].reshape(*thumbnails.shape[:-1], SIDE // 2, SIDE // 2, 3)
