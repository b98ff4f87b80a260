"""Reads any detector's result files as predictions for a data set's examples."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ssd_jax.core.errors import UserError
from ssd_jax.core.structs import Prediction
from ssd_jax.data.example import Dataset, Example
from ssd_jax.data.formats.box_layouts import better_layout
from ssd_jax.data.options import BoxLayout
from ssd_jax.metrics.results.coco import RESULTS, read_coco_file
from ssd_jax.metrics.results.rows import Row, pair_images
from ssd_jax.metrics.results.voc import find_voc_files, read_voc_file


def read_detections(
    path: Path | str,
    dataset: Dataset,
    examples: Sequence[Example],
    category_ids: Mapping[str, int] | None = None,
) -> list[Prediction]:
    """The prediction for each of `examples`, which are some or all of the data set's.

    Args:
        path: A folder of devkit files, a COCO JSON file, or a folder with a `detections.json`.
        dataset: Tells the images of other splits, which are left out, from unknown ones.
        examples: The images to read detections for.
        category_ids: The id of each class, for a COCO file that does not name its own. The
            default is the data set's, for the split that holds these examples.
    """
    path = Path(path)
    try:
        ids = category_ids or dataset.category_ids_for(examples)
        rows, names, layout = _read_rows(path, dataset, examples, ids)
    except OSError as error:
        raise UserError(f"Cannot read {error.filename}: {error.strerror}.") from error
    classes = tuple(dict.fromkeys([*names, *(row.name for row in rows)]))
    if rows and {row.name for row in rows}.isdisjoint(dataset.classes):
        raise UserError(
            f"No class in {path} is one of the data's: it has {list(classes[:5])}, "
            f"and the data {list(dataset.classes[:5])}."
        )
    positions = pair_images(dict.fromkeys(row.image for row in rows), dataset, examples, path)
    label_of = {name: label for label, name in enumerate(classes, 1)}
    images = np.array([positions.get(row.image, -1) for row in rows], int)
    labels = np.array([label_of[row.name] for row in rows], np.int32)
    numbers = np.array([row.numbers for row in rows], float).reshape(-1, 5)
    scores, boxes = numbers[:, 0], numbers[:, 1:]
    sizes = np.array([(example.width, example.height) for example in examples]).reshape(-1, 2)
    _check_boxes(boxes[images >= 0], sizes[images[images >= 0]], layout, path)
    order = np.lexsort((-scores, images))
    starts = np.searchsorted(images[order], np.arange(len(examples) + 1))
    groups = (order[start:end] for start, end in itertools.pairwise(starts))
    return [Prediction(boxes[group], labels[group], scores[group], classes) for group in groups]


def _read_rows(
    path: Path, dataset: Dataset, examples: Sequence[Example], category_ids: Mapping[str, int]
) -> tuple[list[Row], list[str], BoxLayout]:
    """The rows, their classes, and how their format writes a box."""
    if not path.is_dir() and path.suffix.lower() != ".txt":
        return *read_coco_file(path, dataset, examples, category_ids), "corner-size"
    files = find_voc_files(path, dataset.classes)
    if (path / RESULTS).is_file():
        if files:
            raise UserError(
                f"{path} holds both devkit files and {RESULTS}. "
                "Name the JSON file itself, or move it away to score the others."
            )
        return *read_coco_file(path / RESULTS, dataset, examples, category_ids), "corner-size"
    if not files:
        raise UserError(f"Found no comp4_det_test_CLASS.txt files and no {RESULTS} at {path}.")
    rows = [row for name, file in files.items() for row in read_voc_file(file, name)]
    return rows, list(files), "corners"


def _check_boxes(boxes: np.ndarray, sizes: np.ndarray, layout: BoxLayout, path: Path) -> None:
    """Refuses layouts that would parse, and score too low."""
    if len(boxes) and np.abs(boxes).max() <= 2:
        raise UserError(f"The boxes in {path} look like fractions of the image. Give pixels.")
    if found := better_layout(boxes, sizes, layout):
        raise UserError(f"{path}: {found[1]}. Write them in the first way, as the format asks.")
    if 2 * (boxes[:, 2:] < boxes[:, :2]).any(axis=1).sum() > len(boxes):
        raise UserError(
            f"Most boxes in {path} end before they start. The devkit's order is "
            "`image score xmin ymin xmax ymax`, and COCO's is [x, y, width, height]."
        )
