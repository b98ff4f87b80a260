"""Reads YOLO text labels, from Darknet, Ultralytics, LabelImg, CVAT, Label Studio and Roboflow."""

import contextlib
import re
from collections import defaultdict
from pathlib import Path

from ssd_jax.data.discovery.files import FileError, peek, read_text
from ssd_jax.data.discovery.folder import Folder
from ssd_jax.data.formats import layout, yolo_config, yolo_rows
from ssd_jax.data.formats.records import Box, ImageRecord, Reading
from ssd_jax.data.formats.yolo_config import MAX_CLASSES, Declaration, Names, name_list_files
from ssd_jax.data.formats.yolo_rows import RowForm
from ssd_jax.data.options import BoxLayout
from ssd_jax.data.text import count, some

_ROW = re.compile(r"(\s*#.*\n)*+\s*\S+([ \t,;]+[-+]?\.?\d[-+.\deE]*){4}")
_SAMPLE = 100  # files, and rows of each, that decide what long rows mean


def find_evidence(folder: Folder) -> Path | None:
    """Returns a file that shows the folder to hold YOLO labels, or None."""
    labels = (
        p for p in folder.with_suffix(".txt") if _is_label(p, folder) and _ROW.match(peek(p, 256))
    )
    return next(labels, None)


def read(folder: Folder, box_layout: BoxLayout | None) -> Reading:
    """Returns the records, classes and splits of a YOLO folder, with its background images."""
    try:
        declaration = yolo_config.read_declaration(folder)
    except FileError as error:
        folder.report(yolo_config.find_declarations(folder)[0], str(error), fatal=True)
        return Reading()
    paths = _label_files(folder)
    names = yolo_config.class_names(folder, declaration, [path.parent for path in paths])
    by_image: dict[Path, ImageRecord] = {}
    labels: dict[Path, ImageRecord] = {}
    orphans = []
    for path in paths:
        record = ImageRecord(folder.key(path), folder.show(path), fractions=True)
        layout.pair_with_image(record, path, folder, [path.stem])
        if record.image or record.image_error:
            labels[path] = record
            if isinstance(record.image, Path):
                record.key = folder.key(record.image)
                by_image.setdefault(record.image, record)
        elif _ROW.match(peek(path, 256)):
            orphans.append(path)
    form = RowForm.KEYPOINTS if declaration.keypoints else None
    # Files with rows longer than a box are read last, once a sample of them has shown their form.
    waiting = [p for p in labels if not _fill(labels[p], p, names[p.parent], form, box_layout)]
    form = _form_of(waiting, folder)
    for path in waiting:
        _fill(labels[path], path, names[path.parent], form, box_layout)
    declared = _declared_splits(declaration, folder)
    background = _background(folder, by_image, declared)
    _report_unpaired(folder, background, orphans)
    for image in background:
        file = folder.show(image)
        by_image[image] = ImageRecord(folder.key(image), file, image, image_file=file)
    records = [*labels.values(), *(by_image[image] for image in background)]
    splits = {name: [by_image[image] for image in images] for name, images in declared.items()}
    reading = Reading(records, splits)
    layout.add_implied_splits(reading, folder, by_image)
    listed = dict.fromkeys(name for own in names.values() for name in own or () if name)
    reading.classes = list(listed) or _numbered_classes(records, folder)
    layout.report_unannotated(folder, records)
    return reading


def _is_label(path: Path, folder: Folder) -> bool:
    """Returns whether a text file holds labels, judged by its name, its folder or its first row.

    Other rows of numbers are not enough, since result files and lists of boxes have those too.
    """
    return (
        path.stem in folder.image_index
        or "labels" in map(str.lower, folder.folders_of(path))
        or re.match(r"\s*\d+(\s+0?\.\d+){4}\s", peek(path, 256) + "\n") is not None
    )


def _label_files(folder: Folder) -> list[Path]:
    others = {*name_list_files(folder), *layout.named_lists(folder)}
    texts = [path for path in folder.with_suffix(".txt") if path not in others]
    labels = [path for path in texts if _is_label(path, folder)]
    return layout.drop_backups(folder, labels, "labels")


