"""Finds images that look alike, in time that grows only in proportion to their number."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ssd_jax.data import thumbnails
from ssd_jax.data.example import Example
from ssd_jax.data.sizes import grouped

_WINDOW = 128  # an image is compared with at least this many on either side, in each sort order


class Signature(NamedTuple):
    """The signature of an image: all that is needed to recognize its copies."""

    name: str
    digest: str
    thumbnail: bytes  # or a sketch; empty where the image was never decoded
    size: tuple[int, int]
    boxes: np.ndarray  # [n, 4] corners in fractions of the image

    @classmethod
    def of(cls, example: Example) -> "Signature":
        """Returns the signature of an example's image."""
        height, width = int(example.height), int(example.width)
        boxes = example.boxes / (width, height, width, height)
        return cls(example.name, example.digest, example.thumbnail, (height, width), boxes)

    @property
    def is_sketch(self) -> bool:
        return len(self.thumbnail) == thumbnails.SKETCH_BYTES

    def turned(self, turn: int) -> "Signature":
        """Returns this image with its boxes in one of the `thumbnails.TURNS`."""
        size, corners = self.size, self.boxes.reshape(-1, 2, 2).copy()
        if turn & 4:
            size, corners = size[::-1], corners[..., ::-1]
        for axis in (0, 1):
            if turn & (1 << axis):
                corners[..., axis] = 1 - corners[:, ::-1, axis]
        thumbnail = thumbnails.turn_thumbnail(self.thumbnail, turn)
        return Signature(self.name, self.digest, thumbnail, size, corners.reshape(-1, 4))


@dataclasses.dataclass
class Gallery:
    """The signatures of decoded images, with cached features for searching among them."""

    pictures: Sequence[Signature]

    @functools.cached_property
    def colours(self) -> np.ndarray:
        """Returns `[n, 192]`: each image as 8x8 RGB values, minus their mean."""
        small = thumbnails.colours(thumbnails.stack(p.thumbnail for p in self.pictures))
        rows = small[:, ::2].astype(np.uint16) + small[:, 1::2]
        values = (rows[:, :, ::2] + rows[:, :, 1::2]).reshape(-1, 192).astype(np.float32) / 4
        return values - values.mean(axis=1, keepdims=True)

    @functools.cached_property
    def looks(self) -> np.ndarray:
        """Each image's 8×8 colours as a unit vector with no mean, so exposure does not count."""
        return self.colours / np.linalg.norm(self.colours, axis=1, keepdims=True).clip(1)

    @functools.cached_property
    def mean_boxes(self) -> np.ndarray:
        """Returns `[n, 4]`: the mean of each image's boxes, or zeros if it has none."""
        sums = [p.boxes.sum(axis=0) / max(len(p.boxes), 1) for p in self.pictures]
        return np.array(sums, np.float32).reshape(-1, 4)

    @functools.cached_property
    def keys(self) -> list[np.ndarray]:
        """Returns several sort keys, in at least one of which similar images lie close together.

        Eight are the perceptual hash, with each of its bytes first in turn. The images of a fixed
        camera all have similar hashes, so the last key is the position of the objects.
        """
        greys = thumbnails.greys(thumbnails.stack(p.thumbnail for p in self.pictures))
        hashes = perceptual_hashes(greys)
        turns = [np.roll(hashes, turn, axis=1).view(">u8")[:, 0] for turn in range(8)]
        return [*(turn.astype(np.uint64) for turn in turns), self.mean_boxes.sum(axis=1)]


def slopes(pictures: Sequence[Signature]) -> np.ndarray:
    """Returns `[n, TURNS]`: how much each turn of each image brightens down and to the right.

    The unit is grey levels. An image and its flipped or turned copy are steepest in the turns that
    make them alike, so a search needs to compare only those.
    """
    line = np.linspace(-1, 1, thumbnails.SIDE, dtype=np.float32)
    ramp = (2 * line[:, None] + line).ravel()
    cells = np.arange(ramp.size).reshape(thumbnails.SIDE, thumbnails.SIDE)
    weights = np.zeros((ramp.size, thumbnails.TURNS), np.float32)
    for turn in range(thumbnails.TURNS):
        weights[thumbnails.turn_grid(cells, turn).ravel(), turn] = ramp / np.abs(ramp).sum()
    greys = thumbnails.stack(p.thumbnail for p in pictures)[:, : ramp.size]
    return np.concatenate([part @ weights for part in np.array_split(greys, len(greys) // 256 + 1)])


def perceptual_hashes(greys: np.ndarray) -> np.ndarray:
    """Returns an 8-byte hash for each of `[n, 32, 32]` grey thumbnails.

    Its bits say which of the 8x8 lowest cosine frequencies exceed their median.
    """
    places = (np.arange(thumbnails.SIDE) + 0.5) / thumbnails.SIDE
    waves = np.cos(np.pi * np.arange(8)[:, None] * places).astype(np.float32)
    parts = [waves @ part @ waves.T for part in np.array_split(greys, len(greys) // 256 + 1)]
    # In a plain image most are 0, and rounding errors would decide.
    lowest = np.concatenate(parts).reshape(-1, 64).round()
    return np.packbits(lowest > np.median(lowest, axis=1, keepdims=True), axis=1)


def candidates(queries: Gallery, known: Gallery) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields indices of some queries, with those of the known images to compare them with.

    In small galleries every pair is compared, and in large ones the neighbours in each of `keys`.
    """
    count, total = len(queries.pictures), len(known.pictures)
    if not count or not total:
        return
    if min(count, total) <= 8 * _WINDOW:  # comparing with all is then quicker than hashing
        for start in range(0, count, _WINDOW):
            yield np.arange(start, min(start + _WINDOW, count)), np.arange(total)
        return
    for asked, stored in zip(queries.keys, known.keys, strict=True):
        order = np.argsort(stored, kind="stable")
        places = np.searchsorted(stored[order], asked) // _WINDOW
        for place, rows in grouped(places).items():
            yield rows, order[max(place - 1, 0) * _WINDOW : (place + 2) * _WINDOW]


def squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the `[n, m]` squared Euclidean distances between `[n, d]` and `[m, d]` rows."""
    first, second = first - second[0], second - second[0]  # keeps small differences exact
    distances = -2 * first @ second.T
    distances += np.vecdot(first, first)[:, None]
    distances += np.vecdot(second, second)
    return distances
