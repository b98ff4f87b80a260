"""COCO JSON: the official layout, and the exports of CVAT, Label Studio and Roboflow."""

import re
import urllib.parse
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from ssd_jax.data.discovery import layout
from ssd_jax.data.discovery.files import MAX_INDEX_BYTES, MIB, FileError, peek, read_utf8
from ssd_jax.data.discovery.folder import Folder, fold, path_parts, split_named
from ssd_jax.data.example import Problem
from ssd_jax.data.formats.classes import tidy
from ssd_jax.data.formats.records import Reading, Record, enclose_rotated
from ssd_jax.data.text import count

# Beside instances_*.json, these describe the same images for other tasks.
_OTHER_TASKS = ("captions", "image_info", "labels", "panoptic", "person_keypoints", "stuff")
RESULTS_INDEX = "detections_index.json"  # which `predict` writes beside its results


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
    bbox: tuple[float, ...] | None = None
    area: float | None = None
    score: msgspec.Raw = msgspec.Raw()  # only its presence matters
    iscrowd: float | bool | None = None
    attributes: _Attributes | list[msgspec.Raw] | None = None


class _Category(msgspec.Struct):
    id: int
    name: str | int
    supercategory: str | int | None = None


class _Document(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation] = []
    info: Any = None


def find_evidence(folder: Folder) -> Path | None:
    """Return a file that shows the folder to hold COCO annotations."""
    return next((path for path in candidates(folder) if _shows_labels(path)), None)


def candidates(folder: Folder) -> list[Path]:
    """List the files that are COCO JSON, or were before they were damaged."""
    return [path for path in folder.with_suffix(".json") if _looks_like_coco(path)]


def read(folder: Folder) -> Reading:
    reading = Reading()
    ids: dict[str, list[dict[str, int]]] = defaultdict(list)
    by_image: dict[Path, Record] = {}
    files = _annotation_files(folder, reading.problems)
    for path, split in files.items():
        try:
            document = _parse(path)
            if len(files) > 1 and _holds_results(document, path):
                reading.problems.append(Problem(folder.show(path), "ignored: a detector's results"))
                continue
            records, categories = _read_document(document, path, folder, reading.problems)
        except FileError as error:
            reading.problems.append(Problem(folder.show(path), str(error), fatal=True))
            continue
        members = [_merge(record, split, by_image, reading.records) for record in records]
        ids["all"].append(categories)
        if split:
            ids[split].append(categories)
            reading.splits.setdefault(split, []).extend(members)
    reading.category_ids = {split: _join_ids(tables) for split, tables in ids.items()}
    reading.classes = list(reading.category_ids.get("all", ()))
    layout.add_implied_splits(reading, folder, by_image)
    reading.problems += layout.unannotated(folder, reading.records)
    return reading


def _looks_like_coco(path: Path) -> bool:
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
    start = peek(path, MIB)
    may_follow = len(start) > MIB // 8 and not start.rstrip().endswith("]}")
    scored = '"score"' in start or path.name == RESULTS_INDEX
    return ('"annotations"' in start or may_follow) and not scored


def _holds_results(document: _Document, path: Path) -> bool:
    """Predictions that were saved among the data must not become its truth."""
    if document.annotations:
        scored = all(len(annotation.score) for annotation in document.annotations)
        return scored and split_named(path.stem) != "train"  # which would be pseudo-labels
    return path.name == RESULTS_INDEX


def _annotation_files(folder: Folder, problems: list[Problem]) -> dict[Path, str | None]:
    """Map each file to its split, with training's first so that its class order leads."""
    paths = candidates(folder)
    paths = layout.drop_backups(folder, paths, "annotations", problems)
    homes = {path.parent for path in paths if path.name.startswith("instances")}
    paths = [p for p in paths if not (p.parent in homes and p.name.startswith(_OTHER_TASKS))]
    # COCO 2014 and 2017 cut the same photographs differently, so they must not be mixed.
    years = {path: re.findall(r"^instances_[a-z]+(20\d\d)$", path.stem) for path in paths}
    splits = {}
    for path, year in years.items():
        split = split_named(path.stem) or folder.split_of(path)
        older = split and year and year != max(years.values())
        splits[path] = f"{year[0]}-{split}" if older else split
    return dict(sorted(splits.items(), key=lambda item: (item[1] != "train", item[1] is None)))


def _read_document(
    document: _Document, path: Path, folder: Folder, problems: list[Problem]
) -> tuple[list[Record], dict[str, int]]:
    objects: dict[str, list[_Annotation]] = {str(image.id): [] for image in document.images}
    if len(objects) < len(document.images):
        raise FileError("gives several images the same id, so their boxes cannot be told apart")
    strays: list[_Annotation] = []
    for annotation in document.annotations:
        objects.get(str(annotation.image_id), strays).append(annotation)
    if strays:
        message = f"left out {count(len(strays), 'annotation')} whose image_id is not among the "
        message += f"images, such as {strays[0].image_id!r}"
        problems.append(
            Problem(folder.show(path), message, len(strays) == len(document.annotations))
        )
    names, ids = _categories(document)
    split = split_named(path.stem) or folder.split_of(path)
    records = []
    for image in document.images:
        record = _record(image, path, split, folder)
        record.tool = str(document.info.get("contributor")) if type(document.info) is dict else ""
        _add_objects(record, objects[str(image.id)], names)
        records.append(record)
    return records, ids


