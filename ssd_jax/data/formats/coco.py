"""Reads COCO JSON: the official layout, and the exports of CVAT, Label Studio and Roboflow."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from ssd_jax.data.discovery.files import MAX_INDEX_BYTES, MIB, FileError, peek, read_json
from ssd_jax.data.discovery.folder import Folder, split_named
from ssd_jax.data.example import Problem
from ssd_jax.data.formats import labelme, layout
from ssd_jax.data.formats.box_layouts import MEANINGS, ask_for_layout, to_corners
from ssd_jax.data.formats.classes import tidy
from ssd_jax.data.formats.layout import Listing
from ssd_jax.data.formats.records import (
    Box,
    ImageRecord,
    Reading,
    enclose,
    enclose_rotated,
    stated_side,
)
from ssd_jax.data.options import BoxLayout
from ssd_jax.data.sizes import group_by
from ssd_jax.data.text import count

# Beside instances_*.json, these describe the same images for other tasks.
_OTHER_TASKS = ("captions", "image_info", "labels", "panoptic", "person_keypoints", "stuff")
_KIND = "COCO detection JSON"
_SET = (1, "1", "true", "True")  # ways to write a flag


# Fields that are not named here, above all the polygons, are skipped without being built.


class _Image(msgspec.Struct, gc=False):
    id: int | str
    file_name: str
    height: float | None = None
    width: float | None = None


class _Attributes(msgspec.Struct, gc=False):
    rotation: float | None = None  # CVAT's, in degrees


class _Annotation(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int
    bbox: tuple[float | None, ...] | None = None
    area: float | None = None
    score: Any = None
    iscrowd: float | bool | None = None
    ignore: Any = None
    attributes: _Attributes | list[msgspec.Raw] | None = None


class _Outline(msgspec.Struct, gc=False):
    segmentation: msgspec.Raw = msgspec.Raw()


class _Outlines(msgspec.Struct):
    annotations: list[_Outline]


class Category(msgspec.Struct):
    """An entry of COCO's `categories`, which Label Studio also writes beside YOLO labels."""

    id: int
    name: str | int
    supercategory: str | int | None = None


class _Document(msgspec.Struct):
    images: list[_Image]
    categories: list[Category]
    annotations: list[_Annotation] = []
    info: Any = None


def find_evidence(folder: Folder) -> Path | None:
    """Returns a file that shows the folder to hold COCO annotations, or None."""
    return next((path for path in candidates(folder) if _shows_labels(path)), None)


def candidates(folder: Folder) -> list[Path]:
    """Returns the files that are COCO JSON, or were before they were damaged."""
    return [path for path in folder.with_suffix(".json") if _looks_like_coco(path)]


def read(folder: Folder, box_layout: BoxLayout | None) -> Reading:
    """Returns the records, classes, category ids and splits of all the folder's COCO files."""
    found = list(_listings(folder))
    for listing in found:
        try:
            _read_file(listing, folder, box_layout)
        except FileError as error:
            listing.problems.append(Problem(folder.show(listing.path), str(error), fatal=True))
    found = layout.ground_truth(found, folder)  # training's is first, so its class order leads
    reading = layout.join_listings(found, folder)
    by_split = group_by(found, lambda listing: listing.split or "all") | {"all": found}
    reading.category_ids = {split: _join_ids(listings) for split, listings in by_split.items()}
    reading.classes = list(reading.category_ids["all"])
    return reading


def _looks_like_coco(path: Path) -> bool:
    if labelme.is_marked(path):
        return False
    start = peek(path, MIB).strip()
    if start.startswith("["):  # a detector's results, or a labelling tool's own format
        return False
    if re.search(r"""["'](file_name|image_id)["']\s*:""", start):
        return True
    if '"images"' in start and '"annotations"' in start:
        return True
    # A damaged file may be known by its name alone, and must be reported, not passed over.
    name = path.stem.lower()
    if name.startswith("instances") or name.endswith(".coco"):
        return True
    return (name == "result" or bool(split_named(name))) and not start.endswith("}")


def _shows_labels(path: Path) -> bool:
    """Returns whether a COCO file seems to hold ground truth, and not just images or detections."""
    start = peek(path, MIB)
    may_follow = len(start) > MIB // 8 and not start.rstrip().endswith("]}")
    return ('"annotations"' in start or may_follow) and '"score"' not in start


