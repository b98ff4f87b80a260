"""YOLO text labels, from Darknet, Ultralytics, LabelImg, CVAT, Label Studio and Roboflow."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

from ssd_jax.data.discovery import layout
from ssd_jax.data.discovery.files import FileError, peek, read_text
from ssd_jax.data.discovery.folder import Folder
from ssd_jax.data.example import Problem
from ssd_jax.data.formats import yolo_config
from ssd_jax.data.formats.records import Box, Reading, Record
from ssd_jax.data.formats.yolo_config import ClassNames, Declaration
from ssd_jax.data.text import count, some

_ROW = re.compile(r"^\s*\S+([ \t,;]+[-+]?\.?\d[-+.\deE]*){4}", re.MULTILINE)
_LARGEST_FRACTION = 2  # a box may hang over the edge, but not by a whole image
_MAX_UNNAMED_CLASSES = 10_000


def find_evidence(folder: Folder) -> Path | None:
    """Return a file that shows the folder to hold YOLO labels."""
    labels = (
        p for p in folder.with_suffix(".txt") if _is_label(p, folder) and _ROW.match(peek(p, 256))
    )
    return next(labels, None)


def read(folder: Folder) -> Reading:
    reading = Reading()
    problems = reading.problems
    try:
        declaration = yolo_config.read_declaration(folder)
    except FileError as error:
        file = folder.show(yolo_config.find_declarations(folder)[0])
        return Reading(problems=[Problem(file, str(error), fatal=True)])
    names = ClassNames(folder, declaration, problems)
    keypoints = declaration is not None and declaration.keypoints
    by_image: dict[Path, Record] = {}
    orphans = []
    for path in _label_files(folder, problems):
        if record := _read_record(path, folder, names.for_folder(path.parent), keypoints):
            reading.records.append(record)
            if isinstance(record.image, Path):
                by_image.setdefault(record.image, record)
        elif _ROW.match(peek(path, 256)):
            orphans.append(path)
    splits = _declared_splits(declaration, folder, problems) if declaration else {}
    background = _background(folder, by_image, splits)
    problems += _pairing_problems(folder, background, orphans)
    for image in background:
        file = folder.show(image)
        by_image[image] = Record(folder.key(image), file, image, image_file=file)
        reading.records.append(by_image[image])
    reading.splits = {
        name: [by_image[image] for image in images] for name, images in splits.items()
    }
    layout.add_implied_splits(reading, folder, by_image)
    reading.classes = names.in_use() or _numbered_classes(reading)
    problems += layout.unannotated(folder, reading.records)
    return reading


def _is_label(path: Path, folder: Folder) -> bool:
    """Judge by name and place. Result files and lists of `image x y x y` only look like labels."""
    return (
        path.stem in folder.image_index
        or "labels" in map(str.lower, folder.folders_of(path))
        or re.match(r"\s*\d+(\s+0?\.\d+){4}\s", peek(path, 256) + "\n") is not None
    )


def _label_files(folder: Folder, problems: list[Problem]) -> list[Path]:
    others = {*yolo_config.name_list_files(folder), *layout.named_lists(folder)}
    texts = [path for path in folder.with_suffix(".txt") if path not in others]
    labels = [path for path in texts if _is_label(path, folder)]
    return layout.drop_backups(folder, labels, "labels", problems)


def _read_record(
    path: Path, folder: Folder, names: Sequence[str] | None, keypoints: bool
) -> Record | None:
    record = Record(folder.key(path), folder.show(path), fractions=True)
    try:
        image = folder.find_image(path.stem, near=path, within=folder.split_of(path))
        if image is None:
            return None
        record.image, record.image_file, record.key = image, folder.show(image), folder.key(image)
    except FileError as error:
        record.image_error = str(error)
    try:
        rows = [
            _parse_row(line, number, names, keypoints)
            for number, line in enumerate(read_text(path).splitlines(), start=1)
            if line.strip() and not line.lstrip().startswith("#")
        ]
        record.names, record.boxes = [name for name, _ in rows], [box for _, box in rows]
    except FileError as error:
        record.error = str(error)
    return record


def _parse_row(
    line: str, number: int, names: Sequence[str] | None, keypoints: bool
) -> tuple[str, Box]:
    try:
        index, *values = map(float, line.split())
        if not all(map(math.isfinite, values)):
            raise ValueError
    except ValueError:
        raise FileError(
            f"line {number}: {line.strip()[:60]!r} is not numbers with decimal points and spaces "
            "between them, such as '0 0.5 0.5 0.2 0.1'"
        ) from None
    values = values[:4] if keypoints else values
    if len(values) < 4 or len(values) % 2:
        extra = "; a sixth is a detector's score or a track's id" if len(values) == 5 else ""
        raise FileError(
            f"line {number}: {len(values) + 1} numbers, where a box has 5 (class, centre x, "
            f"centre y, width, height) and a polygon a class and pairs{extra}"
        )
    if (largest := max(map(abs, values))) > _LARGEST_FRACTION:
        raise FileError(
            f"line {number}: {largest:g} looks like pixels, but YOLO coordinates are fractions of "
            "the image, from 0 to 1"
        )
    name = _class_name(index, number, names)
    if len(values) == 4:
        x, y, width, height = values
        return name, (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    xs, ys = values[::2], values[1::2]
    return name, (min(xs), min(ys), max(xs), max(ys))


def _class_name(index: float, number: int, names: Sequence[str] | None) -> str:
    known = _MAX_UNNAMED_CLASSES if names is None else len(names)
    if not (index.is_integer() and 0 <= index < known):
        raise FileError(
            f"line {number}: class index {index:g} is not in the list of {count(known, 'class')}, "
            "which counts from 0"
        )
    return str(int(index)) if names is None else names[int(index)]


def _numbered_classes(reading: Reading) -> list[str]:
    classes = sorted({name for record in reading.records for name in record.names}, key=int)
    if classes:
        message = "has no data.yaml, classes.txt or .names file, so classes are named by number"
        reading.problems.append(Problem(".", message))
    return classes


def _declared_splits(
    declaration: Declaration, folder: Folder, problems: list[Problem]
) -> dict[str, list[Path]]:
    splits: dict[str, list[Path]] = {}
    for split, entries in declaration.splits.items():
        for entry in dict.fromkeys(entries):
            place = yolo_config.locate(entry, declaration, folder)
            if place is None:
                message = f"no images were found at {entry!r}, where it puts {split}"
                problems.append(Problem(folder.show(declaration.path), message))
            elif place.is_dir():
                splits.setdefault(split, []).extend(folder.images_below(place))
            else:
                images = layout.read_list(place, folder, folder.image_index, problems)
                splits.setdefault(split, []).extend(images)
    return splits


def _background(
    folder: Folder, labelled: dict[Path, Record], splits: dict[str, list[Path]]
) -> list[Path]:
    """List the images without a label file that are in a split, or lie among labelled ones."""
    homes = {image.parent for image in labelled}
    declared = {image for images in splits.values() for image in images}
    return [
        image
        for image in folder.images
        if image not in labelled and (image in declared or image.parent in homes or not homes)
    ]


def _pairing_problems(folder: Folder, background: list[Path], orphans: list[Path]) -> list[Problem]:
    images = some([folder.show(image) for image in background])
    if background and orphans:
        message = (
            f"{count(len(orphans), 'label file')} like this had no image, and "
            f"{count(len(background), 'image')} had no label file ({images}). Their names probably "
            "differ: make them match, or give each background image an empty label file"
        )
        return [Problem(folder.show(orphans[0]), message, fatal=True)]
    if background:
        message = (
            f"took {count(len(background), 'image')} with no label file as background: {images}"
        )
        return [Problem(folder.show(background[0]), message)]
    return [
        Problem(folder.show(path), "left out: it has no image of the same name") for path in orphans
    ]
