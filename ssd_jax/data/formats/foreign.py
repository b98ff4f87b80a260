"""Formats that are not read: says which one was found, and what to export instead."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ssd_jax.core.errors import UserError
from ssd_jax.data.discovery.files import peek
from ssd_jax.data.discovery.folder import Folder
from ssd_jax.data.text import count, printable

_HEADER = "with a header such as filename,class,xmin,ymin,xmax,ymax"
_READ = (
    "Pascal VOC (an XML file an image), COCO (JSON with images, annotations and categories), YOLO "
    f"(a text file an image), LabelMe JSON, or CSV {_HEADER}"
)
_SAMPLE = 20  # files of each suffix in each folder


class _Format(NamedTuple):
    name: str
    suffixes: str
    mark: str = ""  # a pattern near the file's start
    advice: str = f"Export or convert the boxes as {_READ}"


_N = r"-?[\d.]+"
_FORMATS = (
    _Format("CVAT's own XML", ".xml", r"<annotations>", "In CVAT, export as COCO 1.0"),
    _Format(
        "Label Studio's own format",
        ".json .csv .tsv",
        r'"(original_width|from_name|annotation_id)"|annotation_id"?[,\t]"?annotator',
        "In Label Studio, export as COCO or YOLO, with images",
    ),
    _Format("CreateML JSON", ".json", r'(?s)\A\s*\[.*"coordinates"\s*:\s*\{'),
    _Format(
        "the VGG Image Annotator's format",
        ".json .csv",
        r"shape_attributes|_via_settings",
        "In VIA, export the annotations as COCO",
    ),
    _Format(
        "VoTT's own JSON",
        ".json .vott",
        r'"(asset|securityToken)"\s*:',
        "In VoTT, export as Pascal VOC or CSV",
    ),
    _Format("Supervisely's JSON", ".json", r'"(classTitle|geometryType)"\s*:'),
    _Format("Datumaro's JSON", ".json", r'"dm_format_version"|"categories"\s*:\s*\{\s*"label"'),
    _Format("Labelbox's export", ".json .ndjson", r'"(data_row|Labeled Data)"\s*:'),
    _Format("JSON lines", ".jsonl .ndjson .manifest", r"box"),
    _Format("KITTI labels", ".txt", rf"\A[A-Za-z]\S*( {_N}){{14}}"),
    _Format("DOTA labels", ".txt", rf"(?m)^({_N} ){{8}}[A-Za-z]"),
    _Format("rows with commas, as in MOT or VisDrone", ".txt", rf"\A({_N},){{7}}"),
    _Format("a list of images with their boxes", ".txt", rf"\A\S+\.\w+ ({_N},){{4}}"),
    _Format("TFRecords", ".tfrecord .tfrecords .record"),
    _Format("a Parquet or Arrow table", ".parquet .arrow"),
    _Format("MATLAB data", ".mat"),
    _Format("a spreadsheet", ".xlsx .xls .ods", advice=f"Save it as CSV {_HEADER}"),
)

SUFFIXES = tuple(dict.fromkeys(suffix for each in _FORMATS for suffix in each.suffixes.split()))


def refuse(paths: Iterable[Path], root: Path) -> None:
    """Raise an error if one of these files is in a known format that is not read."""
    seen: Counter[tuple[Path, str]] = Counter()
    for path in paths:
        suffix = path.suffix.lower()
        seen[path.parent, suffix] += 1
        if suffix not in SUFFIXES or seen[path.parent, suffix] > _SAMPLE:
            continue
        start = peek(path)
        for each in _FORMATS:
            if suffix in each.suffixes.split() and re.search(each.mark, start):
                where = f"{root} holds {each.name} ({os.path.relpath(path, root)})"
                raise UserError(printable(f"{where}, which ssd-jax does not read. {each.advice}."))


def nothing_found(folder: Folder) -> str:
    """Say what a folder holds in place of annotations."""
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
    return printable(f"{message} Export the boxes as {_READ}.")
