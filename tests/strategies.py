"""Random boxes and objects. Sizes are fixed, so that each function compiles once."""

import itertools

import numpy as np
from hypothesis import strategies as st

from ssd_jax import pad_objects

rngs = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def random_boxes(rng, count, smallest=0.02, largest=0.6):
    size = rng.uniform(smallest, largest, (count, 2))
    corner = rng.uniform(0, 1 - size)
    return np.concatenate([corner, corner + size], axis=1).astype(np.float32)


def random_objects(rng, rows=8, classes=3):
    count = rng.integers(1, rows + 1)
    return pad_objects(random_boxes(rng, count), rng.integers(1, classes + 1, count), rows)


def plain_iou(a, b):
    width = max(min(a[2], b[2]) - max(a[0], b[0]), 0)
    height = max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - width * height
    return width * height / union


def most_overlap(boxes, labels):
    """Returns the highest IoU of two boxes of one class, leaving out boxes of no size."""
    rows = [row for row in zip(boxes.tolist(), labels.tolist(), strict=True) if _has_size(row[0])]
    pairs = itertools.combinations(rows, 2)
    return max((plain_iou(a, b) for (a, first), (b, second) in pairs if first == second), default=0)


def _has_size(box):
    return box[2] > box[0] and box[3] > box[1]
