"""Pascal VOC XML: the devkit, and the folders of LabelImg, CVAT, Label Studio and Roboflow."""

import functools
import re
from pathlib import Path

from lxml import etree

from ssd_jax.data.discovery import layout
from ssd_jax.data.discovery.files import FileError, peek, read_bytes
from ssd_jax.data.discovery.folder import Folder, Index
from ssd_jax.data.example import Problem
from ssd_jax.data.formats.records import Box, Reading, Record, enclose_rotated

_YEAR = r"VOC(20\d\d)"
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_FLAGS = {"": False, "0": False, "false": False, "no": False, "unspecified": False}
_FLAGS |= {"1": True, "true": True, "yes": True}


def find_evidence(folder: Folder) -> Path | None:
    """Return a file that shows the folder to hold VOC annotations."""
    return next((path for path in folder.with_suffix(".xml") if _is_annotation(path, folder)), None)


def read(folder: Folder) -> Reading:
    reading = Reading()
    paths = layout.drop_backups(
        folder, folder.with_suffix(".xml"), f"Annotations|{_YEAR}", reading.problems
    )
    records = {}
    for path in paths:
        if _is_annotation(path, folder):
            records[path] = _pair(path, folder)
        else:
            reading.problems.append(Problem(folder.show(path), "ignored: not a VOC annotation"))
    reading.records = list(records.values())
    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
    reading.fill = functools.partial(
        _fill, dict(zip(reading.records, records, strict=True)), parser
    )
    reading.splits = _devkit_splits(folder, records, reading.problems)
    if not reading.splits.keys() & {"train", "trainval", "val", "test"}:
        layout.add_implied_splits(reading, folder, records)
    reading.problems += layout.unannotated(folder, reading.records)
    return reading


def _is_annotation(path: Path, folder: Folder) -> bool:
    # A damaged file is known by its name or place. annotations.xml is CVAT's own format.
    placed = path.parts[-2].lower() == "annotations" or path.stem in folder.image_index
    if placed and path.name != "annotations.xml":
        return True
    return re.search(r"<(\w+:)?annotation[\s>]", peek(path), re.IGNORECASE) is not None


def _pair(path: Path, folder: Folder) -> Record:
    file = folder.show(path)
    record = Record(key=folder.key(path), file=file)
    try:
        record.image = folder.find_image(path.stem, near=path, within=folder.split_of(path))
        record.image_file = folder.show(record.image) if record.image else file
    except FileError as error:
        record.image_error = str(error)
    return record


def _fill(paths: dict[Record, Path], parser: etree.XMLParser, record: Record) -> None:
    try:
        if path := paths.pop(record, None):
            _parse(read_bytes(path), parser, record)
    except FileError as error:
        record.error = str(error)


def _parse(data: bytes, parser: etree.XMLParser, record: Record) -> None:
    try:
        root = etree.fromstring(data.lstrip(), parser)
    except etree.XMLSyntaxError as error:
        raise FileError(f"is not well-formed XML: {error.msg}") from error
    if root.getroottree().docinfo.doctype:
        _refuse_entities(root)
    if _tag(root) != "annotation":
        raise FileError(f"holds <{_tag(root)}> where VOC XML has <annotation>")
    objects = []
    for element in root:
        tag = _tag(element)
        if tag == "object":
            objects.append(_object(element))
        elif tag == "size":
            record.size = _size(element)
        elif len(element) and any(_tag(inner) in ("object", "bndbox") for inner in element):
            raise FileError(f"line {element.sourceline}: <{tag}> holds boxes, but is no <object>")
    if objects:
        record.names, record.boxes, record.difficult = zip(*objects, strict=True)


def _refuse_entities(root: etree._Element) -> None:
    definitions = root.getroottree().docinfo.internalDTD
    if (definitions is not None and definitions.entities()) or any(
        True for _ in root.iter(etree.Entity)
    ):
        raise FileError("uses XML entities, which are never expanded; write their text in place")


