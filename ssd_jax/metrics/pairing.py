"""Pairs the classes and the images that a detector names with those of a data set."""

import collections
import functools
import itertools
import logging
import operator
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from ssd_jax.core.errors import UserError
from ssd_jax.core.structs import BACKGROUND, Prediction
from ssd_jax.data.example import Dataset, Example, Unread
from ssd_jax.data.text import printable

log = logging.getLogger(__name__)


def pair_classes(predictions: Sequence[Prediction], classes: Sequence[str]) -> list[Prediction]:
    """Returns the predictions with the labels of `classes`, best first and in float64.

    Classes are paired by name. Detections of any other class are left out.

    >>> found = Prediction(np.zeros((2, 4)), np.array([1, 2]), np.array([0.9, 0.8]), ("b", "a"))
    >>> pair_classes([found], ["a", "b"])[0].labels.tolist()
    [2, 1]
    """
    predicted = {name for names in {each.classes for each in predictions} for name in names}
    if extra := sorted(predicted.difference(classes)):
        log.warning("Not classes of the data, so their detections are left out: %s", extra)
    if missing := sorted(set(classes) - predicted):
        log.warning("Classes of the data that the detector does not name: %s", missing)
    return [_relabel(each, tuple(classes)) for each in predictions]


def paired_rows(found: Prediction, classes: Sequence[str]) -> np.ndarray:
    """Returns the rows of a prediction that `pair_classes` keeps, in its order."""
    order = np.argsort(-np.asarray(found.scores, float), kind="stable")
    labels = _new_labels(found.classes, tuple(classes))[np.asarray(found.labels, int)]
    return order[labels[order] != BACKGROUND]


def _relabel(found: Prediction, classes: tuple[str, ...]) -> Prediction:
    labels = _new_labels(found.classes, classes)[np.asarray(found.labels, int)]
    boxes, kept = np.asarray(found.boxes, float).reshape(-1, 4), paired_rows(found, classes)
    return Prediction(boxes[kept], labels[kept], np.asarray(found.scores, float)[kept], classes)


@functools.lru_cache
def _new_labels(names: tuple[str, ...], classes: tuple[str, ...]) -> np.ndarray:
    """Returns the label among `classes` for each label among `names`, or else background."""
    labels = {name: label for label, name in enumerate(classes, 1)}
    return np.array([BACKGROUND, *(labels.get(name, BACKGROUND) for name in names)])


def pair_images(
    names: Collection[str], dataset: Dataset, examples: Sequence[Example], source: Path
) -> dict[str, int]:
    """Returns the position in `examples` of each named image that is among them.

    A name is an example's own, or its image's file name with or without folders and extension.
    Unknown names are refused if some of the examples have no detection.
    """
    positions = {example.name: position for position, example in enumerate(examples)}
    matches = _match_images(names, [*dataset.unread, *dataset.examples, *examples])
    paired: dict[str, str] = {}  # the name that stands for each example
    for name in names:
        wanted = sorted(matches[name] & positions.keys())
        if len(wanted) > 1:
            raise UserError(f"{source}: the image {name!r} could be any of {wanted}.")
        if wanted and (first := paired.setdefault(wanted[0], name)) != name:
            raise UserError(
                f"{source}: {first!r} and {name!r} both stand for the data's image {wanted[0]!r}."
            )
    if bare := [example.name for example in examples if example.name not in paired]:
        if unknown := [name for name in names if not matches[name]]:
            raise UserError(
                f"{source} names {len(unknown)} images that the data lacks, such as {unknown[0]!r},"
                f" while {len(bare)} of the data's have no detection, such as {bare[0]!r}. "
                "Check that the names and the data are the right ones."
            )
        log.warning("%d of the %d images to score have no detection.", len(bare), len(examples))
    if names and not paired:
        raise UserError(
            f"{source} has no detection on any of the {len(examples)} images to score. "
            "Its images are in another split: choose that one with --split."
        )
    if left_out := len(names) - len(paired):
        log.info("Left out the detections on %d images outside the scored split.", left_out)
    return {name: positions[example] for example, name in paired.items()}


def _match_images(names: Collection[str], known: list[Example | Unread]) -> dict[str, set[str]]:
    """Returns, for each image's name, the names of the examples that fit it best.

    An example's own name fits best, and after that the longest common ending of the paths.
    """
    exact = {printable(example.name).strip(): example.name for example in known}
    exact |= {example.name: example.name for example in known}
    matches = {name: {exact[name]} for name in names if name in exact}
    inexact = [name for name in names if name not in exact]
    by_file_name = collections.defaultdict(list)
    for example in known if inexact else ():  # parsing every path is slow
        path = _path(str(example.image) if isinstance(example.image, Path) else example.name)
        for file_name in {path.name, path.stem}:
            by_file_name[file_name].append((path, example.name))
    for name in inexact:
        path = _path(name)
        namesakes = by_file_name.get(path.name) or by_file_name.get(path.stem, [])
        depths = {example: _shared_folders(path, other) for other, example in namesakes}
        deepest = max(depths.values(), default=0)
        matches[name] = {example for example, depth in depths.items() if depth == deepest}
    return matches


def _path(text: str) -> PurePosixPath:
    return PurePosixPath(unicodedata.normalize("NFC", text).replace("\\", "/"))


def _shared_folders(a: PurePosixPath, b: PurePosixPath) -> int:
    """Returns how many folders two paths have in common, counting up from the file."""
    same = map(operator.eq, reversed(a.parent.parts), reversed(b.parent.parts))
    return sum(itertools.takewhile(bool, same))
