"""A picture as overlapping tiles, and the tiles' detections as the picture's."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ssd_jax.core.priors import Size
from ssd_jax.core.structs import Detections
from ssd_jax.inference.overlaps import area, duplicates, iou
from ssd_jax.models import Blueprint, DetectionSettings
from ssd_jax.models.preprocess import MULTIPLE, resize
from ssd_jax.models.ssd import fit_priors

LONGEST_SIDE = 960  # of a tile, unless its overlap needs more. 1280 takes 600 MiB more.
_GAP, _GREY = 16, 115  # between a picture and its repetition
_EDGE = 0.02  # of a tile: a box this near its edge may be cut by it


class Span(NamedTuple):
    """A tile along one axis, in the picture's pixels."""

    start: int
    stop: int
    low: float  # from here to `high`, it is further from this tile's edges than from any other's
    high: float


class Found(NamedTuple):
    """Detections in the picture's pixels."""

    boxes: np.ndarray
    labels: np.ndarray
    scores: np.ndarray


@dataclasses.dataclass(frozen=True)
class Layout:
    """How the network sees one picture. A whole picture is a single tile."""

    picture: Size
    size: Size  # of the network's input
    filled: Size  # the part of it that a tile takes
    rows: Sequence[Span]
    columns: Sequence[Span]

    @classmethod
    def whole(cls, picture: Size, size: Size) -> "Layout":
        """The picture, resized to one input."""
        rows, columns = ([Span(0, side, 0, side)] for side in picture)
        return cls(picture, size, size, rows, columns)

    @classmethod
    def tiled(cls, picture: Size, zoom: Sequence[float], blueprint: Blueprint) -> "Layout":
        """The picture with its (height, width) multiplied by `zoom`, in tiles of few sizes."""
        preprocess = blueprint.preprocess
        zoomed = np.multiply(picture, zoom)
        if blueprint.priors.in_pixels:
            # No object is larger than what training saw at once, so each lies whole in some tile.
            overlap = (not preprocess.sees_scenes and preprocess.window) or preprocess.size
            height, width = map(_tile_side, zoomed, overlap)
        else:
            height, width = preprocess.size
            overlap = height // 2, width // 2
        rows, columns = map(_spans, picture, zoom, (height, width), overlap)
        filled = np.clip(zoomed.round(), 1, (height, width)).astype(int).tolist()
        return cls(picture, (height, width), tuple(filled), rows, columns)

    @property
    def is_whole(self) -> bool:
        """Whether the picture is one input, and fills it."""
        return len(self.rows) == len(self.columns) == 1 and self.filled == self.size

    @property
    def tiles(self) -> list[tuple[Span, Span]]:
        """Row by row."""
        return list(itertools.product(self.rows, self.columns))

    def cut(self, pixels: np.ndarray, tile: tuple[Span, Span], antialias: bool) -> np.ndarray:
        """The network's input for a tile."""
        row, column = tile
        part = pixels[row.start : row.stop, column.start : column.stop]
        part = resize(part, self.filled, antialias=antialias)
        if self.filled == self.size:
            return part
        # A wide plain border would shift the statistics of group norm, so the picture repeats.
        down, across = np.subtract(self.size, self.filled).clip(max=_GAP)
        part = np.pad(part, ((0, down), (0, across), (0, 0)), constant_values=_GREY)
        down, across = np.subtract(self.size, part.shape[:2])
        return np.pad(part, ((0, down), (0, across), (0, 0)), "wrap")

    def join(self, detections: Iterable[Detections], blueprint: Blueprint) -> Found:
        """The picture's detections, best first, from those of its tiles in their order."""
        if self.is_whole:
            boxes, labels, scores, valid = map(np.asarray, next(iter(detections)))
            boxes = blueprint.preprocess.invert(boxes[valid], self.picture)
            return Found(boxes, labels[valid], scores[valid])
        tiles, settings = self.tiles, blueprint.detection
        found = [self._place(each, tile) for each, tile in zip(detections, tiles, strict=True)]
        columns = len(self.columns)
        for index, tile in enumerate(tiles):
            row, column = divmod(index, columns)
            for down, across in (0, 1), (1, -1), (1, 0), (1, 1):
                if row + down < len(self.rows) and 0 <= column + across < columns:
                    other = index + down * columns + across
                    found[index], found[other] = _settle(
                        (found[index], found[other]), (tile, tiles[other]), settings
                    )
        boxes, labels, scores = map(np.concatenate, zip(*found, strict=True))
        order = np.argsort(-scores, kind="stable")
        # Boxes that were clipped to a tile, or extended over a seam, may now overlap others.
        groups = np.zeros_like(labels) if settings.across_classes else labels
        order = order[~duplicates(boxes[order], groups[order], settings.nms_threshold)]
        return Found(boxes[order], labels[order], scores[order])

    def _place(self, found: Detections, tile: tuple[Span, Span]) -> Found:
        """Keeps the boxes whose centre is this tile's to answer for, or nearly so."""
        (row, column), corners = tile, _corners(tile)
        extent = (corners[2:] - corners[:2]) * np.divide(self.size, self.filled)[::-1]
        boxes = np.asarray(found.boxes) * np.tile(extent, 2).astype(np.float32)
        boxes += np.tile(corners[:2], 2)
        centres, sides = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
        # Two tiles may each put a centre on the other's side, so both keep the near ones.
        near = centres + sides / 4 >= (column.low, row.low)
        near &= centres - sides / 4 <= (column.high, row.high)
        kept = np.asarray(found.valid) & (near & (centres <= corners[2:])).all(axis=1)
        return Found(_clip(boxes[kept], corners), found.labels[kept], found.scores[kept])  # type: ignore[arg-type]


