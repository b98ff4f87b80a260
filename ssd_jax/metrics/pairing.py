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
    classes = tuple(classes)
    labels = {name: label for label, name in enumerate(classes, 1)}
    new_labels = {
        names: np.array([BACKGROUND, *(labels.get(name, BACKGROUND) for name in names)])
        for names in {prediction.classes for prediction in predictions}
    }
    predicted = {name for names in new_labels for name in names}
    if extra := sorted(predicted - labels.keys()):
        log.warning("Not classes of the data, so their detections are left out: %s", extra)
    if missing := sorted(labels.keys() - predicted):
        log.warning("Classes of the data that the detector does not name: %s", missing)
    return [_relabel(each, new_labels[each.classes], classes) for each in predictions]


def paired_rows(found: Prediction, classes: Sequence[str]) -> np.ndarray:
    """Returns the rows of a prediction that `pair_classes` keeps, in its order."""
    names = set(classes)
    known = np.array([False, *(name in names for name in found.classes)])
    order = np.argsort(-np.asarray(found.scores, float), kind="stable")
    return order[known[np.asarray(found.labels, int)[order]]]


def _relabel(found: Prediction, new_labels: np.ndarray, classes: tuple[str, ...]) -> Prediction:
    labels = new_labels[np.asarray(found.labels, int)]
    scores = np.asarray(found.scores, float)
    boxes = np.asarray(found.boxes, float).reshape(-1, 4)
    kept = paired_rows(found, classes)
    return Prediction(boxes[kept], labels[kept], scores[kept], classes)


def pair_images(
    names: Collection[str], dataset: Dataset, examples: Sequence[Example], source: Path
) -> dict[str, int]:
    """Returns the position in `examples` of each named image that is among them.

    A name is an example's own, or its image's file name with or without folders and extension.
    """
    positions = {example.name: position for position, example in enumerate(examples)}
    index = _ImageIndex([*dataset.unread, *dataset.examples, *examples])
    paired, unknown = {}, []
    for name in names:
        matches = index.find(name)
        wanted = sorted(matches & positions.keys())
        if len(wanted) > 1:
            raise UserError(f"{source}: the image {name!r} could be any of {wanted}.")
        if wanted:
            paired[name] = positions[wanted[0]]
        elif not matches:
            unknown.append(name)
    _check_pairs(paired, unknown, examples, source)
    if names and not paired:
        raise UserError(
            f"{source} has no detection on any of the {len(examples)} images to score. "
            "Its images are in another split: choose that one with --split."
        )
    if len(paired) < len(names):
        left_out = len(names) - len(paired)
        log.info("Left out the detections on %d images outside the scored split.", left_out)
    return paired


def _check_pairs(
    paired: dict[str, int], unknown: list[str], examples: Sequence[Example], source: Path
) -> None:
    """Refuses two names for one image, and unknown names while some images have no detection."""
    names: dict[int, str] = {}
    for name, position in paired.items():
        if names.setdefault(position, name) != name:
            raise UserError(
                f"{source}: {names[position]!r} and {name!r} both stand for the data's image "
                f"{examples[position].name!r}."
            )
    bare = [example.name for position, example in enumerate(examples) if position not in names]
    if unknown and bare:
        raise UserError(
            f"{source} names {len(unknown)} images that the data lacks, such as {unknown[0]!r}, "
            f"while {len(bare)} of the data's have no detection, such as {bare[0]!r}. "
            "Check that the names and the data are the right ones."
        )
    if bare:
        log.warning("%d of the %d images to score have no detection.", len(bare), len(examples))


class _ImageIndex:
    """Finds examples by their own name, or else by the longest common ending of their paths."""

    def __init__(self, examples: Sequence[Example | Unread]) -> None:
        self._exact = {printable(example.name).strip(): example.name for example in examples}
        self._exact |= {example.name: example.name for example in examples}
        self._examples = examples

    @functools.cached_property
    def _by_file_name(self) -> dict[str, list[tuple[PurePosixPath, str]]]:
        index = collections.defaultdict(list)
        for example in self._examples:
            path = _path(str(example.image) if isinstance(example.image, Path) else example.name)
            for file_name in {path.name, path.stem}:
                index[file_name].append((path, example.name))
        return index

    def find(self, name: str) -> set[str]:
        """Returns the names of the examples that fit an image's name best."""
        if name in self._exact:
            return {self._exact[name]}
        path = _path(name)
        namesakes = self._by_file_name.get(path.name) or self._by_file_name.get(path.stem, [])
        depths = {example: _shared_folders(path, other) for other, example in namesakes}
        deepest = max(depths.values(), default=0)
        return {example for example, depth in depths.items() if depth == deepest}


def _path(text: str) -> PurePosixPath:
    return PurePosixPath(unicodedata.normalize("NFC", text).replace("\\", "/"))


def _shared_folders(a: PurePosixPath, b: PurePosixPath) -> int:
    """Returns how many folders two paths have in common, counting up from the file."""
    same = map(operator.eq, reversed(a.parent.parts), reversed(b.parent.parts))
    return sum(itertools.takewhile(bool, same))
