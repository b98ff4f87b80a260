"""Whether an image is one network input or overlapping tiles, and how their detections are joined.

A large image may show more objects, or the same ones in more detail. Neither its size nor the
network's scores tell which, so `lay_out` takes the likelier for the run, and returns a warning.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ssd_jax.core.errors import UserError
from ssd_jax.core.priors import Size
from ssd_jax.core.structs import Detections, Prediction
from ssd_jax.data.sizes import area, iou
from ssd_jax.inference.overlaps import duplicates
from ssd_jax.models import Blueprint, Preprocess
from ssd_jax.models.preprocess import MULTIPLE, PictureSizes, resize

# An image is unusual if its area is above or below these multiples of the training images' range.
LARGER, SMALLER = 1.5, 1 / 3
FAR_LARGER = 6  # 4K video and 12 megapixels, beside 1080p, still count as one scene
PANORAMA = 4  # an image with this many times the usual aspect ratio is a panorama
MOST_AT_ONCE = 1600 * 1600  # pixels of a windowed run's input, which take about 1 GiB
MOST_IN_TILES = 500_000_000  # pixels of an image as the network sees it
LONGEST_SIDE = 960  # of a tile, unless its overlap needs more. 1280 takes 600 MiB more.
_GAP, _GREY = 16, 115  # the width and colour of the strip between an image and its repetition
_EDGE = 0.02  # a box within this share of a tile's side from its edge may be cut off by it


class Span(NamedTuple):
    """The extent of a tile along one axis, in the image's pixels."""

    start: int
    stop: int
    low: float  # this tile is responsible for objects whose centres lie from `low` to `high`
    high: float


Tile = tuple[Span, Span]  # its rows and its columns


@dataclasses.dataclass(frozen=True)
class Layout:
    """How one image is cut into network inputs. An image that is seen whole is a single tile."""

    image_size: Size
    size: Size  # of the network's input
    filled: Size  # the part of the input that a tile fills
    rows: Sequence[Span]
    columns: Sequence[Span]

    @classmethod
    def covering(cls, image_size: Size, zoom: np.ndarray, size: Size, overlap: Size) -> "Layout":
        """Returns the fewest tiles that cover an image.

        Args:
            image_size: The image's (height, width).
            zoom: The factors by which its height and width are resized.
            size: The size of a tile after resizing, which is the network's input.
            overlap: The least overlap of two neighbouring tiles, after resizing.
        """
        rows, columns = map(_spans, image_size, zoom.tolist(), size, overlap)
        height, width = np.clip((zoom * image_size).round(), 1, size).astype(int).tolist()
        return cls(image_size, size, (height, width), rows, columns)

    @property
    def is_whole(self) -> bool:
        """Returns whether the image is a single input, and fills it."""
        return len(self.rows) == len(self.columns) == 1 and self.filled == self.size

    @property
    def tiles(self) -> list[Tile]:
        """Returns the tiles, row by row."""
        return list(itertools.product(self.rows, self.columns))

    def cut(self, pixels: np.ndarray, tile: Tile, antialias: bool) -> np.ndarray:
        """Returns the network's input for one tile of an image."""
        row, column = tile
        part = pixels[row.start : row.stop, column.start : column.stop]
        part = resize(part, self.filled, antialias=antialias)
        if self.filled == self.size:
            return part
        # A wide plain border would shift the statistics of group norm, so the image repeats.
        down, across = np.subtract(self.size, self.filled).clip(max=_GAP)
        part = np.pad(part, ((0, down), (0, across), (0, 0)), constant_values=_GREY)
        down, across = np.subtract(self.size, part.shape[:2])
        return np.pad(part, ((0, down), (0, across), (0, 0)), "wrap")

    def join(self, detections: Iterable[Detections], blueprint: Blueprint) -> Prediction:
        """Returns the image's detections in pixels, best first, given those of each of `tiles`."""
        if self.is_whole:
            boxes, labels, scores, valid = map(np.asarray, next(iter(detections)))
            boxes = blueprint.preprocess.invert(boxes[valid], self.image_size)
            return Prediction(boxes, labels[valid], scores[valid], blueprint.classes)
        tiles, settings = self.tiles, blueprint.detection
        placed = [self._place(each, tile) for each, tile in zip(detections, tiles, strict=True)]
        boxes, labels, scores = map(np.concatenate, zip(*placed, strict=True))
        groups = np.zeros_like(labels) if settings.across_classes else labels
        ends = np.cumsum([len(own) for own, _, _ in placed])
        rows = np.split(np.arange(len(scores)), ends[:-1])
        for pair in self._neighbours():
            corners = [_corners(tiles[index]) for index in pair]
            rows[pair[0]], rows[pair[1]] = _suppress_across_seam(
                boxes, groups, scores, [rows[i] for i in pair], corners, settings.nms_threshold
            )
        order = np.concatenate(rows)
        order = order[np.argsort(-scores[order], kind="stable")]
        # Boxes that were clipped to a tile, or extended over a seam, may now overlap others.
        order = order[~duplicates(boxes[order], groups[order], settings.nms_threshold)]
        return Prediction(boxes[order], labels[order], scores[order], blueprint.classes)

    def _neighbours(self) -> Iterator[tuple[int, int]]:
        """Yields the indices in `tiles` of each two tiles that touch at a side or a corner."""
        rows, columns = len(self.rows), len(self.columns)
        for row, column in np.ndindex(rows, columns):
            for down, across in (0, 1), (1, -1), (1, 0), (1, 1):
                if row + down < rows and 0 <= column + across < columns:
                    yield row * columns + column, (row + down) * columns + column + across

    def _place(self, found: Detections, tile: Tile) -> tuple[Any, ...]:
        """Returns a tile's boxes, labels and scores, with the boxes in the image's pixels.

        A box is dropped if its centre lies clearly in a part that another tile is responsible for.
        """
        (row, column), corners = tile, _corners(tile)
        extent = (corners[2:] - corners[:2]) * np.divide(self.size, self.filled)[::-1]
        boxes = np.asarray(found.boxes) * np.tile(extent, 2).astype(np.float32)
        boxes += np.tile(corners[:2], 2)
        centres, sides = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
        # Two tiles may each put a centre on the other's side, so both keep the near ones.
        near = centres + sides / 4 >= (column.low, row.low)
        near &= centres - sides / 4 <= (column.high, row.high)
        kept = np.asarray(found.valid) & (near & (centres <= corners[2:])).all(axis=1)
        return _clip(boxes[kept], corners), found.labels[kept], found.scores[kept]