def _listings(folder: Folder) -> Iterator[Listing]:
    """Yields an empty listing for each file to read."""
    paths = layout.drop_backups(folder, candidates(folder), "annotations")
    homes = {path.parent for path in paths if path.name.startswith("instances")}
    paths = [p for p in paths if not (p.parent in homes and p.name.startswith(_OTHER_TASKS))]
    # COCO 2014 and 2017 cut the same photographs differently, so they must not be mixed.
    years = {path: re.findall(r"^instances_[a-z]+(20\d\d)$", path.stem) for path in paths}
    for path, year in years.items():
        split = folder.split_of_file(path)
        older = split and year and year != max(years.values())
        yield Listing(path, f"{year[0]}-{split}" if older else split)


def _areas_show_corners(annotations: list[_Annotation]) -> bool:
    """Returns whether the stated areas show that each `bbox` holds two corners, and not a size.

    Boxes near the image's origin fit it in either layout, so their extent alone would not tell.
    """
    telling = 0
    for annotation in annotations:
        x, y, u, v = _bbox(annotation) or (0, 0, 0, 0)
        if annotation.area and u * v and (x or y):
            spanned = (u - x) * (v - y)
            if u <= x or abs(annotation.area - spanned) > 0.01 * spanned:
                return False
            telling += annotation.area < 0.9 * u * v
    return telling > 1


def _read_file(listing: Listing, folder: Folder, box_layout: BoxLayout | None) -> None:
    """Gives a listing its file's records and category ids, or raises `FileError`."""
    path = listing.path
    document = read_json(path, _Document, _KIND, MAX_INDEX_BYTES)
    if all(type(each.score) in (int, float) for each in document.annotations):
        listing.lowest_score = min((each.score for each in document.annotations), default=None)
    if not box_layout and _areas_show_corners(document.annotations):
        finding = f"each `area` shows that `bbox` holds {MEANINGS['corners']}"
        raise FileError(ask_for_layout("corners", finding, "corner-size"))
    images: dict[str, _Image] = {}
    for image in document.images:
        if images.setdefault(str(image.id), image).file_name != image.file_name:
            raise FileError("gives several images the same id, so their boxes cannot be told apart")
    _convert_to_corners(document.annotations, path, box_layout or "corner-size")
    objects = group_by(document.annotations, lambda annotation: str(annotation.image_id))
    if strays := [each for id_, own in objects.items() if id_ not in images for each in own]:
        message = f"left out {count(len(strays), 'annotation')} whose image_id is not among the "
        message += f"images, such as {strays[0].image_id!r}"
        fatal = len(strays) == len(document.annotations)
        listing.problems.append(Problem(folder.show(path), message, fatal))
    names, listing.category_ids = _categories(document)
    split = folder.split_of_file(path)
    tool = str(document.info.get("contributor")) if type(document.info) is dict else ""
    records: dict[str, ImageRecord] = {}
    for id_, image in images.items():
        record = layout.listed_record(image.file_name, path, split, folder)
        record.size = stated_side(image.height), stated_side(image.width)
        record.image_id, record.tool = image.id, tool
        record.layout = None if box_layout else "corner-size"
        _add_objects(record, objects.pop(id_, []), names)
        first = records.get(image.file_name)
        records[image.file_name] = _fuller(first, record) if first else record
    listing.records = list(records.values())


def _convert_to_corners(annotations: list[_Annotation], path: Path, box_layout: BoxLayout) -> None:
    """Replaces each `bbox` by its corners, and a missing one by the box around its segmentation."""
    outlines = None  # read only if needed: they are most of a file
    for position, annotation in enumerate(annotations):
        if (bbox := _bbox(annotation)) and any(bbox):
            if not annotation.area and box_layout != "corners":
                annotation.area = abs(bbox[2] * bbox[3])
            box = to_corners(box_layout, *bbox)
            rotation = getattr(annotation.attributes, "rotation", None)
            annotation.bbox = enclose_rotated(box, rotation) if rotation else box
        elif not any(annotation.bbox or ()):
            outlines = outlines or read_json(path, _Outlines, _KIND, MAX_INDEX_BYTES).annotations
            around = _enclose_segmentation(outlines[position].segmentation)
            annotation.bbox = around or annotation.bbox


def _bbox(annotation: _Annotation) -> Box | None:
    """Returns an annotation's `bbox` if it has four numbers, and None otherwise."""
    bbox: Any = annotation.bbox
    return bbox if bbox and len(bbox) == 4 and None not in bbox else None


