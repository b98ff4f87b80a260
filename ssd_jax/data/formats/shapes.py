"""A data set that the package draws itself: circles, squares and triangles of any colour."""

import functools

import numpy as np
from PIL import Image, ImageDraw

from ssd_jax.data.example import Dataset, Example

CLASSES = ("circle", "square", "triangle")
SIZE = 256


def shapes_dataset(train: int = 1000, test: int = 200) -> Dataset:
    """Returns a data set of images with one to four shapes each.

    An image is drawn when it is asked for, and is the same every time.

    >>> shapes_dataset(train=3, test=1).splits["test"][0].image().shape
    (256, 256, 3)
    """
    examples = [_example(index) for index in range(train + test)]
    return Dataset(CLASSES, examples, {"train": examples[:train], "test": examples[train:]})


def _example(index: int) -> Example:
    """Returns the example with this index, whose shapes do not overlap."""
    rng = np.random.default_rng(index)
    placed: list[np.ndarray] = []
    for _ in range(rng.integers(2, 7)):
        side = rng.integers(SIZE // 6, SIZE // 2)
        corner = rng.integers(0, SIZE - side, 2)
        box = np.concatenate([corner, corner + side])
        apart = all((box[:2] > other[2:]).any() or (box[2:] < other[:2]).any() for other in placed)
        if apart and len(placed) < 4:
            placed.append(box)
    boxes = np.array(placed, float)
    labels = rng.integers(1, len(CLASSES) + 1, len(boxes), np.int32)
    image = functools.partial(_draw, int(rng.integers(2**31)), boxes, labels)
    no = np.zeros(len(boxes), bool)
    return Example(f"shapes_{index:04}", image, SIZE, SIZE, boxes, labels, no, no)


def _draw(seed: int, boxes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns the pixels of an image with these shapes, in random colours on a light background."""
    rng = np.random.default_rng(seed)
    clouds = Image.fromarray(rng.integers(170, 256, (3, 3, 3), np.uint8))
    image = clouds.resize((SIZE, SIZE), Image.Resampling.BILINEAR)
    pen = ImageDraw.Draw(image)
    for (left, top, right, bottom), label in zip(boxes - (0, 0, 1, 1), labels, strict=True):
        color = tuple(rng.permutation(rng.integers(0, (80, 160, 256))).tolist())
        if CLASSES[label - 1] == "circle":
            pen.ellipse((left, top, right, bottom), color)
        elif CLASSES[label - 1] == "square":
            pen.rectangle((left, top, right, bottom), color)
        else:
            pen.polygon([((left + right) / 2, top), (right, bottom), (left, bottom)], color)
    return np.asarray(image)
