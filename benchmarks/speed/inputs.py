"""The inputs that both sides share: real photographs, and outputs like a trained network's."""

from collections.abc import Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import ssd_jax
from benchmarks.speed.cases import CLASSES, PADDING, Outputs, Photo
from ssd_jax.data import Example, open_dataset, require_usable


def as_photo(example: Example) -> Photo:
    """An example with the objects that training uses, in a form that needs no JAX to read."""
    boxes = example.boxes[~example.crowd].clip(0, (example.width, example.height) * 2)
    return Photo(
        example.image, example.width, example.height, boxes, example.labels[~example.crowd]
    )


def read_photos(folder: Path) -> list[Photo]:
    """A data set's labelled photographs, cut to VOC's most objects and folded into its classes."""
    dataset = open_dataset(folder)
    require_usable(dataset)
    return [
        photo._replace(
            boxes=photo.boxes[:PADDING], labels=(photo.labels[:PADDING] - 1) % CLASSES + 1
        )
        for photo in map(as_photo, dataset.examples)
        if len(photo.labels)
    ]


def make_outputs(
    photos: Sequence[Photo],
    batch: int,
    *,
    classes: int = CLASSES,
    padding: int = PADDING,
    spec: ssd_jax.PriorSpec = ssd_jax.VOC300,
) -> Outputs:
    """The first photographs' objects, with outputs like a trained detector's.

    Logits are unit noise, with 9 more for the background. Each prior adds 16 times its IoU with
    the nearest object to that object's class, and 11 times to a class that is mistaken for it.
    Scores above 0.01 so cluster on the objects, with some strays. Offsets are noise as well, and
    near an object they go four fifths of the way to it.
    """
    rng, priors = np.random.default_rng(0), ssd_jax.make_priors(spec)
    outputs = Outputs(
        boxes=np.zeros((batch, padding, 4), np.float32),
        labels=np.zeros((batch, padding), np.int32),
        offsets=0.4 * rng.standard_normal((batch, len(priors), 4), np.float32),
        logits=rng.standard_normal((batch, len(priors), classes + 1), np.float32),
    )
    every = np.arange(len(priors))
    for index, (boxes, labels, offsets, logits) in enumerate(zip(*outputs, strict=True)):
        photo = photos[index % len(photos)]
        boxes[: len(photo.labels)] = photo.boxes / ((photo.width, photo.height) * 2)
        labels[: len(photo.labels)] = photo.labels
        nearest, overlap, wanted = jax.device_get(_nearest(boxes, priors))
        offsets[overlap > 0.2] += 0.8 * wanted[overlap > 0.2]
        logits[:, 0] += 9
        logits[every, labels[nearest]] += 16 * overlap
        logits[every, labels[nearest] % classes + 1] += 11 * overlap
    return outputs


def count_candidates(outputs: Outputs) -> int:
    """The mean number of scores above 0.01 in an image."""
    odds = np.exp(outputs.logits)
    return int(np.sum(odds[..., 1:] > 0.01 * odds.sum(axis=-1, keepdims=True))) // len(odds)


@jax.jit
def _nearest(boxes: jax.Array, priors: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    overlaps = ssd_jax.iou(boxes, ssd_jax.to_corners(priors))
    nearest = jnp.argmax(overlaps, axis=0)
    return nearest, overlaps.max(axis=0), ssd_jax.encode(boxes[nearest], priors)
