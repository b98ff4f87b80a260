"""Tiny versions of an image, by which its copies are recognized.

A thumbnail has 32x32 greys and 16x16 colours, and stays in memory. A sketch has 8x8 greys and 2x2
colours, too few to make anything out, so it may be stored in a run.
"""

import functools
from collections.abc import Iterable

import numpy as np
from PIL import Image

SIDE = 32
LEAST_DECODED = 64  # pixels a side
BYTES = SIDE**2 + 3 * (SIDE // 2) ** 2
SKETCH_BYTES = 8**2 + 3 * 2**2
TURNS = 8  # the flips and quarter turns of an image, of which number 0 changes nothing


def make_thumbnail(pixels: np.ndarray, size: tuple[int, int]) -> bytes:
    """Returns the thumbnail of an image whose full (height, width) is `size`.

    The JPEG decoder may already have shrunk `pixels` by a power of two.
    """
    image = Image.fromarray(pixels)
    factor = round(size[1] / image.width)
    if factor == 1:  # shrink it likewise, which is quick, and makes a PNG and its JPEG agree
        factor = next((n for n in (8, 4, 2) if min(size) >= n * LEAST_DECODED), 1)
        image = image.reduce(factor)
    filled = (0, 0, size[1] / factor, size[0] / factor)  # the last pixels may overhang
    small = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, filled)
    return small.convert("L").tobytes() + small.reduce(2).tobytes()


def make_sketch(thumbnail: bytes) -> bytes:
    """Returns a thumbnail shrunk to 8×8, the sketch that runs and model files store."""
    values = np.frombuffer(thumbnail, np.uint8)
    grey, colour = Image.fromarray(greys(values)), Image.fromarray(colours(values))
    return grey.reduce(SIDE // 8).tobytes() + colour.reduce(SIDE // 4).tobytes()


def sketch_gap(first: bytes, second: bytes) -> float:
    """Returns the largest difference between two sketches, in which a colour's counts half.

    It is taken on the stored values, because enlarging them adds up to two levels of rounding.
    """
    gaps = np.abs(np.subtract(list(first), list(second)))
    return float(max(gaps[: 8**2].max(), gaps[8**2 :].max() / 2))


def turn_grid(grid: np.ndarray, turn: int) -> np.ndarray:
    """Returns `[height, width, ...]` values in one of the `TURNS`.

    Bit 4 of `turn` swaps the axes. Then bit 1 reverses x, and bit 2 reverses y.
    """
    grid = grid.swapaxes(0, 1) if turn & 4 else grid
    return grid[:: -1 if turn & 2 else 1, :: -1 if turn & 1 else 1]


def turn_thumbnail(thumbnail: bytes, turn: int) -> bytes:
    """Returns the thumbnail or the sketch of the image in one of the `TURNS`."""
    return np.frombuffer(thumbnail, np.uint8).take(_turned_order(len(thumbnail), turn)).tobytes()


@functools.cache
def _turned_order(length: int, turn: int) -> np.ndarray:
    """Returns the permutation of a thumbnail's or sketch's bytes that applies a turn."""
    grey_side, colour_side = (SIDE, SIDE // 2) if length == BYTES else (8, 2)
    grey, colour = np.split(np.arange(length), [grey_side**2])
    grids = grey.reshape(grey_side, grey_side), colour.reshape(colour_side, colour_side, 3)
    return np.concatenate([turn_grid(grid, turn).ravel() for grid in grids])


def stack(thumbnails: Iterable[bytes]) -> np.ndarray:
    """Returns thumbnails as one uint8 `[n, BYTES]` array. Sketches are enlarged to that size."""
    whole = (each if len(each) == BYTES else _enlarge(each) for each in thumbnails)
    return np.frombuffer(b"".join(whole), np.uint8).reshape(-1, BYTES)


def _enlarge(sketch: bytes) -> bytes:
    grey = Image.frombytes("L", (8, 8), sketch).resize((SIDE, SIDE))
    colour = Image.frombytes("RGB", (2, 2), sketch[8**2 :]).resize((SIDE // 2, SIDE // 2))
    return grey.tobytes() + colour.tobytes()


def greys(thumbnails: np.ndarray) -> np.ndarray:
    """Returns the `[..., 32, 32]` grey part of `[..., BYTES]` thumbnails."""
    return thumbnails[..., : SIDE**2].reshape(*thumbnails.shape[:-1], SIDE, SIDE)


def colours(thumbnails: np.ndarray) -> np.ndarray:
    """Returns the `[..., 16, 16, 3]` colour part of `[..., BYTES]` thumbnails."""
    return thumbnails[..., SIDE**2 :].reshape(*thumbnails.shape[:-1], SIDE // 2, SIDE // 2, 3)
