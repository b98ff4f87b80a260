"""Opens a data set: finds its format, reads and checks it, and reports what is wrong with it."""

import dataclasses
import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ssd_jax.core.errors import UserError
from ssd_jax.data.discovery.files import find_images, peek, walk
from ssd_jax.data.discovery.folder import Folder
from ssd_jax.data.discovery.names import short_names
from ssd_jax.data.discovery.outputs import without_outputs
from ssd_jax.data.example import Dataset, Problem, Unread
from ssd_jax.data.formats import coco, labelme, tables, voc, yolo, yolo_config
from ssd_jax.data.formats.arrays import read_dataset
from ssd_jax.data.formats.items import Items, read_items
from ssd_jax.data.formats.joined import join_datasets
from ssd_jax.data.formats.records import Reading, drop_repeats
from ssd_jax.data.formats.rules import Scan, apply_rules
from ssd_jax.data.images import scan_images
from ssd_jax.data.options import ReadOptions, setting
from ssd_jax.data.text import count, printable

Source = str | os.PathLike[str] | Dataset | Items | Mapping[str, Items] | Sequence["Source"]

_READERS = {"voc": voc, "coco": coco, "yolo": yolo, "csv": tables, "labelme": labelme}
# CSV and LabelMe files often lie beside a conversion of them, so the other formats come first.
_PREFERENCE = (("voc", "coco", "yolo"), ("csv", "labelme"))
_DEFAULTS = ReadOptions()

_NOTES_SHOWN = 5

log = logging.getLogger(__name__)

_HEADER = "with a header such as filename,class,xmin,ymin,xmax,ymax"
_SUPPORTED = (
    "Pascal VOC (an XML file an image), COCO (JSON with images, annotations and categories), YOLO "
    f"(a text file an image), LabelMe JSON, or CSV {_HEADER}"
)
_SAMPLE = 20  # how many files of each suffix in each folder are checked for a foreign format


def open_dataset(
    source: Source,
    options: ReadOptions = _DEFAULTS,
    *,
    images: bool = True,
    scan: Scan = scan_images,
    only: Sequence[str] = (),
) -> Dataset:
    """Reads and checks a data set. What is wrong with single files is collected in `.problems`.

    Args:
        source: A folder of VOC, COCO, YOLO, CSV or LabelMe annotations; one COCO JSON, YOLO YAML
            or CSV file in such a folder; `tfds:NAME`; `builtin:shapes`; a `Dataset`; a sequence of
            labelled images, such as a Hugging Face data set or a Grain source; or a dictionary of
            such sequences by split. A list of folders or other sources is joined into one data set.
        options: The choices that the folder leaves open.
        images: Whether to decode every image. Otherwise an image is needed only where its
            annotation states no size.
        scan: Decodes the images; several hosts can each do a share.
        only: For scoring, names of splits. The first that exists and has objects is all that is
            read, and the other images are listed in `.unread`. If there is none, all are read.
            Joined data sets are always read whole.
    """
    source, *others = parts = _parts(source)
    if others:
        places = [locations(part) or [f"set{number}"] for number, part in enumerate(parts, 1)]
        if twice := next((place for place in places if places.count(place) > 1), None):
            raise UserError(printable(f"The data set {twice[0]} is given twice."))
        keys = short_names([Path(place[0]).as_posix() for place in places])
        sets = (open_dataset(part, options, images=images, scan=scan) for part in parts)
        return join_datasets(dict(zip(keys, sets, strict=True)), options)
    try:
        found = _read(source, options, images)
        reading = _complete(found, only)
    except MemoryError as error:
        raise UserError("Memory ran out while the annotations were read. Free some.") from error
    if options.repeats == "drop" and reading.root:
        drop_repeats(reading)
    dataset = apply_rules(reading, options, images=images, scan=scan)
    read = set(reading.records)
    unread = [Unread(r.name or r.key, r.image, r.image_id) for r in found.records if r not in read]
    dataset = dataclasses.replace(dataset, unread=unread)
    if reading.root and not any(len(example.labels) for example in dataset.examples):
        faulty = [reading.root / problem.file for problem in dataset.problems if problem.fatal]
        _refuse_foreign(faulty[:1] or [Path(str(source)).expanduser()], reading.root)
    if dataset.examples or any(problem.fatal for problem in dataset.problems):
        return dataset
    nothing = Problem(".", "holds no usable annotated image", fatal=True)
    return dataclasses.replace(dataset, problems=[*dataset.problems, nothing])


def locations(source: Source | None) -> list[str]:
    """Returns the absolute path or the name of each data set, or nothing if any is in memory."""
    found = []
    for part in _parts(source):
        if not isinstance(part, str | os.PathLike):
            return []
        path = Path(part).expanduser()
        found.append(str(path.resolve() if path.exists() else part))
    return found


def _parts(source: Source | None) -> Sequence[Any]:
    """Returns the sources in a list of them. Anything else, such as a list of images, is one."""
    listed = source if isinstance(source, list | tuple) else ()
    return listed if any(isinstance(s, str | os.PathLike | Dataset) for s in listed) else [source]


