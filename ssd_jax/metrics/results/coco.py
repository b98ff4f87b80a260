"""COCO's result file: a JSON list of `image_id`, `category_id`, `bbox` and `score`."""

import hashlib
import itertools
import json
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ssd_jax.core.errors import UserError
from ssd_jax.core.structs import Prediction
from ssd_jax.data.discovery.files import MAX_INDEX_BYTES, FileError, read_text
from ssd_jax.data.discovery.outputs import RESULTS_INDEX
from ssd_jax.data.example import Dataset, Example, Unread
from ssd_jax.data.formats.classes import tidy
from ssd_jax.metrics.results.rows import Row
from ssd_jax.metrics.results.writer import ResultWriter

RESULTS = "detections.json"


class CocoWriter(ResultWriter):
    """Writes `detections.json`, and its images and categories as `detections_index.json`.

    Each detection carries its image's and class's name beside the ids, so the file cannot be
    scored against the wrong ones. Classes that `category_ids` lacks take the ids after its last.
    Use it in a `with` block.
    """

    file_names = (RESULTS, RESULTS_INDEX)

    def __init__(
        self,
        folder: Path | str,
        classes: Sequence[str],
        category_ids: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__(folder)
        own = category_ids or {}
        unused = itertools.count(max(own.values(), default=0) + 1)
        self._category_ids = {name: own[name] if name in own else next(unused) for name in classes}
        self._started: set[str] = set()

    def begin(self, paths: Mapping[str, Path]) -> None:
        super().begin(paths)
        self._append(RESULTS, "[")
        self._append(RESULTS_INDEX, '{"images": [')

    def add(self, name: str, prediction: Prediction, image_id: int | str | None = None) -> None:
        """Adds the detections of the image called `name`. Without an id, one follows from that."""
        image_id = _id_from_name(name) if image_id is None else image_id
        scores, boxes = prediction.scores.tolist(), prediction.boxes.tolist()
        records = [
            {
                "image_id": image_id,
                "category_id": self._category_ids[class_name],
                "bbox": [round(value, 3) for value in (x0, y0, x1 - x0, y1 - y0)],
                "score": float(f"{score:.9g}"),
                "file_name": name,
                "category_name": class_name,
            }
            for class_name, score, (x0, y0, x1, y1) in zip(
                prediction.names, scores, boxes, strict=True
            )
        ]
        self._extend(RESULTS, records)
        self._extend(RESULTS_INDEX, [{"id": image_id, "file_name": name}])

    def _extend(self, file_name: str, records: Sequence[Mapping[str, Any]]) -> None:
        """Continues the list that a file has open."""
        if records:
            lines = ",\n".join(json.dumps(record, allow_nan=False) for record in records)
            self._append(file_name, (",\n" if file_name in self._started else "\n") + lines)
            self._started.add(file_name)

    def finish(self) -> None:
        categories = [{"id": number, "name": name} for name, number in self._category_ids.items()]
        rest = f'"categories": {json.dumps(categories)}, "annotations": [], "info": {{}}'
        self._append(RESULTS, "\n]\n")
        self._append(RESULTS_INDEX, f"\n], {rest}}}\n")


def _id_from_name(name: str) -> int:
    """COCO's own files are named by id. Others get a hash, which is no one else's id by chance."""
    if re.fullmatch("[0-9]{12}", name):
        return int(name)
    return int.from_bytes(hashlib.sha256(name.encode(errors="surrogatepass")).digest()[:6])


def read_coco_file(
    file: Path, dataset: Dataset, examples: Sequence[Example], category_ids: Mapping[str, int]
) -> tuple[list[Row], list[str]]:
    """The detections in a file, and the classes that its ids can stand for.

    Ids are the file's own if it lists `images` and `categories`, and otherwise the data's.
    """
    try:
        content = json.loads(read_text(file, MAX_INDEX_BYTES))
    except FileError as error:
        raise UserError(f"{file} {error}.") from error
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


def _row(record: dict[str, Any], images: dict[str, str], classes: dict[str, str]) -> Row:
    score, x, y, width, height = map(float, (record["score"], *record["bbox"]))
    numbers = (score, x, y, x + width, y + height)
    if not all(map(math.isfinite, numbers)):
        raise ValueError("not finite")
    image = record.get("file_name") or _name(record, "image_id", images)
    class_name = record.get("category_name") or _name(record, "category_id", classes)
    return Row(str(image), str(class_name), numbers)


def _name(record: dict[str, Any], field: str, names: dict[str, str]) -> str:
    if (key := _key(record[field])) in names:
        return names[key]
    raise UserError(
        f"its {field} {record[field]!r} stands for nothing, or for several things, in the data to "
        "score. Give --data and --split the COCO annotations that the ids come from, or make the "
        "file an object of `images`, `categories` and `annotations`, which pair by name."
    )


def _table(file: Path, tables: dict[str, Any], table: str, field: str) -> dict[str, str]:
    """The names that a file gives its own ids."""
    try:
        pairs = {(_key(entry["id"]), str(entry[field]).strip()) for entry in tables.get(table, [])}
    except (KeyError, TypeError) as error:
        raise UserError(f"{file}: each of its `{table}` needs an `id` and a `{field}`.") from error
    if len(dict(pairs)) < len(pairs):
        raise UserError(f"{file}: two of its `{table}` have the same id.")
    return dict(sorted(pairs))


def _image_names(dataset: Dataset, examples: Sequence[Example]) -> dict[str, str]:
    """Examples' names by id, from the whole data set unless its ids start again in each split."""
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
    """One spelling of 7, 7.0, "7" and "000007"."""
    return re.sub(r"^0*([0-9]+)(\.0)?$", r"\1", str(value))