def resized(blueprint: Blueprint, size: Size) -> Blueprint:
    """The same weights for another input, with caps that grow with its area."""
    growth = max(round(math.prod(size) / math.prod(blueprint.preprocess.size)), 1)
    caps = blueprint.detection
    return dataclasses.replace(
        blueprint,
        preprocess=dataclasses.replace(blueprint.preprocess, size=size),
        priors=fit_priors(blueprint.priors, blueprint.backbone, blueprint.neck, size),
    ).with_detection(
        max_per_class=growth * caps.max_per_class, max_detections=growth * caps.max_detections
    )


def _tile_side(length: float, overlap: int) -> int:
    short = -(-2 * overlap // MULTIPLE) * MULTIPLE
    return short if length <= short else max(short, min(2 * short, LONGEST_SIDE))


def _spans(length: int, zoom: float, side: int, overlap: int) -> list[Span]:
    """As few as give the overlap, spread evenly.

    >>> _spans(1000, 0.5, side=300, overlap=100)
    [Span(start=0, stop=600, low=0, high=500.0), Span(start=400, stop=1000, low=500.0, high=1000)]
    """
    extent = min(max(round(side / zoom), 1), length)
    count = 1 + math.ceil((length - extent) / (extent * (1 - overlap / side)) - 1e-9)
    starts = np.linspace(0, length - extent, count).round().astype(int).tolist()
    middles = [(before + extent + after) / 2 for before, after in itertools.pairwise(starts)]
    limits = itertools.pairwise([0, *middles, length])
    return [Span(at, at + extent, *own) for at, own in zip(starts, limits, strict=True)]


def _settle(
    found: tuple[Found, Found], tiles: Sequence[tuple[Span, Span]], settings: DetectionSettings
) -> list[Found]:
    """Suppression between two tiles, by as much of each box as both of them see."""
    corners = [_corners(tile) for tile in tiles]
    shared = np.concatenate([np.maximum(*corners)[:2], np.minimum(*corners)[2:]])
    seen = [_clip(each.boxes, shared) for each in found]
    rows = [np.flatnonzero(area(boxes) > 0) for boxes in seen]
    same = iou(seen[0][rows[0]], seen[1][rows[1]]) > settings.nms_threshold
    if not settings.across_classes:
        same &= found[0].labels[rows[0], None] == found[1].labels[rows[1]]
    pairs = np.column_stack([own[at] for own, at in zip(rows, np.nonzero(same), strict=True)])
    scores = np.column_stack([each.scores[at] for each, at in zip(found, pairs.T, strict=True)])
    kept = [np.ones(len(each.scores), bool) for each in found]
    for index in np.lexsort((-scores.min(axis=1), -scores.max(axis=1))):
        pair, best = pairs[index], int(scores[index].argmax())
        if kept[0][pair[0]] and kept[1][pair[1]]:
            kept[1 - best][pair[1 - best]] = False
            box, rival = found[best].boxes[pair[best]], found[1 - best].boxes[pair[1 - best]]
            # Where the better box ends at its tile's edge, the other tile sees how far it goes.
            cut = abs(box - corners[best]) <= _EDGE * np.tile(
                corners[best][2:] - corners[best][:2], 2
            )
            further = np.concatenate([rival[:2] < box[:2], rival[2:] > box[2:]])
            box[cut & further] = rival[cut & further]
    return [Found(*(x[own] for x in each)) for each, own in zip(found, kept, strict=True)]


def _corners(tile: tuple[Span, Span]) -> np.ndarray:
    row, column = tile
    return np.array([column.start, row.start, column.stop, row.stop], np.float32)


def _clip(boxes: np.ndarray, corners: np.ndarray) -> np.ndarray:
    return boxes.clip(np.tile(corners[:2], 2), np.tile(corners[2:], 2))