def _read(source: Source, options: ReadOptions, images: bool) -> Reading:
    """Returns the unchecked annotations of any source, from the reader of its format."""
    if isinstance(source, Dataset):
        return read_dataset(source)
    if not isinstance(source, str | os.PathLike):
        return read_items(source, options.box_layout)
    if str(source).startswith("tfds:"):
        from ssd_jax.data.formats.tfds import read_tfds

        return read_dataset(read_tfds(str(source).removeprefix("tfds:")))
    if str(source) == "builtin:shapes":
        from ssd_jax.data.formats.shapes import shapes_dataset

        return read_dataset(shapes_dataset())
    folder, implied_format = _list_files(Path(source).expanduser(), options)
    reader = _READERS[implied_format or _choose_format(folder, options)]
    reading = reader.read(folder, options.box_layout)
    reading.root, reading.problems = folder.root, folder.problems
    # A folder with no images at all gets one message, and not one for each annotation.
    if images and reading.records and not (folder.images or reading.records[0].image):
        message = f"has no image: there are none in {folder.root}. Pass the folder that holds both"
        message += f" annotations and images, or {setting('image_dir=FOLDER')}"
        return Reading(problems=[Problem(reading.records[0].file, message, fatal=True)])
    names = short_names([record.key for record in reading.records])
    for record, name in zip(reading.records, names, strict=True):
        record.name = name
    return reading


def _complete(reading: Reading, only: Sequence[str]) -> Reading:
    """Parses and returns the records of the first labelled split in `only`, or else all."""
    for split in only:
        members = list(dict.fromkeys(reading.splits.get(split, ())))
        for record in members:
            reading.fill(record)
        if any(record.names for record in members):
            return dataclasses.replace(reading, records=members, splits={split: members})
    for record in reading.records:
        reading.fill(record)
    return reading


def _list_files(path: Path, options: ReadOptions) -> tuple[Folder, str | None]:
    """Returns a data set's files and, if `path` is one annotation file, that file's format."""
    if not path.exists():
        raise UserError(f"There is no folder {path}.")
    # A linked file belongs to the folder of its link.
    path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    suffix = path.suffix.lower()
    if path.is_dir():
        root, files, implied = path, list(walk(path)), None
    elif path.is_file() and suffix in (".json", *tables.SUFFIXES):
        root = path.parents[1] if path.parent.name.lower() == "annotations" else path.parent
        files, implied = [path, *find_images(root)], "coco" if suffix == ".json" else "csv"
    elif path.is_file() and suffix in yolo_config.YAML_SUFFIXES:
        root, implied = yolo_config.data_root(path), "yolo"
        others = (p for p in walk(root) if p.suffix.lower() not in yolo_config.YAML_SUFFIXES)
        files = [path, *others]
    else:
        _refuse_foreign([path], path.parent)
        raise UserError(
            f"{path} is not a folder, a COCO .json, a YOLO .yaml or a .csv. Unpack it if it is an "
            "archive."
        )
    files = without_outputs(files, root)
    if options.image_dir is None:
        return Folder(root, files), implied
    image_dir = (root / Path(options.image_dir).expanduser()).resolve()
    if not image_dir.is_dir():
        raise UserError(f"There is no folder {image_dir}; image_dir starts from {root}.")
    return Folder(root, files, image_dir), implied


def _choose_format(folder: Folder, options: ReadOptions) -> str:
    """Returns the name of the folder's annotation format, or raises if it has none or several."""
    if options.format != "auto":
        if options.format not in _READERS:
            choices = ", ".join(_READERS)
            raise UserError(f"There is no format {options.format!r}: choose one of {choices}.")
        return options.format
    for names in _PREFERENCE:
        found = {name: _READERS[name].find_evidence(folder) for name in names}
        if evidence := {name: path for name, path in found.items() if path}:
            break
    if len(evidence) > 1:
        kinds = " and ".join(f"{name} ({folder.show(path)})" for name, path in evidence.items())
        choice = setting(f"format={next(iter(evidence))}")
        message = f"{folder.root} holds annotations in several formats: {kinds}."
        raise UserError(printable(f"{message} Choose one, as in {choice}."))
    # The annotations may all be empty or damaged. Their reader will say what is wrong with them.
    doubtful = (name for name in ("coco", "csv") if _READERS[name].candidates(folder))
    if chosen := next(iter(evidence or doubtful), None):
        return chosen
    _refuse_foreign(folder.with_suffix(*_FOREIGN_SUFFIXES), folder.root)
    if yolo_config.find_declarations(folder) or yolo_config.name_list_files(folder):
        return "yolo"
    raise UserError(_explain_no_annotations(folder))


