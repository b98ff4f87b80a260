"""COCO's average precision and recall, computed by faster-coco-eval."""

import bisect
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ssd_jax.core.structs import Prediction
from ssd_jax.data.example import Example
from ssd_jax.data.sizes import area

log = logging.getLogger(__name__)


SIZES = ("small", "medium", "large")
COCO_MAX_DETECTIONS = 100


class _Boxes(NamedTuple):
    """The boxes of all images. Each field but `label` is a key of a COCO annotation."""

    label: np.ndarray
    image_id: np.ndarray
    bbox: np.ndarray
    area: np.ndarray
    iscrowd: np.ndarray
    score: np.ndarray


def coco_figures(
    examples: Sequence[Example], predictions: Sequence[Prediction], max_detections: int
) -> dict[int, dict[str, float | None]]:
    """Returns COCO's figures for each label that has an object, with None for an empty size.

    Predictions are labelled as the examples are. Difficult objects are treated as crowds, so a
    detection of one is neither a true nor a false positive, and missing one costs nothing.
    """
    pairs = list(zip(examples, predictions, strict=True))
    if all(isinstance(example.image_id, int) for example in examples):
        # pycocotools breaks ties between scores by image id.
        pairs.sort(key=lambda pair: int(pair[0].image_id or 0))
    truths = _join([_truths(number, pair[0]) for number, pair in enumerate(pairs, 1)])
    found = _join([_detections(number, pair[1]) for number, pair in enumerate(pairs, 1)])
    # Classes are independent, and one at a time keeps few of the library's dicts in memory.
    return {
        label: _evaluate(_annotations(truths, label), _annotations(found, label), max_detections)
        for label in np.unique(truths.label[truths.iscrowd == 0]).tolist()
    }


def size_of(example: Example, row: int) -> str:
    """Returns which of COCO's `SIZES` one of an example's objects has."""
    pixels = area(example.boxes[row]) if example.areas is None else example.areas[row]
    return SIZES[bisect.bisect((32**2, 96**2), pixels)]


def _truths(image_id: int, example: Example) -> _Boxes:
    boxes = _boxes(image_id, example.boxes, example.labels)
    areas = boxes.area if example.areas is None else example.areas
    return boxes._replace(area=areas, iscrowd=(~example.counted).astype(int))


def _detections(image_id: int, prediction: Prediction) -> _Boxes:
    return _boxes(image_id, prediction.boxes, prediction.labels)._replace(score=prediction.scores)


def _boxes(image_id: int, corners: np.ndarray, labels: np.ndarray) -> _Boxes:
    sides = np.maximum(corners[:, 2:] - corners[:, :2], 0)
    bbox, zeros = np.concatenate([corners[:, :2], sides], axis=1), np.zeros(len(labels), int)
    return _Boxes(labels, zeros + image_id, bbox, sides.prod(axis=1), iscrowd=zeros, score=zeros)


def _join(images: Sequence[_Boxes]) -> _Boxes:
    return _Boxes(*map(np.concatenate, zip(*images, strict=True)))


def _annotations(boxes: _Boxes, label: int) -> list[dict[str, Any]]:
    """Returns one class's boxes as COCO annotations.

    Their ids start at 1, because the evaluator reads 0 as "unmatched".
    """
    rows = np.flatnonzero(boxes.label == label)
    columns = zip(*(column[rows].tolist() for column in boxes[1:]), strict=True)
    return [
        dict(zip(_Boxes._fields[1:], values, strict=True), id=number, category_id=1)
        for number, values in enumerate(columns, 1)
    ]


def _evaluate(
    truths: list[dict[str, Any]], found: list[dict[str, Any]], max_detections: int
) -> dict[str, float | None]:
    """Returns COCO's APs and recalls for one class's ground truth and detections."""
    from faster_coco_eval import COCO, COCOeval_faster

    images = [{"id": number} for number in {each["image_id"] for each in truths + found}]
    common = {"images": images, "categories": [{"id": 1}]}
    sets = (COCO({**common, "annotations": annotations}) for annotations in (truths, found))
    evaluator = COCOeval_faster(*sets, iouType="bbox", print_function=log.debug)
    caps = [cap for cap in (1, 10) if cap < max_detections] + [max_detections]
    evaluator.params.maxDets = caps
    evaluator.run()
    names = ["ap", "ap_50", "ap_75", *(f"ap_{size}" for size in SIZES)]
    names += [f"ar_{key}" for key in (*caps, *SIZES)]
    figures = zip(names, evaluator.stats, strict=True)
    return {name: float(figure) if figure >= 0 else None for name, figure in figures}


def most_objects(examples: Sequence[Example]) -> int:
    """Returns the number of objects in the most crowded image."""
    return max((len(example.labels) for example in examples), default=0)


def coco_cap(examples: Sequence[Example]) -> int:
    """Returns how many detections COCO AP must count for a perfect detector to score 1."""
    most = most_objects(examples)
    return COCO_MAX_DETECTIONS if most <= COCO_MAX_DETECTIONS else 2 * most
