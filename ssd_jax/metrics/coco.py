"""COCO's average precision and recall, computed by faster-coco-eval."""

import bisect
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from ssd_jax.core.structs import Prediction
from ssd_jax.data.example import Example
from ssd_jax.data.sizes import area
from ssd_jax.metrics.voc import owners

log = logging.getLogger(__name__)


SIZES = ("small", "medium", "large")
COCO_MAX_DETECTIONS = 100

_Table = dict[str, np.ndarray]  # the boxes of all images, in a column for each key of an annotation


def coco_figures(
    examples: Sequence[Example], predictions: Sequence[Prediction], max_detections: int
) -> dict[int, dict[str, float | None]]:
    """Returns COCO's figures for each label that has an object, with None for an empty size.

    Predictions are labelled as the examples are. Difficult objects are treated as crowds, so a
    detection of one is neither a true nor a false positive, and missing one costs nothing.
    """
    if all(isinstance(example.image_id, int) for example in examples):
        # pycocotools breaks ties between scores by image id.
        order = sorted(range(len(examples)), key=lambda i: int(examples[i].image_id or 0))
        examples, predictions = [examples[i] for i in order], [predictions[i] for i in order]
    crowds, scores = [~each.counted for each in examples], [each.scores for each in predictions]
    areas = [area(each.boxes) if each.areas is None else each.areas for each in examples]
    truths = _table(examples, area=areas, iscrowd=crowds)
    found = _table(predictions, area=[area(each.boxes) for each in predictions], score=scores)
    # Classes are independent, and one at a time keeps few of the library's dicts in memory.
    return {
        label: _evaluate(_annotations(truths, label), _annotations(found, label), max_detections)
        for label in np.unique(truths["category_id"][~truths["iscrowd"]]).tolist()
    }


def size_of(example: Example, row: int) -> str:
    """Returns which of COCO's `SIZES` one of an example's objects has."""
    pixels = area(example.boxes[row]) if example.areas is None else example.areas[row]
    return SIZES[bisect.bisect((32**2, 96**2), pixels)]


def _table(images: Sequence[Example | Prediction], **columns: list[np.ndarray]) -> _Table:
    """Returns the images' boxes as one table, with further `columns` that are given by image."""
    columns["category_id"] = [image.labels for image in images]
    table = {key: np.concatenate(parts) for key, parts in columns.items()}
    low, high = np.hsplit(np.concatenate([image.boxes for image in images]), 2)
    bbox = np.hstack([low, np.maximum(high - low, 0)])
    return table | {"bbox": bbox, "image_id": owners(columns["category_id"]) + 1}


def _annotations(table: _Table, label: int) -> list[dict[str, Any]]:
    """Returns one class's boxes as COCO annotations of category 1.

    Their ids start at 1, because the evaluator reads 0 as "unmatched".
    """
    rows = np.flatnonzero(table["category_id"] == label)
    columns = zip(*(column[rows].tolist() for column in table.values()), strict=True)
    return [
        dict(zip(table, values, strict=True), id=number, category_id=1)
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
