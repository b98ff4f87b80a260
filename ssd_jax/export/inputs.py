"""Chooses the real images on which an export is calibrated and scored."""

import dataclasses
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from ssd_jax.data import Dataset, Splits, choose_splits
from ssd_jax.inference.detector import AnyImage
from ssd_jax.inference.held_out import held_out, recall
from ssd_jax.inference.pictures import pixels_of
from ssd_jax.models import Preprocess
from ssd_jax.runs.model_files import Run
from ssd_jax.runs.trained_on import find_splits

Item = TypeVar("Item")


def splits_of(run: Run, dataset: Dataset) -> Splits:
    """Returns the run's own splits, or else the data's, with no training image in `test`."""
    own = find_splits(run, dataset)
    splits = own or choose_splits(dataset)
    unseen = held_out(splits.test, recall(run, dataset, own_split=bool(own)))
    return dataclasses.replace(splits, test=unseen)


def spread(items: Sequence[Item], most: int) -> list[Item]:
    """Returns at most `most` items, evenly spaced over the sequence.

    >>> spread(range(10), 4), spread("ab", 4)
    ([0, 2, 5, 7], ['a', 'b'])
    """
    count = min(len(items), most)
    return [items[index * len(items) // count] for index in range(count)]


def read_pixels(image: AnyImage, preprocess: Preprocess) -> np.ndarray:
    """Returns an image as uint8 RGB."""
    return pixels_of(image, preprocess.tones)