def _object(element: etree._Element) -> tuple[str, Box, bool]:
    # Only direct children count: a person's <part> has a name and a box of its own.
    fields = _children(element)
    name, flag = _text(fields.get("name")), _text(fields.get("difficult")).lower()
    where = f"line {element.sourceline}"
    if not name or "bndbox" not in fields:
        raise FileError(f"{where}: an <object> has no {'<bndbox>' if name else '<name>'}")
    if flag.removesuffix(".0") not in _FLAGS:
        raise FileError(f"{where}: <difficult> is {flag!r}, not 0 or 1")
    corners = _children(fields["bndbox"])
    if missing := [corner for corner in _CORNERS if corner not in corners]:
        raise FileError(f"{where}: a <bndbox> has no <{missing[0]}>")
    xmin, ymin, xmax, ymax = [_number(corners[corner]) for corner in _CORNERS]
    box = xmin, ymin, xmax, ymax
    for attribute in map(_children, fields.get("attributes", ())):
        if _text(attribute.get("name")) == "rotation" and "value" in attribute:
            box = enclose_rotated(box, _number(attribute["value"]))
    return name, box, _FLAGS[flag.removesuffix(".0")]


def _size(element: etree._Element) -> tuple[int, int] | None:
    fields = _children(element)
    try:
        return round(_number(fields["height"])), round(_number(fields["width"]))
    except (KeyError, FileError, ValueError, OverflowError):
        return None  # the image gives the size


def _children(element: etree._Element) -> dict[str, etree._Element]:
    children = {_plain(child.tag): child for child in element}
    if len(children) < len(element):
        tags = [_tag(child) for child in element]
        if twice := [tag for tag in ("name", "bndbox", *_CORNERS) if tags.count(tag) > 1]:
            raise FileError(
                f"line {element.sourceline}: <{_tag(element)}> has a second <{twice[0]}>"
            )
    return children


def _tag(element: etree._Element) -> str:
    return _plain(element.tag)


@functools.lru_cache(maxsize=256)
def _plain(tag: str) -> str:
    """Drop a tag's namespace and letter case."""
    return tag.rpartition("}")[2].lower()


def _text(element: etree._Element | None) -> str:
    return "" if element is None else (element.text or "").strip()


def _number(element: etree._Element) -> float:
    try:
        return float(element.text or "")
    except ValueError:
        raise FileError(
            f"line {element.sourceline}: <{_tag(element)}> is {_text(element)[:40]!r}, "
            "not a number such as 12 or 12.5"
        ) from None


def _devkit_splits(
    folder: Folder, records: dict[Path, Record], problems: list[Problem]
) -> dict[str, list[Record]]:
    """Join the years' lists of each name; `2012-val` and the like name one year's."""
    names = layout.list_names(_devkit_lists(folder))
    years = {path: "".join(re.findall(_YEAR, path.parents[2].name)) for path in names}
    several_years = len(set(years.values())) > 1
    index = Index(folder, records)
    splits: dict[str, list[Record]] = {}
    for path, year in years.items():
        name = names[path]
        if name == "test" and year not in ("", "2007") and "2007" in years.values():
            continue  # only 2007's test annotations are public
        members = [records[match] for match in layout.read_list(path, folder, index, problems)]
        splits.setdefault(name, []).extend(members)
        if several_years and year:
            splits[f"{year}-{name}"] = members
    return splits


def _devkit_lists(folder: Folder) -> list[Path]:
    """The lists in ImageSets/Main, less those such as `cat_val.txt` that flag one class."""
    paths = [
        path
        for path in folder.with_suffix(".txt")
        if [name.lower() for name in path.parts[-3:-1]] == ["imagesets", "main"]
    ]
    return [
        path
        for path in paths
        if not ("_" in path.stem and re.match(r".*\s(-1|0|1)\s*\n", peek(path) + "\n"))
    ]
