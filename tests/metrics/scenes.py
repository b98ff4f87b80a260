"""Small examples and predictions, written out or drawn at random."""

import dataclasses
from pathlib import Path

import numpy as np

from ssd_jax.core.structs import Prediction
from ssd_jax.data.example import Dataset, Example

CLASSES = ("cat", "dog", "horse")


def example(boxes=(), labels=None, *, name="a", difficult=(), crowd=(), **changes):
    rows = np.arange(len(boxes))
    made = Example(
        name=name,
        image=Path("photos", f"{name}.jpg"),
        height=400,
        width=400,
        boxes=np.array(boxes, float).reshape(-1, 4),
        labels=np.array([1] * len(boxes) if labels is None else labels, np.int32),
        difficult=np.isin(rows, difficult),
        crowd=np.isin(rows, crowd),
    )
    return dataclasses.replace(made, **changes)


def prediction(boxes=(), labels=None, scores=None, classes=CLASSES):
    return Prediction(
        np.array(boxes, float).reshape(-1, 4),
        np.array([1] * len(boxes) if labels is None else labels, np.int32),
        np.linspace(0.9, 0.1, len(boxes)) if scores is None else np.array(scores),
        tuple(classes),
    )


def dataset(examples, classes=CLASSES, splits=None, **more):
    return Dataset(tuple(classes), examples, splits or {}, **more)


def random_scenes(seed, count=8, crowds=False):
    """Objects of every size, with near misses, duplicates, wrong classes and tied scores."""
    rng = np.random.default_rng(seed)
    examples, predictions = [], []
    for number, image_id in enumerate(rng.permutation(count).tolist()):
        size = rng.integers(0 if number else 3, 7)
        corner, sides = rng.integers(0, 100, (size, 2)), rng.integers(8, 50, (size, 2))
        sides *= rng.integers(1, 5, (size, 1))
        boxes, labels = np.hstack([corner, corner + sides]), rng.integers(1, 4, size)
        difficult, crowd = (np.flatnonzero(rng.random(size - 1 if size else 0) < 0.2) for _ in "ab")
        flags = {"difficult": difficult, "crowd": crowd if crowds else ()}
        examples.append(example(boxes, labels, name=f"n{number}", image_id=image_id, **flags))
        rows = rng.integers(0, max(size, 1), 3 * size)
        moved = boxes[rows] + np.round(
            rng.uniform(-0.3, 0.3, (len(rows), 4)) * np.tile(sides, 2)[rows]
        )
        guesses = np.where(rng.random(len(rows)) < 0.8, labels[rows], rng.integers(1, 4, len(rows)))
        predictions.append(prediction(moved, guesses, -np.sort(-rng.random(len(rows)).round(1))))
    return examples, predictions


def with_label_errors(classes=CLASSES):
    """A detector that is never wrong, and three images whose labels are."""
    box, moved = [100, 100, 200, 200], [104, 97, 206, 195]
    examples = [example([box], name=str(i)) for i in range(40)]
    examples += [example([moved, box], name="doubled"), example(name="removed")]
    examples += [example([box], [2], name="renamed")]
    scores = [*np.linspace(0.6, 0.95, 40), 0.9, 0.9, 0.9]
    return examples, [prediction([box], scores=[s], classes=classes) for s in scores]