def lay_out(name: str, image_size: Size, blueprint: Blueprint) -> tuple[Layout, str]:
    """Returns the layout for an image of this (height, width), and a warning or an empty string.

    This is the only place that chooses the size of an input. The warning says that the scale was a
    guess. It begins with the image's `name`, and so does an error.
    """
    preprocess = blueprint.preprocess
    scale, note = _scale(name, image_size, preprocess)
    size = preprocess.input_for(image_size)
    zoom = whole = np.divide(size, image_size)
    if not isinstance(scale, str):
        zoom = scale * np.divide(preprocess.size, _sizes(preprocess).usual)
        if not (note or preprocess.pictures):
            note = (
                f"{name} is resized by {scale:g}, as this run does not know how large its training"
                " images were. For their scale, pass the factor that brought them to"
                f" {preprocess.size[1]}×{preprocess.size[0]}."
            )
    fits = not preprocess.window or math.prod(size) <= MOST_AT_ONCE
    if fits and abs(zoom / whole - 1).max() <= 0.05:
        return Layout.covering(image_size, whole, size, overlap=(0, 0)), note
    if (seen := math.prod(zoom * image_size)) > MOST_IN_TILES or zoom.max() > 64:
        raise UserError(
            f"{name} would be enlarged {zoom.max():.3g} times, to {seen:,.0f} pixels. The limits"
            f" are 64 and {MOST_IN_TILES:,}: take a lower --scale."
        )
    if blueprint.priors.in_pixels:
        # Objects are seldom larger than what training saw at once, so each lies whole in a tile.
        is_small = preprocess.sees_scenes and 4 * math.prod(preprocess.size) <= MOST_AT_ONCE
        overlap = (not is_small and preprocess.window) or preprocess.size
        height, width = map(_tile_side, zoom * image_size, overlap)
    else:
        height, width = preprocess.size
        overlap = height // 2, width // 2
    return Layout.covering(image_size, zoom, (height, width), overlap), note


def resized(blueprint: Blueprint, size: Size) -> Blueprint:
    """Returns the blueprint for another input size, with caps that grow with the input's area."""
    growth = max(round(math.prod(size) / math.prod(blueprint.preprocess.size)), 1)
    caps = blueprint.detection
    return blueprint.at_size(size, blueprint.preprocess.window).with_detection(
        max_per_class=growth * caps.max_per_class, max_detections=growth * caps.max_detections
    )