def _fuller(first: ImageRecord, second: ImageRecord) -> ImageRecord:
    """Returns the one of two entries for an image that has all the other's objects too.

    If neither has, it returns the first, with an `error`.
    """
    ours, theirs = (set(zip(r.names, r.boxes, strict=True)) for r in (first, second))
    if not (ours >= theirs or ours <= theirs):
        first.error = (
            f"is listed twice with different boxes, as image {first.image_id!r} and "
            f"{second.image_id!r}; keep one entry"
        )
    return first if first.error or (ours >= theirs and not second.error) else second


def _categories(document: _Document) -> tuple[dict[int, str], dict[str, int]]:
    """Returns class names by id and ids by name, without the unused parent that Roboflow adds."""
    names: dict[int, str] = {}
    for category in document.categories:
        name = tidy(str(category.name))
        if not name or names.setdefault(category.id, name) != name:
            raise FileError(f"category {category.id} needs exactly one name")
    used = {annotation.category_id for annotation in document.annotations}
    parents = {category.supercategory for category in document.categories}
    ids: dict[str, int] = {}
    for category in document.categories:
        id_, name = category.id, names[category.id]
        is_parent = category.supercategory != category.name and category.name in parents
        if id_ in used or not (is_parent or name in ids):
            ids[name] = id_
    return names, ids


def _add_objects(record: ImageRecord, objects: list[_Annotation], names: dict[int, str]) -> None:
    """Gives a record its image's objects, or an `error` if one has no box or no known category."""
    boxes, areas = [], []
    for annotation in objects:
        if annotation.category_id not in names:
            record.error = f"category_id {annotation.category_id} is not among the categories"
            return
        if not (box := _bbox(annotation)):
            record.error = (
                "an annotation has NaN or null in its bbox"
                if None in (annotation.bbox or ())
                else "an annotation has no bbox of four numbers (x, y, width, height) to go by"
            )
            return
        boxes.append(box)
        areas.append(annotation.area or abs((box[2] - box[0]) * (box[3] - box[1])))
    record.boxes, record.areas = boxes, areas
    record.names = [names[annotation.category_id] for annotation in objects]
    record.crowd = [bool(each.iscrowd) or each.ignore in _SET for each in objects]


def _join_ids(listings: Iterable[Listing]) -> dict[str, int]:
    """Returns several files' category ids as one table.

    A class keeps its first id, unless another class already has that.
    """
    joined: dict[str, int] = {}
    for listing in listings:
        taken = set(joined.values())
        for name, id_ in listing.category_ids.items():
            if name not in joined:
                joined[name] = max(taken) + 1 if id_ in taken else id_
                taken.add(joined[name])
    return joined


class _RunLengths(msgspec.Struct):
    size: tuple[int, int]
    counts: str | list[int]


def _enclose_segmentation(segmentation: msgspec.Raw) -> Box | None:
    """Returns the box around polygons or a run-length mask, or None if it is neither.

    >>> _enclose_segmentation(msgspec.Raw(b"[[1, 2, 5, 2, 3, 4], [7, 7, 8, 8, 7, 8]]"))
    (1.0, 2.0, 8.0, 8.0)
    """
    try:
        shape = msgspec.json.decode(segmentation, type=_RunLengths | list[list[float] | float])
    except msgspec.DecodeError:
        return None
    if isinstance(shape, _RunLengths):
        return _enclose_mask(shape)
    numbers = [n for part in shape for n in (part if isinstance(part, list) else [part])]
    return enclose(numbers[::2], numbers[1::2]) if numbers and not len(numbers) % 2 else None


def _enclose_mask(runs: _RunLengths) -> Box | None:
    """Returns the box around a run-length mask, or None if the mask is invalid."""
    from faster_coco_eval.core import mask  # slow to import, and seldom needed

    if not (runs.counts and all(0 < side < 2**16 for side in runs.size)):
        return None
    try:
        encoded = {"size": list(runs.size), "counts": runs.counts}
        if isinstance(runs.counts, list):
            encoded = mask.frPyObjects(encoded, *runs.size)
        x, y, width, height = mask.toBbox(encoded).ravel().tolist()
    except (TypeError, ValueError, RuntimeError):
        return None
    return x, y, x + width, y + height
