"""Reads Pascal VOC XML: the devkit's, and that of LabelImg, CVAT, Label Studio and Roboflow."""

import contextlib
import functools
import math
import re
from pathlib import Path

from lxml import etree

from ssd_jax.data.discovery.files import (
    MAX_INDEX_BYTES,
    FileError,
    peek,
    read_bytes,
    read_lines,
    read_text,
)
from ssd_jax.data.discovery.folder import Folder, Index, split_named
from ssd_jax.data.formats import layout
from ssd_jax.data.formats.box_layouts import to_corners
from ssd_jax.data.formats.records import Box, ImageRecord, Reading, enclose, enclose_rotated
from ssd_jax.data.options import BoxLayout

_BARE_AMPERSAND = re.compile(rb"&(?!#?\w+;)")
_DECLARES_OTHER_ENCODING = re.compile(rb"""<\?xml[^>]*encoding\s*=\s*["'](?!utf)""", re.IGNORECASE)
CORNERS = ("xmin", "ymin", "xmax", "ymax")
_FLAGS = {"": False, "0": False, "false": False, "no": False, "unspecified": False}
_FLAGS |= {"1": True, "true": True, "yes": True}

_YEAR = r"VOC(20\d\d)"

_FLAGGED = re.compile(r"(.*\S)\s+(?:-1|0|1)")  # an image, and whether it shows the list's class


def find_evidence(folder: Folder) -> Path | None:
    """Returns a file that shows the folder to hold VOC annotations, or None."""
    return next((path for path in folder.with_suffix(".xml") if _is_annotation(path, folder)), None)


def read(folder: Folder, box_layout: BoxLayout | None) -> Reading:
    """Returns the records and splits of a VOC folder. `Reading.fill` parses the XML later."""
    records = {}
    for path in layout.drop_backups(folder, folder.with_suffix(".xml"), f"Annotations|{_YEAR}"):
        if _is_annotation(path, folder):
            records[path] = ImageRecord(folder.key(path), folder.show(path))
            layout.pair_with_image(records[path], path, folder, [path.stem])
        else:
            folder.report(path, "ignored: not a VOC annotation")
    unparsed = {record: path for path, record in records.items()}
    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)

    def fill(record: ImageRecord) -> None:
        """Parses a record's XML file into it, once. A fault becomes the record's `error`."""
        try:
            if path := unparsed.pop(record, None):
                _read_tree(_parse(path, parser), record, box_layout or "corners")
                record.layout = None if box_layout else "corners"
        except FileError as error:
            record.error = str(error)

    reading = Reading(list(records.values()), _read_splits(folder, records), fill=fill)
    if not reading.splits.keys() & {"train", "trainval", "val", "test"}:
        layout.add_implied_splits(reading, folder, records)
    layout.report_unannotated(folder, reading.records)
    return reading


def _is_annotation(path: Path, folder: Folder) -> bool:
    # A damaged file is known by its name or place. annotations.xml is CVAT's own format.
    placed = path.parts[-2].lower() == "annotations" or path.stem in folder.image_index
    if placed and path.name != "annotations.xml":
        return True
    return re.search(r"<(\w+:)?annotation[\s>]", peek(path), re.IGNORECASE) is not None


def _parse(path: Path, parser: etree.XMLParser) -> etree._Element:
    """Returns the root element of an XML file, or raises `FileError`."""
    data = read_bytes(path).lstrip()
    try:
        return etree.fromstring(data, parser)
    except etree.XMLSyntaxError as error:
        if error.code == etree.ErrorTypes.ERR_NO_MEMORY:
            raise MemoryError from error
        # Tools that fill in a template leave the & of a name or a path as it is.
        with contextlib.suppress(etree.XMLSyntaxError):
            return etree.fromstring(_BARE_AMPERSAND.sub(b"&amp;", data), parser)
        if not _DECLARES_OTHER_ENCODING.match(data):
            read_text(path)  # says how to save a file that is not Unicode text
        raise FileError(f"is not well-formed XML: {error.msg}") from error


def _read_tree(root: etree._Element, record: ImageRecord, box_layout: BoxLayout) -> None:
    """Gives a record the objects, the size and the tool that its XML states."""
    info = root.getroottree().docinfo
    defined = info.internalDTD is not None and info.internalDTD.entities()
    if defined or (info.doctype and list(root.iter(etree.Entity))):
        raise FileError("uses XML entities, which are never expanded; write their text in place")
    if _tag(root) != "annotation":
        raise FileError(f"holds <{_tag(root)}> where VOC XML has <annotation>")
    objects = []
    for element in root:
        tag = _tag(element)
        if tag == "object":
            objects.append(_object(element, box_layout))
        elif tag == "size":
            record.size = _size(element)
        elif tag == "owner":
            record.tool = _text(element.find("name"))
        elif len(element) and any(_tag(inner) in ("object", "bndbox") for inner in element):
            raise FileError(f"line {element.sourceline}: <{tag}> holds boxes, but is no <object>")
    if objects:
        record.names, record.boxes, record.difficult = zip(*objects, strict=True)


