"""Reads any detector's result files, the VOC devkit's or COCO's, as predictions for a data set."""

import json
import math
import re
import sys
import unicodedata
import urllib.parse
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ssd_jax.core.errors import UserError
from ssd_jax.core.structs import Prediction
from ssd_jax.data.discovery.files import MAX_INDEX_BYTES, FileError, read_text
from ssd_jax.data.example import Dataset, Example, Unread
from ssd_jax.data.formats.box_layouts import better_layout
from ssd_jax.data.formats.classes import tidy
from ssd_jax.data.options import BoxLayout
from ssd_jax.metrics.pairing import pair_images
from ssd_jax.metrics.result_writers import RESULTS, file_stems

# comp4_det_test_dog.txt, comp3_1f2e_det_val_dog.txt, det_test_dog.txt
_FILE_NAME = re.compile(r"(?:comp.*?_)?det_[^_]+_(.+)", re.DOTALL)


class _Row(NamedTuple):
    """One detection, with its image and class by name."""

    image: str
    name: str
    numbers: tuple[float, ...]  # score, xmin, ymin, xmax, ymax


def read_detections(
    path: Path | str,
    dataset: Dataset,
    examples: Sequence[Example],
    category_ids: Mapping[str, int] | None = None,
) -> list[Prediction]:
    """Returns the prediction that result files hold for each of `examples`.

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
    groups = np.split(order, np.searchsorted(images[order], np.arange(len(examples))))[1:]
    return [Prediction(boxes[group], labels[group], scores[group], classes) for group in groups]


def _read_rows(
    path: Path, dataset: Dataset, examples: Sequence[Example], category_ids: Mapping[str, int]
) -> tuple[list[_Row], list[str], BoxLayout]:
    """Returns the detections at a path, their class names, and their format's box layout."""
    if not path.is_dir() and path.suffix.lower() != ".txt":
        return *_read_coco_file(path, dataset, examples, category_ids), "corner-size"
    files = _find_voc_files(path, dataset.classes)
    if (path / RESULTS).is_file():
        if files:
            raise UserError(
                f"{path} holds both devkit files and {RESULTS}. "
                "Name the JSON file itself, or move it away to score the others."
            )
        return *_read_coco_file(path / RESULTS, dataset, examples, category_ids), "corner-size"
    if not files:
        raise UserError(f"Found no comp4_det_test_CLASS.txt files and no {RESULTS} at {path}.")
    rows = [row for name, file in files.items() for row in _read_voc_file(file, name)]
    return rows, list(files), "corners"


def _read(file: Path) -> str:
    try:
        return read_text(file, MAX_INDEX_BYTES)
    except FileError as error:
        raise UserError(f"{file} {error}.") from error


def _check_boxes(boxes: np.ndarray, sizes: np.ndarray, layout: BoxLayout, path: Path) -> None:
    """Refuses boxes in fractions or in another layout, which would parse and then score too low."""
    if len(boxes) and np.abs(boxes).max() <= 2:
        raise UserError(f"The boxes in {path} look like fractions of the image. Give pixels.")
    if found := better_layout(boxes, sizes, layout):
        raise UserError(f"{path}: {found[1]}. Write them in the first way, as the format asks.")
    if 2 * (boxes[:, 2:] < boxes[:, :2]).any(axis=1).sum() > len(boxes):
        raise UserError(
            f"Most boxes in {path} end before they start. The devkit's order is "
            "`image score xmin ymin xmax ymax`, and COCO's is [x, y, width, height]."
        )


def _find_voc_files(path: Path, classes: Sequence[str]) -> dict[str, Path]:
    """Returns each class's devkit file in a folder. `path` may also be a single class's file."""
    known = {name: name for name in classes}
    known |= {stem: name for name, stem in file_stems(classes).items()}
    files: dict[str, Path] = {}
    for file in sorted(path.iterdir()) if path.is_dir() else [path]:
        stem = file.stem if file.stem in known else unicodedata.normalize("NFC", file.stem)
        found = _FILE_NAME.fullmatch(stem)
        if file.suffix.lower() != ".txt" or not (found or stem in known):
            continue
        stem = found[1] if found else stem
        name = known.get(stem) or tidy(urllib.parse.unquote(stem))
        if files.setdefault(name, file) != file:
            raise UserError(f"{files[name]} and {file} both hold results for {name!r}. Keep one.")
    return files