def _form_of(paths: list[Path], folder: Folder) -> RowForm:
    """Returns the form of these files' long rows, and reports it unless they are polygons."""
    sample = []
    for path in paths[:: 1 + len(paths) // _SAMPLE]:
        with contextlib.suppress(FileError):
            rows = [yolo_rows.read_numbers(line)[1:] for _, line in _lines(path)]
            sample += [row for row in rows if len(row) > 4][:_SAMPLE]
    if (form := yolo_rows.choose_form(sample)) is not RowForm.POLYGONS:
        files = count(len(paths), "file")
        folder.report(paths[0], f"kept only the boxes of {files} whose rows hold {form.value}")
    return form


def _fill(
    record: ImageRecord, path: Path, names: Names, form: RowForm | None, stated: BoxLayout | None
) -> bool:
    """Gives a record its objects or an `error`, and returns True.

    It returns False if a row is too long to read without `form`. `stated` is the user's box layout.
    """
    classes, boxes, number = [], [], 0
    tracks: dict[tuple[float, float], Box] = {}
    try:
        for number, line in _lines(path):  # noqa: B007
            index, *values = yolo_rows.read_numbers(line)
            if len(values) > 4 and not form:
                return False
            box = yolo_rows.read_box(values, form or RowForm.POLYGONS, stated or "centre-size")
            has_id = form is RowForm.TAGS_LAST and len(values) == 5 and abs(values[4]) > 1
            if has_id and tracks.setdefault((index, values[4]), box) != box:
                raise FileError(
                    f"{values[4]:g} follows a second box, so it is no track id. If it is an angle, "
                    "give rotated boxes by their four corners"
                )
            classes.append(_class_name(index, names))
            boxes.append(box)
        record.names, record.boxes = classes, boxes
        record.layout = None if stated else "centre-size"
    except FileError as error:
        record.error = f"line {number}: {error}" if number else str(error)
    return True


def _lines(path: Path) -> list[tuple[int, str]]:
    """Returns the numbered lines of a label file, without blank lines and comments."""
    lines = enumerate(map(str.strip, read_text(path).splitlines()), start=1)
    return [(number, line) for number, line in lines if line and not line.startswith("#")]


def _class_name(index: float, names: Names) -> str:
    known = MAX_CLASSES if names is None else len(names)
    if index.is_integer() and 0 <= index < known:
        name = str(int(index)) if names is None else names[int(index)]
        if name:
            return name
    raise FileError(
        f"class index {index:g} is not in the list of {count(known, 'class')}, which counts from 0"
    )


def _numbered_classes(records: list[ImageRecord], folder: Folder) -> list[str]:
    """Returns the class numbers in use as names, for a folder that has no list of classes."""
    classes = sorted({name for record in records for name in record.names}, key=int)
    if classes:
        message = "has no data.yaml, classes.txt or .names file, so classes are named by number"
        folder.report(folder.root, message)
    return classes


def _declared_splits(declaration: Declaration, folder: Folder) -> dict[str, list[Path]]:
    """Returns the images of each split that `data.yaml` or `obj.data` declares."""
    splits: dict[str, list[Path]] = defaultdict(list)
    for split, entries in declaration.splits.items():
        for entry in dict.fromkeys(entries):
            place = yolo_config.locate(entry, declaration, folder)
            if place is None:
                message = f"no images were found at {entry!r}, where it puts {split}"
                folder.report(declaration.path, message)
            elif place.is_dir():
                splits[split] += folder.images_below(place)
            else:
                splits[split] += layout.read_list(place, folder, folder.image_index)
    return splits


def _background(
    folder: Folder, labelled: dict[Path, ImageRecord], splits: dict[str, list[Path]]
) -> list[Path]:
    """Returns the images without a label file that are in a split, or lie among labelled ones."""
    homes = {image.parent for image in labelled}
    declared = {image for images in splits.values() for image in images}
    return [
        image
        for image in folder.images
        if image not in labelled and (image in declared or image.parent in homes or not homes)
    ]


def _report_unpaired(folder: Folder, background: list[Path], orphans: list[Path]) -> None:
    """Reports the images without labels and the labels without images. Having both is fatal."""
    images, names = count(len(background), "image"), some([*map(folder.show, background)])
    if background and orphans:
        message = (
            f"{count(len(orphans), 'label file')} like this had no image, and {images} had no "
            f"label file ({names}). Their names probably differ: make them match, or give each "
            "background image an empty label file"
        )
        folder.report(orphans[0], message, fatal=True)
    elif background:
        folder.report(background[0], f"took {images} with no label file as background: {names}")
    else:
        for path in orphans:
            folder.report(path, "left out: it has no image of the same name")
