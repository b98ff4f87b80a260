"""Measures ground truth on the host: its table, areas and IoUs, and which objects priors reach."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from ssd_jax.core.priors import PriorSpec
from ssd_jax.data.example import Example

REACH = 0.5  # the IoU from which a prior is matched without being forced

Item = TypeVar("Item")
Key = TypeVar("Key")


class Labelled(NamedTuple):
    """The ground-truth objects of some examples, a row for each, without the crowd boxes."""

    owners: np.ndarray  # [n]: the index of each object's example
    rows: np.ndarray  # [n]: the object's index within its example
    labels: np.ndarray  # [n]
    boxes: np.ndarray  # [n, 4] corners, in fractions of the image and clipped to it
    pixels: np.ndarray  # [n, 2]: (width, height) as labelled

    @classmethod
    def of(cls, examples: Sequence[Example]) -> "Labelled":
        """Returns the table of these examples' objects, in their order."""
        owners = np.repeat(np.arange(len(examples)), [len(e.labels) for e in examples])
        labels = np.concatenate([np.zeros(0, int), *(e.labels for e in examples)])
        boxes = np.concatenate([np.zeros((0, 4)), *(e.boxes for e in examples)])
        trained = ~np.concatenate([np.zeros(0, bool), *(e.crowd for e in examples)])
        frames = np.reshape([(e.width, e.height) * 2 for e in examples], (-1, 4))[owners]
        rows = np.arange(len(owners)) - np.searchsorted(owners, owners)
        columns = owners, rows, labels, (boxes / frames).clip(0, 1), boxes[:, 2:] - boxes[:, :2]
        return cls(*(column[trained] for column in columns))

    @property
    def shares(self) -> np.ndarray:
        """Returns each object's (width, height) in fractions of its image."""
        return self.boxes[:, 2:] - self.boxes[:, :2]


def group_by(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Returns the items that have each key. Keys and items keep the order in which they came.

    >>> group_by(["cat", "ox", "dog"], len)
    {3: ['cat', 'dog'], 2: ['ox']}
    """
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def grouped(keys: np.ndarray) -> dict[int, np.ndarray]:
    """Returns, for each distinct key in sorted order, the indices at which it occurs.

    >>> grouped(np.array([7, 2, 7]))
    {2: array([1]), 7: array([0, 2])}
    """
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    return dict(zip(distinct.tolist(), np.split(order, starts)[1:], strict=True))


def area(boxes: np.ndarray) -> np.ndarray:
    """Returns the areas of boxes that are given as `[..., 4]` corners."""
    return np.maximum(boxes[..., 2:] - boxes[..., :2], 0).prod(axis=-1)


def intersection(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Returns the `[n, m]` areas that the boxes of two sets of corners share."""
    width, height = (
        np.minimum(a[:, None, axis + 2], b[:, axis + 2]) - np.maximum(a[:, None, axis], b[:, axis])
        for axis in (0, 1)
    )
    return np.maximum(width, 0) * np.maximum(height, 0)


def iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Returns the `[n, m]` IoUs of two sets of corners, in any unit.

    `ssd_jax.iou` would compile anew for each number of boxes.
    """
    shared = intersection(a, b)
    return shared / np.maximum(area(a)[:, None] + area(b) - shared, 1e-12)


def reach(objects: Labelled, inputs: np.ndarray, priors: PriorSpec) -> tuple[np.ndarray, str]:
    """Returns a mask of the objects that some prior can match, and that condition in words.

    `inputs` holds each object's (width, height) in pixels of the network's input. Priors that are
    points match an object that they lie in, so it must be as wide as their spacing. The paper's
    priors match by IoU.
    """
    if not priors.in_pixels:
        return best_overlaps(objects.boxes, priors) >= REACH, f"an IoU of {REACH} with a prior"
    down, across = priors.levels[0].step
    wide_enough = (inputs / (across, down)).min(axis=1).round(6) >= 1
    return wide_enough, f"sides of {max(down, across):g} pixels, the distance between priors"


def best_overlaps(boxes: np.ndarray, priors: PriorSpec) -> np.ndarray:
    """Returns each box's highest IoU with any unclipped prior, for `[n, 4]` corners in fractions.

    Among priors of one shape the nearest overlaps most, so only 30 of SSD300's 8,732 are compared.
    """
    pixels = (boxes * np.tile(priors.image_size[::-1], 2)).T
    low, high = np.ascontiguousarray(pixels[:2]), np.ascontiguousarray(pixels[2:])
    areas = (high - low).prod(axis=0)
    best = np.zeros(len(boxes))
    for level in priors.levels:
        step, cells = np.array(level.step)[::-1, None], np.array(level.cells)[::-1, None]
        centers = (((low + high) / 2 // step).clip(0, cells - 1) + 0.5) * step
        for shape in np.array(level.shapes)[:, :, None]:
            sides = np.minimum(high, centers + shape / 2) - np.maximum(low, centers - shape / 2)
            shared = sides.clip(0).prod(axis=0)
            best = np.maximum(best, shared / (areas + shape.prod() - shared))
    return best