def _scale(name: str, image_size: Size, preprocess: Preprocess) -> tuple[float | str, str]:
    """Returns the scale for this image, and a warning if "auto" is unsure of it."""
    if preprocess.scale != "auto":
        return preprocess.scale, ""
    sizes, pixels = _sizes(preprocess), math.prod(image_size)
    # A run on small windows of images of one size knows its objects at only one size in pixels.
    fixed_scale = not preprocess.sees_scenes and sizes.most <= 2 * sizes.least
    shares = np.divide(image_size, sizes.usual)
    is_panorama = shares.max() > PANORAMA * shares.min() and max(image_size) > 2 * sizes.longest

    usual = f"{sizes.usual[1]}×{sizes.usual[0]}"
    against = "the training images have about" if preprocess.pictures else "the network takes"
    facts = f"{name} has {image_size[1]}×{image_size[0]} pixels, and {against} {usual}."
    if is_panorama or (fixed_scale and pixels > FAR_LARGER * sizes.most):
        scale = 1 if fixed_scale else float(f"{min(1 / shares.min(), 1):.2g}")
        return scale, (
            f"{facts} It is searched in tiles, as with --scale={scale:g}. For larger objects, take"
            " a lower --scale, or --scale=whole."
        )
    if pixels > LARGER * sizes.most or (fixed_scale and pixels < SMALLER * sizes.least):
        advice = (
            "If its objects have as many pixels as in training, as in a mosaic or a crop, pass"
            " --scale=1."
            if preprocess.pictures
            else "If that makes its objects too small, pass a factor to resize it by: --scale=0.5."
        )
        return "whole", f"{facts} It is resized as one scene, as with --scale=whole. {advice}"
    return "whole", ""


def _sizes(preprocess: Preprocess) -> PictureSizes:
    """Returns the sizes of the run's training images.

    If the run does not know them, the range is so wide that its own images stay whole.
    """
    most = math.prod(preprocess.size) * (5 if preprocess.window else 24)
    return preprocess.pictures or PictureSizes(preprocess.size, least=1, most=most, longest=8192)


def _tile_side(length: float, overlap: int) -> int:
    """Returns the side of a tile, in input pixels, for an image side of `length` after resizing.

    It is about twice the overlap, or up to four times if the image needs several tiles.
    """
    short = -(-2 * overlap // MULTIPLE) * MULTIPLE
    return short if length <= short else max(short, min(2 * short, LONGEST_SIDE))


def _spans(length: int, zoom: float, side: int, overlap: int) -> list[Span]:
    """Returns the fewest evenly spaced tiles along one axis that overlap by `overlap`.

    `length` is in the image's pixels. `side` and `overlap` are in pixels after resizing by `zoom`.

    >>> _spans(1000, 0.5, side=300, overlap=100)
    [Span(start=0, stop=600, low=0, high=500.0), Span(start=400, stop=1000, low=500.0, high=1000)]
    """
    extent = min(max(round(side / zoom), 1), length)
    count = 1 + math.ceil((length - extent) / (extent * (1 - overlap / side)) - 1e-9)
    starts = np.linspace(0, length - extent, count).round().astype(int).tolist()
    middles = [(before + extent + after) / 2 for before, after in itertools.pairwise(starts)]
    limits = itertools.pairwise([0, *middles, length])
    return [Span(at, at + extent, *own) for at, own in zip(starts, limits, strict=True)]


def _suppress_across_seam(
    boxes: np.ndarray,
    groups: np.ndarray,
    scores: np.ndarray,
    rows: Sequence[np.ndarray],
    corners: Sequence[np.ndarray],
    threshold: float,
) -> list[np.ndarray]:
    """Returns the rows that each of two tiles keeps, once an object that both found counts once.

    Boxes are compared by their parts in the area that both tiles see. A kept box that its tile's
    edge cuts off is extended, in place, to the end of the box that it suppresses.

    Args:
        boxes: `[k, 4]` corners of all tiles' detections, in the image's pixels.
        groups: `[k]`. A box suppresses only those of its own group.
        scores: `[k]`.
        rows: For each of the two tiles, the rows of its detections.
        corners: For each of the two tiles, its own corners.
        threshold: The IoU above which two boxes are of one object.
    """
    shared = np.concatenate([np.maximum(*corners)[:2], np.minimum(*corners)[2:]])
    first, second = (own[area(_clip(boxes[own], shared)) > 0] for own in rows)
    same = iou(_clip(boxes[first], shared), _clip(boxes[second], shared)) > threshold
    at = np.argwhere(same & (groups[first, None] == groups[second]))
    pairs, dropped = np.column_stack([first[at[:, 0]], second[at[:, 1]]]), set[int]()
    for pair in pairs[np.lexsort(-np.sort(scores[pairs]).T)].tolist():  # the best first
        if dropped.isdisjoint(pair):
            best = int(scores[pair].argmax())
            dropped.add(pair[1 - best])
            box, other, tile = boxes[pair[best]], boxes[pair[1 - best]], corners[best]
            cut = abs(box - tile) <= _EDGE * np.tile(tile[2:] - tile[:2], 2)
            further = np.concatenate([other[:2] < box[:2], other[2:] > box[2:]])
            box[cut & further] = other[cut & further]
    return [own[~np.isin(own, list(dropped))] for own in rows]


def _corners(tile: Tile) -> np.ndarray:
    row, column = tile
    return np.array([column.start, row.start, column.stop, row.stop], np.float32)


def _clip(boxes: np.ndarray, corners: np.ndarray) -> np.ndarray:
    return boxes.clip(np.tile(corners[:2], 2), np.tile(corners[2:], 2))