def _read_voc_file(file: Path, class_name: str) -> Iterator[_Row]:
    """Yields the detections of a file with lines of `image score xmin ymin xmax ymax`."""
    for number, line in enumerate(_read(file).splitlines(), 1):
        if not line.strip():
            continue
        image, *fields = line.strip().rsplit(maxsplit=5)
        try:
            numbers = tuple(map(float, fields))
        except ValueError:
            numbers = ()
        if len(numbers) != 5 or not all(map(math.isfinite, numbers)):
            raise UserError(
                f"{file}, line {number}: expected `image score xmin ymin xmax ymax`, "
                f"but found {line[:100]!r}."
            )
        yield _Row(sys.intern(image), class_name, numbers)


def _read_coco_file(
    file: Path, dataset: Dataset, examples: Sequence[Example], category_ids: Mapping[str, int]
) -> tuple[list[_Row], list[str]]:
    """Returns the detections in a COCO JSON file, and the classes that its ids can stand for.

    Ids are the file's own if it lists `images` and `categories`, and otherwise the data's.
    """
    text = _read(file)
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file} is not valid JSON: {error}.") from error
    tables = content if isinstance(content, dict) else {"annotations": content}
    if not isinstance(tables.get("annotations"), list):
        raise UserError(f"{file} is not a list of detections, and has none under `annotations`.")
    images = _table(file, tables, "images", "file_name") or _image_names(dataset, examples)
    classes = {key: tidy(name) for key, name in _table(file, tables, "categories", "name").items()}
    classes = classes or {_key(number): name for name, number in category_ids.items()}
    rows = []
    for number, record in enumerate(tables["annotations"], 1):
        try:
            rows.append(_row(record, images, classes))
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError) as error:
            raise UserError(
                f"{file}, detection {number}: expected `image_id`, `category_id`, a `score` and a "
                f"`bbox` of [x, y, width, height], but found {json.dumps(record)[:200]}."
            ) from error
        except UserError as error:
            raise UserError(f"{file}, detection {number}: {error}") from None
    return rows, list(classes.values())


def _row(record: dict[str, Any], images: dict[str, str], classes: dict[str, str]) -> _Row:
    score, x, y, width, height = map(float, (record["score"], *record["bbox"]))
    numbers = (score, x, y, x + width, y + height)
    if not all(map(math.isfinite, numbers)):
        raise ValueError("not finite")
    image = record.get("file_name") or _name(record, "image_id", images)
    class_name = record.get("category_name") or _name(record, "category_id", classes)
    return _Row(str(image), str(class_name), numbers)


def _name(record: dict[str, Any], field: str, names: dict[str, str]) -> str:
    """Returns the name that a detection's image id or category id stands for."""
    if (key := _key(record[field])) in names:
        return names[key]
    raise UserError(
        f"its {field} {record[field]!r} stands for nothing, or for several things, in the data to "
        "score. Give --data and --split the COCO annotations that the ids come from, or make the "
        "file an object of `images`, `categories` and `annotations`, which pair by name."
    )


def _table(file: Path, tables: dict[str, Any], table: str, field: str) -> dict[str, str]:
    """Returns the names by id in a file's own `images` or `categories`."""
    try:
        pairs = {(_key(entry["id"]), str(entry[field]).strip()) for entry in tables.get(table, [])}
    except (KeyError, TypeError) as error:
        raise UserError(f"{file}: each of its `{table}` needs an `id` and a `{field}`.") from error
    if len(dict(pairs)) < len(pairs):
        raise UserError(f"{file}: two of its `{table}` have the same id.")
    return dict(sorted(pairs))


def _image_names(dataset: Dataset, examples: Sequence[Example]) -> dict[str, str]:
    """Returns the examples' names by COCO id.

    They cover the whole data set, or only `examples` if its ids start again in each split.
    """
    whole: Sequence[Example | Unread] = [*dataset.examples, *dataset.unread]
    for candidates in (whole, examples):
        names = {
            _key(each.name if each.image_id is None else each.image_id): each.name
            for each in candidates
        }
        if len(names) == len(candidates):
            return names
    return {}


def _key(value: object) -> str:
    """Returns an id as text, in which 7, 7.0, "7" and "000007" are the same."""
    return re.sub(r"^0*([0-9]+)(\.0)?$", r"\1", str(value))