def _parse(path: Path) -> _Document:
    try:
        return msgspec.json.decode(read_utf8(path, MAX_INDEX_BYTES), type=_Document, strict=False)
    except msgspec.ValidationError as error:
        raise FileError(f"is not COCO detection JSON: {error}") from error
    except (msgspec.DecodeError, RecursionError) as error:
        raise FileError(f"is not valid JSON: {error}") from error
    except UnicodeDecodeError as error:
        raise FileError("is not Unicode text; save it as UTF-8") from error


def _categories(document: _Document) -> tuple[dict[int, str], dict[str, int]]:
    """Return names by id and ids by name, without the unused parent that Roboflow adds."""
    names: dict[int, str] = {}
    for category in document.categories:
        name = tidy(str(category.name))
        if not name or names.setdefault(category.id, name) != name:
            raise FileError(f"category {category.id} needs exactly one name")
    used = {annotation.category_id for annotation in document.annotations}
    children = defaultdict(set)
    for category in document.categories:
        children[category.supercategory].add(category.id)
    ids: dict[str, int] = {}
    for category in document.categories:
        id_, name = category.id, names[category.id]
        is_parent = category.supercategory != category.name and children[category.name]
        if id_ in used or not (is_parent or name in ids):
            ids[name] = id_
    return names, ids


def _record(image: _Image, path: Path, split: str | None, folder: Folder) -> Record:
    *folders, name = path_parts(image.file_name)
    record = Record(
        key="/".join([split or "", *folders, name.rpartition(".")[0] or name]),
        file=f"{folder.show(path)} ({image.file_name})",
        size=(_side(image.height), _side(image.width)),
        image_id=image.id,
        image_error="no such image was found",
    )
    try:
        record.image = _find_image(image.file_name, path, split, folder)
        record.image_file = folder.show(record.image) if record.image else ""
    except FileError as error:
        record.image_error = str(error)
    return record


def _side(value: float | None) -> int:
    return round(value) if value and 0 < value < 1e9 else 0


def _find_image(file_name: str, path: Path, split: str | None, folder: Folder) -> Path | None:
    for name in dict.fromkeys([file_name, urllib.parse.unquote(file_name)]):  # Label Studio quotes
        # The split only breaks ties: val.json may well name images that lie in train/.
        image = folder.find_image(name, near=path, prefer=split)
        if image and fold(path_parts(name)[-1]) in (fold(image.name), fold(image.stem)):
            return image
    return None


def _add_objects(record: Record, objects: list[_Annotation], names: dict[int, str]) -> None:
    boxes, areas = [], []
    for annotation in objects:
        if annotation.category_id not in names:
            record.error = f"category_id {annotation.category_id} is not among the categories"
            return
        if annotation.bbox is None or len(annotation.bbox) != 4:
            record.error = "an annotation has no bbox of four numbers (x, y, width, height)"
            return
        x, y, width, height = annotation.bbox
        box = (x, y, x + width, y + height)
        rotation = getattr(annotation.attributes, "rotation", None)
        boxes.append(enclose_rotated(box, rotation) if rotation else box)
        areas.append(annotation.area or abs(width * height))
    record.boxes, record.areas = boxes, areas
    record.names = [names[annotation.category_id] for annotation in objects]
    record.crowd = [bool(annotation.iscrowd) for annotation in objects]


def _merge(
    record: Record, split: str | None, by_image: dict[Path, Record], records: list[Record]
) -> Record:
    """Add a record, unless another file (say all.json beside train.json) has said the same."""
    first = by_image.setdefault(record.image, record) if isinstance(record.image, Path) else record
    if first is not record:
        same = (first.boxes, first.names) == (record.boxes, record.names) and not record.error
        if same and (first.image_id == record.image_id or not split):
            return first
        # Each split keeps its own id and boxes; the picture is then left out of training.
        record.shares_image = bool(split) and not first.key.startswith(f"{split}/")
    records.append(record)
    return record


def _join_ids(tables: Iterable[dict[str, int]]) -> dict[str, int]:
    """Join files' category ids. The first file's stand, and no id means two classes."""
    joined: dict[str, int] = {}
    for table in tables:
        taken = set(joined.values())
        for name, id_ in table.items():
            if name not in joined:
                joined[name] = max(taken) + 1 if id_ in taken else id_
                taken.add(joined[name])
    return joined
