"""The intensity range (`tones`) of images of more than 8 bits: which values are black and white."""

import math
from collections.abc import Iterable

import numpy as np

from ssd_jax.data.example import Example, Tones

_ODD_IMAGES = 0.02  # the share of darkest and of brightest images that may be clipped
_NO_DATA = -9999  # this and lower mark gaps in elevation and satellite rasters


def choose_tones(examples: Iterable[Example]) -> Tones | None:
    """Returns one intensity range for the 16-bit and float images, or None if there are none."""
    ranges = [example.tones for example in examples if example.tones]
    if not ranges:
        return None
    lows, highs = np.sort(ranges, axis=0).T
    odd = int(len(ranges) * _ODD_IMAGES)
    low, high = float(lows[odd]), float(highs[-1 - odd])
    top = 2.0 ** max(math.ceil(math.log2(max(high, 0) + 1)), 1) - 1  # as 4095 for 12 bits
    if low >= 0 and high - low > top / 2:  # well exposed, so take the camera's whole range
        return 0.0, top
    return low, high if high > low else low + 1


def own_tones(values: np.ndarray) -> Tones:
    """Returns one image's intensity range, ignoring dead and hot pixels, borders and missing data.

    >>> image = np.full((6, 6), 300, np.uint16)
    >>> image[:2, :2], image[4, 4] = 3900, 60000
    >>> own_tones(image)
    (300.0, 3900.0)
    """
    gaps = ~np.isfinite(values) | (values <= _NO_DATA)
    fill = (values == 0) | (values == 65535)
    if (blank := gaps | fill).mean() > 0.5:  # a black background, and not a border
        blank = gaps
    if blank.all():
        return 0.0, 0.0
    if blank.any():
        values = np.where(blank, values.flat[blank.argmin()], values)
    low = high = values
    if min(values.shape[:2]) > 1:  # a value counts where a square of four pixels reaches it
        low, high = np.maximum(values[1:], values[:-1]), np.minimum(values[1:], values[:-1])
        low, high = np.maximum(low[:, 1:], low[:, :-1]), np.minimum(high[:, 1:], high[:, :-1])
    ends = float(low.min()), float(high.max())
    return ends if ends[0] < ends[1] else (float(values.min()), float(values.max()))


def apply_tones(values: np.ndarray, tones: Tones | None) -> np.ndarray:
    """Returns the values as uint8, with the intensity range `tones` spread over 0 to 255.

    Without a range, integers are taken to span 16 bits, and floats their own range.

    >>> apply_tones(np.array([0, 1000, 1200, 9000]), (1000, 2000)).tolist()
    [0, 0, 51, 255]
    """
    if tones is None and values.dtype.kind != "f":
        return (values.clip(0, 65535) >> 8).astype(np.uint8)
    low, high = tones or own_tones(values)
    levels = values.astype(np.float32).clip(low, high) - np.float32(low)
    levels *= np.float32(255 / (high - low or 1))
    if values.dtype.kind == "f":
        levels[np.isnan(levels)] = 0
    return levels.round().astype(np.uint8)
