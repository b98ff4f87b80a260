"""The reference's method as plain sequential loops. Nothing here uses the package."""

import itertools
import math

import numpy as np


def voc_priors():
    """The corners of SSD300's priors for VOC."""
    sizes, boxes = (30, 60, 111, 162, 213, 264, 315), []
    levels = zip((38, 19, 10, 5, 3, 1), (8, 16, 32, 64, 100, 300), (4, 6, 6, 6, 4, 4), strict=True)
    for level, (cells, step, per_cell) in enumerate(levels):
        small, large = sizes[level], math.sqrt(sizes[level] * sizes[level + 1])
        shapes = [(small, small), (large, large)]
        shapes += [(small * math.sqrt(a), small / math.sqrt(a)) for a in (2, 1 / 2, 3, 1 / 3)]
        for row, column in itertools.product(range(cells), repeat=2):
            x, y = (column + 0.5) * step, (row + 0.5) * step
            boxes += [(x - w / 2, y - h / 2, x + w / 2, y + h / 2) for w, h in shapes[:per_cell]]
    return np.array(boxes) / 300


def overlaps_with(truths, priors):
    """`[n, P]` IoU in float64."""
    left, top, right, bottom = priors.T
    areas, rows = (right - left) * (bottom - top), []
    for x0, y0, x1, y1 in truths:
        width = np.maximum(np.minimum(right, x1) - np.maximum(left, x0), 0)
        height = np.maximum(np.minimum(bottom, y1) - np.maximum(top, y0), 0)
        shared = width * height
        rows.append(shared / (areas + (x1 - x0) * (y1 - y0) - shared))
    return np.array(rows)


def match(overlaps, threshold=0.5):
    """The truth of each prior, or -1 for background."""
    truth_of = np.full(overlaps.shape[1], -1)
    remaining = overlaps.copy()
    for _ in overlaps:
        truth, prior = np.unravel_index(remaining.argmax(), remaining.shape)
        if remaining[truth, prior] <= 0:
            break
        truth_of[prior] = truth
        remaining[truth, :] = remaining[:, prior] = -1
    for prior in np.flatnonzero(overlaps.max(axis=0) >= threshold):
        if truth_of[prior] == -1:
            truth_of[prior] = overlaps[:, prior].argmax()
    return truth_of


def iou(a, b):
    width, height = min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])
    if width <= 0 or height <= 0:
        return 0.0
    areas = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1])
    return width * height / (areas - width * height)


def random_window(random):
    scale = random.uniform(0.3, 1)
    aspect = min(max(random.uniform(0.5, 2), scale**2), 1 / scale**2)
    width, height = scale * math.sqrt(aspect), scale / math.sqrt(aspect)
    x, y = random.uniform(0, 1 - width), random.uniform(0, 1 - height)
    return x, y, x + width, y + height


def augment(random, boxes):
    """Zooms out, crops and flips. Gives the window in the picture, the flip and the boxes left."""
    zoom = random.uniform(1, 4) if random.random() < 0.5 else 1
    dx, dy = random.uniform(0, zoom - 1), random.uniform(0, zoom - 1)
    boxes = [
        ((x0 + dx) / zoom, (y0 + dy) / zoom, (x1 + dx) / zoom, (y1 + dy) / zoom)
        for x0, y0, x1, y1 in boxes
    ]

    offers = [(0, 0, 1, 1), random_window(random)]
    for least in (0.1, 0.3, 0.5, 0.7, 0.9):
        for _ in range(50):
            window = random_window(random)
            if any(iou(window, box) >= least for box in boxes):
                offers.append(window)
                break
    left, top, right, bottom = random.choice(offers)

    flipped, kept = random.random() < 0.5, []
    for x0, y0, x1, y1 in boxes:
        if left <= (x0 + x1) / 2 <= right and top <= (y0 + y1) / 2 <= bottom:
            x0, x1 = ((min(max(x, left), right) - left) / (right - left) for x in (x0, x1))
            y0, y1 = ((min(max(y, top), bottom) - top) / (bottom - top) for y in (y0, y1))
            kept.append((1 - x1, y0, 1 - x0, y1) if flipped else (x0, y0, x1, y1))
    window = left * zoom - dx, top * zoom - dy, right * zoom - dx, bottom * zoom - dy
    return window, flipped, kept