def require_usable(dataset: Dataset) -> None:
    """Raises one error that lists every fatal problem, or else logs a few of the others."""
    if fatal := [problem for problem in dataset.problems if problem.fatal]:
        raise UserError("\n".join(["The data cannot be used as it is:", *describe(fatal)]))
    if notes := describe(dataset.problems):
        if len(notes) > _NOTES_SHOWN:
            rest = count(len(notes) - _NOTES_SHOWN, "more note")
            notes[_NOTES_SHOWN:] = [f"  and {rest}: see ssd-jax check"]
        log.info("\n".join(["Notes on the data:", *notes]))


def describe(problems: Sequence[Problem]) -> list[str]:
    """Returns an indented line of text for each problem."""
    return [printable(f"  {problem.file}: {problem.message}") for problem in problems]


class _Foreign(NamedTuple):
    """An annotation format that is not read, how to recognize it, and what to advise its user."""

    name: str
    suffixes: str
    mark: str = ""  # a pattern near the file's start
    advice: str = f"Export or convert the boxes as {_SUPPORTED}"


_N = r"-?[\d.]+"
_FOREIGN_FORMATS = (
    _Foreign("CVAT's own XML", ".xml", r"<annotations>", "In CVAT, export as COCO 1.0"),
    _Foreign(
        "Label Studio's own format",
        ".json .csv .tsv",
        r'"(original_width|from_name|annotation_id)"|annotation_id"?[,\t]"?annotator',
        "In Label Studio, export as COCO or YOLO, with images",
    ),
    _Foreign("CreateML JSON", ".json", r'(?s)\A\s*\[.*"coordinates"\s*:\s*\{'),
    _Foreign(
        "the VGG Image Annotator's format",
        ".json .csv",
        r"shape_attributes|_via_settings",
        "In VIA, export the annotations as COCO",
    ),
    _Foreign(
        "VoTT's own JSON",
        ".json .vott",
        r'"(asset|securityToken)"\s*:',
        "In VoTT, export as Pascal VOC or CSV",
    ),
    _Foreign("Supervisely's JSON", ".json", r'"(classTitle|geometryType)"\s*:'),
    _Foreign("Datumaro's JSON", ".json", r'"dm_format_version"|"categories"\s*:\s*\{\s*"label"'),
    _Foreign("Labelbox's export", ".json .ndjson", r'"(data_row|Labeled Data)"\s*:'),
    _Foreign("JSON lines", ".jsonl .ndjson .manifest", r"box"),
    _Foreign("KITTI labels", ".txt", rf"\A[A-Za-z]\S*( {_N}){{14}}"),
    _Foreign("DOTA labels", ".txt", rf"(?m)^({_N} ){{8}}[A-Za-z]"),
    _Foreign("rows with commas, as in MOT or VisDrone", ".txt", rf"\A({_N},){{7}}"),
    _Foreign("a list of images with their boxes", ".txt", rf"\A\S+\.\w+ ({_N},){{4}}"),
    _Foreign("TFRecords", ".tfrecord .tfrecords .record"),
    _Foreign("a Parquet or Arrow table", ".parquet .arrow"),
    _Foreign("MATLAB data", ".mat"),
    _Foreign("a spreadsheet", ".xlsx .xls .ods", advice=f"Save it as CSV {_HEADER}"),
)

_FOREIGN_SUFFIXES = tuple(dict.fromkeys(s for f in _FOREIGN_FORMATS for s in f.suffixes.split()))


def _refuse_foreign(paths: Iterable[Path], root: Path) -> None:
    """Raises an error with advice if one of these files is in a known format that is not read."""
    seen: Counter[tuple[Path, str]] = Counter()
    for path in paths:
        suffix = path.suffix.lower()
        seen[path.parent, suffix] += 1
        if suffix not in _FOREIGN_SUFFIXES or seen[path.parent, suffix] > _SAMPLE:
            continue
        start = peek(path)
        for each in _FOREIGN_FORMATS:
            if suffix in each.suffixes.split() and re.search(each.mark, start):
                where = f"{root} holds {each.name} ({os.path.relpath(path, root)})"
                raise UserError(printable(f"{where}, which ssd-jax does not read. {each.advice}."))


def _explain_no_annotations(folder: Folder) -> str:
    """Returns the message for a folder without annotations, which says what it holds instead."""
    suffixes = folder.count_suffixes().most_common(6)
    held = ", ".join(count(number, f"{suffix or 'other'} file") for suffix, number in suffixes)
    message = f"Found no annotations in {folder.root}, which holds {held or 'no files'}."
    if archives := folder.with_suffix(".zip", ".tar", ".gz", ".tgz", ".rar", ".7z"):
        message += f" Unpack {folder.show(archives[0])} if they are in it."
    if empty := next((p for p in folder.with_suffix(".json") if not peek(p).strip()), None):
        message += f" {folder.show(empty)} is empty."
    if tables := folder.with_suffix(".csv", ".tsv"):
        first = next(iter(peek(tables[0]).strip().splitlines()), "")[:100]
        message += f" {folder.show(tables[0])} has no header with the columns of an image and a "
        message += "box, and its rows are not clearly path,x1,y1,x2,y2,class: "
        message += f"it begins {first!r}."
    return printable(f"{message} Export the boxes as {_SUPPORTED}.")
