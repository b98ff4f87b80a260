"""Reads LabelMe's JSON, one file for each image. AnyLabeling and X-AnyLabeling write it too."""

import base64
import functools
import math
import re
from collections import defaultdict
from pathlib import Path

import msgspec

from ssd_jax.data.discovery.files import MIB, FileError, peek, read_json
from ssd_jax.data.discovery.folder import Folder
from ssd_jax.data.formats import layout
from ssd_jax.data.formats.records import ImageRecord, Reading, enclose, stated_side
from ssd_jax.data.options import BoxLayout
from ssd_jax.data.text import count

MAX_BYTES = 256 * MIB  # a file may hold its image

_KIND = "LabelMe JSON"
_MARK = re.compile(r'"(imagePath|imageData|shape_type)"\s*:|"shapes"\s*:\s*\[\s*(]|\{\s*"label")')
_CONVERTED = re.compile(r'"(images|annotations|categories)"\s*:\s*\[')  # marks a conversion to COCO
_PIECES = ("polygon", "mask")  # several with one group_id are one object
_AREAS = (*_PIECES, "rectangle", "circle", "rotation", "oriented_rectangle", "quadrilateral")
_MARKERS = ("point", "points", "line", "linestrip")
_NO_CLASSES = ("__ignore__", "_background_")


class _Shape(msgspec.Struct):
    label: str | int
    points: list[tuple[float, float]]
    shape_type: str | None = None
    group_id: int | str | None = None
    difficult: bool | None = None


class _Document(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str | None = None
    image_data: msgspec.Raw = msgspec.Raw()
    image_height: float | None = None
    image_width: float | None = None


def find_evidence(folder: Folder) -> Path | None:
    """Returns a file that shows the folder to hold LabelMe annotations, or None."""
    return next(filter(is_marked, folder.with_suffix(".json")), None)


def is_marked(path: Path) -> bool:
    """Returns whether a JSON file starts with LabelMe's fields, and is no conversion to COCO."""
    start = peek(path)
    return bool(_MARK.search(start)) and not _CONVERTED.search(start)


def read(folder: Folder, box_layout: BoxLayout | None) -> Reading:
    """Returns the records and splits of a LabelMe folder.

    Its shapes are lists of points, so `box_layout` does not apply.
    """
    paths = [path for path in folder.with_suffix(".json") if _is_annotation(path, folder)]
    paths = layout.drop_backups(folder, paths, "annotations")
    records = {path: _read_file(path, folder) for path in paths}
    reading = Reading(list(records.values()))
    layout.add_implied_splits(reading, folder, records)
    layout.report_unannotated(folder, reading.records)
    return reading


def _is_annotation(path: Path, folder: Folder) -> bool:
    # A damaged annotation is known by its image's name. A whole file without shapes is metadata.
    return is_marked(path) or (
        path.stem in folder.image_index
        and ('"shapes"' in (text := peek(path, MIB)) or not text.rstrip().endswith(("}", "]")))
    )


def _read_file(path: Path, folder: Folder) -> ImageRecord:
    """Returns one file's record, whose image is a file of the folder or else the one embedded."""
    record = ImageRecord(key=folder.key(path), file=folder.show(path))
    try:
        document = read_json(path, _Document, _KIND, MAX_BYTES)
        if skipped := _add_objects(record, document.shapes):
            message = f"left out {count(skipped, 'shape')}: points, lines and {_NO_CLASSES[0]}"
            folder.report(path, f"{message} or {_NO_CLASSES[1]} are no objects")
    except FileError as error:
        record.error = str(error)
        return record
    record.size = stated_side(document.image_height), stated_side(document.image_width)
    # Its own name comes first, since renaming a pair of files leaves imagePath stale.
    stated = document.image_path or path.stem
    current = Path(stated.replace("\\", "/")).stem == path.stem
    layout.pair_with_image(record, path, folder, [stated] if current else [path.stem, stated])
    if record.image is None and len(document.image_data) > len("null"):
        record.image = functools.partial(_embedded_image, path)
    return record


def _embedded_image(path: Path) -> bytes:
    text = msgspec.json.decode(read_json(path, _Document, _KIND, MAX_BYTES).image_data, type=str)
    return base64.b64decode(text)


def _add_objects(record: ImageRecord, shapes: list[_Shape]) -> int:
    """Gives a record the box around each object, and returns the number of shapes left out."""
    objects: dict[object, list[_Shape]] = defaultdict(list)
    for number, shape in enumerate(shapes, start=1):
        kind = shape.shape_type = (shape.shape_type or "polygon").strip().lower()
        name = shape.label = str(shape.label).strip()
        if kind in _MARKERS or name in _NO_CLASSES:
            continue
        if kind not in _AREAS:
            raise FileError(f"shape {number} has the unknown shape_type {kind[:40]!r}")
        if not (name and shape.points):
            raise FileError(f"shape {number} has no {'points' if name else 'label'}")
        grouped = kind in _PIECES and shape.group_id is not None
        objects[(name, shape.group_id) if grouped else number].append(shape)
    outlines = [[p for shape in pieces for p in _outline(shape)] for pieces in objects.values()]
    record.boxes = [enclose(*zip(*points, strict=True)) for points in outlines]
    record.names = [str(pieces[0].label) for pieces in objects.values()]
    record.difficult = [bool(pieces[0].difficult) for pieces in objects.values()]
    return len(shapes) - sum(map(len, objects.values()))


def _outline(shape: _Shape) -> list[tuple[float, float]]:
    """Returns points that have the shape's bounding box. A circle is stored as centre and rim."""
    if shape.shape_type != "circle":
        return shape.points
    (x, y), radius = shape.points[0], math.dist(shape.points[0], shape.points[-1])
    return [(x - radius, y - radius), (x + radius, y + radius)]
