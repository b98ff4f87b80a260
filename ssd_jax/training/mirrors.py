"""Whether flipping would turn one class into another, judged by how the objects look.

Each object is given the class of the most similar object in another image, once as it is and once
mirrored. Where mirroring moves many objects from one class to another, the two are mirror
images.
"""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from ssd_jax.data import Example, load_pixels
from ssd_jax.data.example import Tones
from ssd_jax.data.prefetch import prefetch

PER_CLASS, PER_IMAGE, MOST_IMAGES = 40, 4, 600
# Chance moves up to a quarter of a class to one that looks alike, but seldom as many back.
ONE_WAY, BOTH_WAYS = 0.5, 0.2
LEAST_COUNT = 8  # of both classes together
_SIDE, _CELLS, _DIRECTIONS = 32, 4, 8


class Mirrored(NamedTuple):
    """This `share` of the objects with one `label` pass for the `other` only when mirrored."""

    label: int
    other: int
    share: float


def find_mirrored(examples: Sequence[Example], tones: Tones | None = None) -> Mirrored | None:
    """Returns the pair of classes that flipping confuses most, or None if it confuses none."""
    sample = _sample(examples)
    labels = np.concatenate([example.labels[rows] for example, rows in sample])
    if len(set(labels)) < 2 or len(sample) < 2:
        return None

    def both_ways(job: tuple[Example, list[int]]) -> np.ndarray:
        crops = crops_of(*job, tones)
        return np.array([edges(crops), edges(crops[:, :, ::-1])], np.float32)

    views = list(prefetch(both_ways, sample, ahead=8))
    looks, moved = np.concatenate([plain for plain, _ in views]), np.zeros((labels.max() + 1,) * 2)
    images = np.repeat(np.arange(len(sample)), [len(rows) for _, rows in sample])
    for image, seen in enumerate(views):
        own = images == image
        plain, mirrored = labels[np.where(own, -np.inf, seen @ looks.T).argmax(axis=2)]
        np.add.at(moved, (labels[own], mirrored), 1)
        np.add.at(moved, (labels[own], plain), -1)
    np.fill_diagonal(moved, 0)
    shares = moved / np.bincount(labels).clip(1)[:, None]
    sure = (shares >= ONE_WAY) | (np.minimum(shares, shares.T) >= BOTH_WAYS)
    shares = np.where(sure & (moved + moved.T >= LEAST_COUNT), shares, 0)
    label, other = np.unravel_index(shares.argmax(), shares.shape)
    return Mirrored(int(label), int(other), shares.max()) if shares.any() else None


def _sample(examples: Sequence[Example]) -> list[tuple[Example, list[int]]]:
    """Returns random examples, each with the rows of some objects, until each class has enough."""
    taken, sample = collections.Counter[int](), []
    for index in np.random.default_rng(0).permutation(len(examples)):
        example, own, rows = examples[index], collections.Counter[int](), list[int]()
        for row in np.flatnonzero(~example.crowd).tolist():
            label = int(example.labels[row])
            if taken[label] < PER_CLASS and own[label] < PER_IMAGE:
                taken[label] += 1
                own[label] += 1
                rows.append(row)
        if rows:
            sample.append((example, rows))
        if len(sample) == MOST_IMAGES:
            break
    return sample


def crops_of(example: Example, rows: list[int], tones: Tones | None) -> np.ndarray:
    """Returns the pixels of the objects in these rows of an example, each stretched to 32×32."""
    shape = example.width, example.height
    boxes = (example.boxes[rows] / (shape * 2)).clip(0, 1)
    width, height = (_SIDE / (boxes[:, 2:] - boxes[:, :2]).min(axis=0).clip(1e-3)).astype(int)
    image = Image.fromarray(load_pixels(example, at_least=(height, width), tones=tones))
    size, bilinear = (_SIDE, _SIDE), Image.Resampling.BILINEAR
    return np.array([image.resize(size, bilinear, tuple(box * (image.size * 2))) for box in boxes])


def edges(crops: np.ndarray) -> np.ndarray:
    """Returns a unit vector for each crop: the strength of edges by cell and direction (HOG)."""
    down, across = np.gradient(crops.astype(np.float32), axis=(1, 2))
    # Doubling the angle makes an edge the same from either side, so that channels add up.
    doubled = ((across + 1j * down) ** 2).sum(axis=3, keepdims=True)
    near = np.cos(np.angle(doubled) - np.arange(_DIRECTIONS) * 2 * np.pi / _DIRECTIONS).clip(0) ** 4
    cells = (np.abs(doubled) ** 0.5 * near).reshape(len(crops), *(_CELLS, _SIDE // _CELLS) * 2, -1)
    looks = np.sqrt(cells.sum(axis=(2, 4))).reshape(len(crops), -1)
    return looks / np.linalg.norm(looks, axis=1, keepdims=True).clip(1e-6)
