"""The little that is kept of each picture to recognize it by: 32x32 greys and 16x16 colours."""

from collections.abc import Iterable

import numpy as np
from PIL import Image

SIDE = 32
BYTES = SIDE**2 + 3 * (SIDE // 2) ** 2


def make_thumbnail(pixels: np.ndarray, size: tuple[float, float] | None = None) -> bytes:
    """`size` is the (width, height) that the picture fills, if its last pixels overhang it."""
    small = Image.fromarray(pixels).resize(
        (SIDE, SIDE), Image.Resampling.BILINEAR, size and (0, 0, *size), reducing_gap=4
    )
    return small.convert("L").tobytes() + small.reduce(2).tobytes()


def stack(thumbnails: Iterable[bytes]) -> np.ndarray:
    """uint8 `[n, BYTES]`."""
    return np.frombuffer(b"".join(thumbnails), np.uint8).reshape(-1, BYTES)


def greys(thumbnails: np.ndarray) -> np.ndarray:
    """`[..., BYTES]` to `[..., 32, 32]`."""
    return thumbnails[..., : SIDE**2].reshape(*thumbnails.shape[:-1], SIDE, SIDE)


def colours(thumbnails: np.ndarray) -> np.ndarray:
    """`[..., BYTES]` to `[..., 16, 16, 3]`."""
    return thumbnails[..., SIDE**2 :].reshape(*thumbnails.shape[:-1], SIDE // 2, SIDE // 2, 3)
