"""Measures how much each object of a sample looks like its own class, and like the others.

No model is used. An object's appearance is its edges, its coarse colours, its size and its shape.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from ssd_jax.data import Example, Tones
from ssd_jax.data.discovery.copies import MAX_VERSIONS, source_name
from ssd_jax.data.discovery.neighbours import squared_distances
from ssd_jax.data.prefetch import prefetch
from ssd_jax.data.sizes import Labelled, group_by, grouped
from ssd_jax.training.mirrors import crops_of, edges

MOST_IMAGES, MOST_OBJECTS = 2500, 20_000  # in the sample
# An object is compared with this many of each class. With more, a common class would seem near to
# every object.
PEERS = 500
NEAREST = 5  # an object's distance to a class is the mean distance to this many nearest peers


class Likeness(NamedTuple):
    """The distances in appearance of k sampled objects. NaN means too few peers to compare with."""

    sample: np.ndarray  # [k] indices of objects
    own: np.ndarray  # [k] distances to the object's own class
    other: np.ndarray  # [k] distances to the nearest other class
    other_label: np.ndarray  # [k] labels of that nearest other class
    photographs: np.ndarray  # for each example, a number that its augmented versions share


def draw_sample(objects: Labelled, labels: Sequence[int]) -> np.ndarray:
    """Returns the sorted indices of a limited sample of these classes' objects, in random images.

    The classes take turns, so that a rare class is sampled as well as a common one.
    """
    draws = np.random.default_rng(0).random(objects.owners.max(initial=0) + 1)[objects.owners]
    order = np.argsort(draws, kind="stable")
    order = order[np.isin(objects.labels[order], labels)]
    turns = np.zeros(len(order), int)
    for members in grouped(objects.labels[order]).values():
        turns[members] = np.arange(len(members))
    order = order[np.argsort(turns, kind="stable")]
    images, first = np.unique(objects.owners[order], return_index=True)
    opened = images[np.argsort(first)[:MOST_IMAGES]]
    return np.sort(order[np.isin(objects.owners[order], opened)][:MOST_OBJECTS])


def compare(
    examples: Sequence[Example], objects: Labelled, sample: np.ndarray, tones: Tones | None
) -> Likeness:
    """Returns each sampled object's distance to its own class and to the nearest other class.

    It is compared only with objects in other photographs. Those in its own, or in an augmented
    version of that, may have the same wrong label.
    """
    labels, rng = objects.labels[sample], np.random.default_rng(0)
    photographs = _photographs(examples)
    if not len(sample):
        return Likeness(sample, np.zeros(0), np.zeros(0), labels, photographs)
    looks = _looks(examples, objects, sample, tones)
    sources = photographs[objects.owners[sample]]
    own, other = np.full((2, len(sample)), np.inf)
    other_label = np.zeros_like(labels)
    for label, members in grouped(labels).items():
        peers = rng.permutation(members)[:PEERS]
        if len(peers) < NEAREST:
            continue
        squares = squared_distances(looks, looks[peers])
        squares[sources[:, None] == sources[peers]] = np.inf
        squares.partition(NEAREST - 1, axis=1)
        distances = np.sqrt(squares[:, :NEAREST].clip(0)).mean(axis=1)
        own[members] = distances[members]
        nearer = (distances < other) & (labels != label)
        other[nearer], other_label[nearer] = distances[nearer], label
    own[np.isinf(own)], other[np.isinf(other)] = np.nan, np.nan
    return Likeness(sample, own, other, other_label, photographs)


def _photographs(examples: Sequence[Example]) -> np.ndarray:
    """Returns a number for each example, which augmented versions of one photograph share."""
    numbers, names = np.arange(len(examples)), [source_name(one.name) for one in examples]
    for source, versions in group_by(range(len(names)), names.__getitem__).items():
        if source and len(versions) <= MAX_VERSIONS:
            numbers[versions] = versions[0]
    return numbers


def _looks(
    examples: Sequence[Example], objects: Labelled, sample: np.ndarray, tones: Tones | None
) -> np.ndarray:
    """Returns a feature vector for each sampled object: edges, coarse colours, size and shape.

    Each group of features is divided by its spread, so that none outweighs the others.
    """

    def describe(job: tuple[int, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        owner, members = job
        crops = crops_of(examples[owner], objects.rows[sample[members]].tolist(), tones)
        colours = crops.reshape(len(crops), 4, 8, 4, 8, 3).mean(axis=(2, 4))
        return edges(crops), colours.reshape(len(crops), -1)

    jobs = grouped(objects.owners[sample]).items()
    described = prefetch(describe, jobs, ahead=8)
    shown = tqdm(described, "Comparing objects", len(jobs), unit="image", delay=1, disable=None)
    gradients, colours = map(np.concatenate, zip(*shown, strict=True))
    geometry = np.column_stack(size_and_shape(objects))[sample]
    weighted = (gradients, 1.0), (colours, 1.0), (geometry, 0.5)
    parts = [weight * part / (np.sqrt(part.var(axis=0).sum()) + 1e-3) for part, weight in weighted]
    return np.hstack(parts, dtype=np.float32)


def size_and_shape(objects: Labelled) -> tuple[np.ndarray, np.ndarray]:
    """Returns the logarithms of each object's size, relative to its image, and aspect ratio."""
    sides = np.log(objects.shares.clip(1e-6))
    width, height = np.log(objects.pixels.clip(1e-3)).T
    return sides.mean(axis=1), width - height