def _object(element: etree._Element, box_layout: BoxLayout) -> tuple[str, Box, bool]:
    """Returns an `<object>`'s class name, its box and whether it is difficult."""
    # Only direct children count: a person's <part> has a name and a box of its own.
    fields = _children(element)
    name, flag = _text(fields.get("name")), _text(fields.get("difficult")).lower()
    where = f"line {element.sourceline}"
    if not name:
        raise FileError(f"{where}: an <object> has no <name>")
    if flag.removesuffix(".0") not in _FLAGS:
        raise FileError(f"{where}: <difficult> is {flag!r}, not 0 or 1")
    box = _box(fields, where, box_layout)
    for attribute in map(_children, fields.get("attributes", ())):
        if _text(attribute.get("name")) == "rotation" and "value" in attribute:
            box = enclose_rotated(box, _number(attribute["value"]))
    return name, box, _FLAGS[flag.removesuffix(".0")]


def _box(fields: dict[str, etree._Element], where: str, box_layout: BoxLayout) -> Box:
    """Returns the corners of an object's `<bndbox>`, or else the box around its other shape."""
    if "bndbox" in fields:
        return to_corners(box_layout, *_numbers(fields["bndbox"], CORNERS, where))
    if "robndbox" in fields:  # roLabelImg's
        *box, angle = _numbers(fields["robndbox"], ("cx", "cy", "w", "h", "angle"), where)
        return enclose_rotated(to_corners("centre-size", *box), math.degrees(angle))
    inner = list(fields["polygon"].iter("*")) if "polygon" in fields else []
    xs, ys = ([_number(e) for e in inner if _tag(e).rstrip("0123456789") == axis] for axis in "xy")
    if not (xs and ys):
        raise FileError(f"{where}: an <object> has no <bndbox>")
    return enclose(xs, ys)


def _numbers(element: etree._Element, tags: tuple[str, ...], where: str) -> list[float]:
    fields = _children(element)
    if missing := [tag for tag in tags if tag not in fields]:
        raise FileError(f"{where}: a <{_tag(element)}> has no <{missing[0]}>")
    return [_number(fields[tag]) for tag in tags]


def _size(element: etree._Element) -> tuple[int, int] | None:
    fields = _children(element)
    try:
        return round(_number(fields["height"])), round(_number(fields["width"]))
    except (KeyError, FileError, ValueError, OverflowError):
        return None  # the image gives the size


def _children(element: etree._Element) -> dict[str, etree._Element]:
    """Returns an element's children by tag, and raises if a name, box or corner occurs twice."""
    children = {_plain(child.tag): child for child in element}
    if len(children) < len(element):
        tags = [_tag(child) for child in element]
        if twice := [tag for tag in ("name", "bndbox", *CORNERS) if tags.count(tag) > 1]:
            raise FileError(
                f"line {element.sourceline}: <{_tag(element)}> has a second <{twice[0]}>"
            )
    return children


def _tag(element: etree._Element) -> str:
    return _plain(element.tag)


@functools.lru_cache(maxsize=256)
def _plain(tag: str) -> str:
    """Returns a tag in lower case, without its namespace."""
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


def _read_splits(folder: Folder, records: dict[Path, ImageRecord]) -> dict[str, list[ImageRecord]]:
    """Returns the splits that the lists in `ImageSets/Main` declare."""
    index = Index(folder, records)
    paths = [
        path
        for path in folder.with_suffix(".txt")
        if [name.lower() for name in path.parts[-3:-1]] == ["imagesets", "main"]
    ]
    plain = [path for path in paths if not _flags_a_class(path, index)]
    splits = _plain_splits(plain, folder, index) if plain else _class_splits(paths, folder, index)
    return {name: [records[path] for path in members] for name, members in splits.items()}


def _flags_a_class(path: Path, index: Index) -> bool:
    """Returns whether a list is for one class, with a flag after each image, like `dog_val.txt`."""
    first = next(iter(peek(path).strip().splitlines()), "").strip()
    return bool(_FLAGGED.fullmatch(first)) and first not in index if first else "_" in path.stem


def _plain_splits(paths: list[Path], folder: Folder, index: Index) -> dict[str, list[Path]]:
    """Returns each split's files, joined over the years. Names like `2012-val` hold one year's."""
    names = layout.list_names(paths)
    years = {path: "".join(re.findall(_YEAR, path.parents[2].name)) for path in names}
    several_years = len(set(years.values())) > 1
    splits: dict[str, list[Path]] = {}
    for path, year in years.items():
        name = names[path]
        if name == "test" and year not in ("", "2007") and "2007" in years.values():
            continue  # only 2007's test annotations are public
        members = layout.read_list(path, folder, index)
        splits.setdefault(name, []).extend(members)
        if several_years and year:
            splits[f"{year}-{name}"] = members
    return splits


def _class_splits(paths: list[Path], folder: Folder, index: Index) -> dict[str, list[Path]]:
    """Returns each split's files from lists such as `dog_val.txt`, as VoTT writes them."""
    splits: dict[str, list[Path]] = {}
    for path in paths:
        if not (split := split_named(path.stem.rpartition("_")[2])):
            continue
        with folder.reporting(path):
            lines = read_lines(path, MAX_INDEX_BYTES)
            names = [found[1] if (found := _FLAGGED.fullmatch(line)) else line for line in lines]
            matches = [index.find(name, near=path, prefer=split) for name in names]
            splits.setdefault(split, []).extend(filter(None, matches))
    return splits
