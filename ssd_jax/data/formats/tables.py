"""Reads CSV with one row for each object, as Roboflow, VoTT and keras-retinanet write it."""

import contextlib
import csv
import io
import math
import re
from collections.abc import Iterator
from pathlib import Path

from ssd_jax.data.discovery.files import MIB, FileError, peek, read_text
from ssd_jax.data.discovery.folder import Folder, split_named
from ssd_jax.data.formats import layout
from ssd_jax.data.formats.box_layouts import to_corners
from ssd_jax.data.formats.layout import Listing
from ssd_jax.data.formats.records import Box, ImageRecord, Reading, enclose, stated_side
from ssd_jax.data.formats.table_columns import Header, find_header
from ssd_jax.data.options import BoxLayout, setting
from ssd_jax.data.sizes import group_by
from ssd_jax.data.text import some

SUFFIXES = (".csv", ".tsv")
MAX_BYTES = 256 * MIB

_ONLY_CLASS = "object"
_EMPTY = ("", "nan", "na", "n/a", "null", "none", "[]")
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_GROUPED_BY_POINT = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_NO_HEADER = (
    "has no header that names the image, the class and the box, such as "
    "filename,class,xmin,ymin,xmax,ymax. Without one, its rows must clearly be "
    "path,x1,y1,x2,y2,class"
)


class _Row:
    """One line of a table."""

    __slots__ = ("cells", "header", "line")

    def __init__(self, line: int, cells: list[str], header: Header) -> None:
        self.line, self.cells, self.header = line, cells, header

    def text(self, role: str) -> str:
        """Returns the cell of the column with a role such as "class", or "" if there is none."""
        position = self.header.others.get(role)
        return "" if position is None else self.cells[position]

    def class_name(self) -> str:
        name = self.text("class")
        # pandas writes a column of whole numbers as 1.0 if a background row leaves it empty.
        return re.sub(r"^(\d+)\.0+$", r"\1", name) if self.header.implied else name

    def optional(self, role: str) -> float | None:
        """Returns the number in the column with this role, or None if there is no valid one."""
        with contextlib.suppress(FileError):
            return self.number(self.header.others[role]) if self.text(role) else None
        return None

    def flag(self, role: str) -> bool:
        return self.text(role).lower() in ("1", "1.0", "true", "yes")

    def number(self, position: int) -> float:
        """Returns the number in a cell, or raises `FileError`."""
        text = self.cells[position]
        # A comma is a decimal point, unless it could as well mark thousands.
        if self.header.separator == ";" or not re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
            with contextlib.suppress(ValueError):
                if math.isfinite(number := float(text.replace(",", "."))):
                    return number
        raise FileError(
            f"line {self.line}: {self.header.names[position]} is {text[:40]!r}, not a number such "
            "as 1200 or 12.5"
        )

    def has_box(self) -> bool:
        """Returns whether the row has a box. Zeros without a class mark a background image."""
        cells = {self.cells[position].lower() for position in self.header.box}.difference(_EMPTY)
        classless = "class" in self.header.others and not self.text("class")
        return bool(cells - {"0", "0.0"} if classless else cells)

    def box(self, box_layout: BoxLayout) -> Box | None:
        """Returns the corners of the row's box, or None if the row only lists an image."""
        columns = self.header.box
        if any(self.cells[len(self.header.names) :]):
            raise FileError(f"line {self.line}: has more values than the table has columns")
        if not self.has_box():
            return None
        if self.optional("angle"):
            raise FileError(f"line {self.line}: give a rotated box by its corners, x1,y1 to x4,y4")
        if len(columns) > 1:
            numbers = [self.number(position) for position in columns]
        else:
            numbers = [float(text) for text in _NUMBER.findall(self.cells[columns[0]])]
        if len(numbers) < 4 or len(numbers) % 2 or (len(columns) == 1 and self._holds_several()):
            raise FileError(f"line {self.line}: {self.header.names[columns[0]]} is not one box")
        if len(numbers) > 4:
            return enclose(numbers[::2], numbers[1::2])
        return to_corners(box_layout, *numbers)

    def _holds_several(self) -> bool:
        """Returns whether the single box cell holds anything but one box or one polygon."""
        cell = self.cells[self.header.box[0]]
        groups = re.findall(r"[\[({]([^\[\](){}]*)[])}]", cell)
        pairs = groups and all(len(_NUMBER.findall(group)) == 2 for group in groups)
        return ":" in cell or (len(_NUMBER.findall(cell)) > 4 and not pairs)


def find_evidence(folder: Folder) -> Path | None:
    """Returns a file that shows the folder to hold tables of ground-truth boxes, or None."""
    headers = ((path, _peek_header(path)) for path in folder.with_suffix(*SUFFIXES))
    stated = ((path, header) for path, header in headers if header and not header.implied)
    return next((path for path, header in stated if "score" not in header.others), None)


def candidates(folder: Folder) -> list[Path]:
    """Returns the tables of boxes, and any damaged tables that are named like those."""
    paths = folder.with_suffix(*SUFFIXES)
    headers = {path: header for path in paths if (header := _peek_header(path))}
    # Beside a table with a header, one without may well be about something else.
    whole = {path for path, header in headers.items() if not header.implied} or set(headers)
    families = {layout.family(path) for path in whole}
    return [
        path
        for path in paths
        if path in whole or (layout.family(path) in families and not _only_lists_images(path))
    ]


def read(folder: Folder, box_layout: BoxLayout | None) -> Reading:
    """Returns the records and splits of all the folder's tables of boxes."""
    paths = candidates(folder) or folder.with_suffix(*SUFFIXES)
    found = []
    for path in layout.drop_backups(folder, paths, "annotations"):
        with folder.reporting(path):
            found += _read_file(path, folder, box_layout)
    return layout.join_listings(layout.ground_truth(found, folder), folder)


def _peek_header(path: Path) -> Header | None:
    return find_header(peek(path).splitlines())


def _only_lists_images(path: Path) -> bool:
    """Returns whether a table has too few columns for boxes, as a competition's `test.csv` has."""
    start = peek(path).strip()
    return bool(start) and all(len(re.split("[,;\t|]", line)) < 5 for line in start.splitlines())


def _read_file(path: Path, folder: Folder, box_layout: BoxLayout | None) -> list[Listing]:
    """Returns a listing for each split that one table holds."""
    own_split, rows = folder.split_of_file(path), list(_rows(path))
    if nameless := next((row for row in rows if not row.text("image")), None):
        raise FileError(f"line {nameless.line}: names no image")
    _refuse_thousands_points(rows)
    images = group_by(rows, lambda r: (split_named(r.text("split")) or own_split, r.text("image")))
    scores = [row.optional("score") for row in rows]
    lowest = None if None in scores else min((score or 0 for score in scores), default=None)
    by_split = {split: Listing(path, split, lowest_score=lowest) for split, _ in images}
    classes = {row.text("class") for row in rows if row.has_box()}
    for (split, name), own_rows in images.items():
        record = layout.listed_record(name, path, split, folder)
        try:
            _fill(record, own_rows, classes, box_layout)
        except FileError as error:
            record.error = str(error)
        by_split[split].records.append(record)
    labelled = [record for each in by_split.values() for record in each.records if record.boxes]
    in_fractions = bool(labelled) and all(max(box) < 1.5 for r in labelled for box in r.boxes)
    for record in labelled:
        record.fractions = in_fractions
    # Beside a size, x and y in pixels are nearly always a corner, but in fractions often a centre.
    if in_fractions and not box_layout and rows[0].header.leaves_anchor_open():
        raise FileError(
            "does not say whether x and y are a box's centre or its corner: pass "
            f"{setting('box_layout=centre-size')}, or box_layout=corner-size"
        )
    return list(by_split.values())


def _refuse_thousands_points(rows: list[_Row]) -> None:
    """Raises an error for a number such as 1.200 in a table whose points may mark thousands."""
    if not rows or len((header := rows[0].header).box) == 1:
        return
    numbers = {row.cells[position] for row in rows for position in header.box}
    pointed = {text for text in numbers if "." in text}
    doubtful = set(filter(_GROUPED_BY_POINT.fullmatch, pointed))
    # Spreadsheets separate values by semicolons where the decimal mark is a comma.
    whole = header.separator == ";" and doubtful == pointed and any(map(str.isdigit, numbers))
    if doubtful and (whole or any("," in text for text in numbers)):
        row, position = next((r, p) for r in rows for p in header.box if r.cells[p] in doubtful)
        raise FileError(
            f"line {row.line}: {header.names[position]} is {row.cells[position]!r}, whose point "
            "may mark thousands or decimals. Write numbers such as 1200 or 12.5"
        )


def _rows(path: Path) -> Iterator[_Row]:
    """Yields the rows of a table below its header, without the empty ones."""
    lines = list(io.StringIO(read_text(path, MAX_BYTES), newline=None))
    if not (header := find_header(lines)):
        raise FileError(_NO_HEADER)
    if "class" not in header.others and (unknown := header.unknown()):
        raise FileError(
            f"has no column named class or label. Rename the one of {some(unknown)} that holds "
            "the class, or add one"
        )
    start = header.line + 1
    reader = csv.reader(lines[start:], delimiter=header.separator, skipinitialspace=True)
    try:
        for values in reader:
            cells = [value.strip() for value in values]
            if any(cells) and cells != header.names:  # joined files repeat their header
                cells += [""] * (len(header.names) - len(cells))
                yield _Row(start + reader.line_num, cells, header)
    except csv.Error as error:
        raise FileError(f"line {start + reader.line_num}: {error}") from error


def _fill(
    record: ImageRecord, rows: list[_Row], classes: set[str], box_layout: BoxLayout | None
) -> None:
    """Gives a record the objects and the size in its image's rows, or raises `FileError`.

    `classes` holds the names that have a box anywhere in the table.
    """
    header = rows[0].header
    objects = {row: box for row in rows if (box := row.box(box_layout or header.layout))}
    for row in rows if "class" in header.others else ():
        if row in objects and not row.text("class"):
            raise FileError(f"line {row.line}: has a box but no class")
        # A background image may have a class of its own, such as "No finding".
        if row not in objects and row.text("class") and row.text("class") in classes:
            raise FileError(f"line {row.line}: has a class but no box")
    record.boxes = list(objects.values())
    record.names = [row.class_name() or _ONLY_CLASS for row in objects]
    record.difficult = [row.flag("difficult") for row in objects]
    record.crowd = [row.flag("crowd") for row in objects]
    record.layout = None if box_layout else header.layout
    record.size = _size(objects or dict.fromkeys(rows, (0, 0, 0, 0)))


def _size(objects: dict[_Row, Box]) -> tuple[int, int] | None:
    """Returns the image's stated (height, width), or None if the columns hold box sizes."""
    sizes = {
        row: (stated_side(row.optional("height")), stated_side(row.optional("width")))
        for row in objects
    }
    of_boxes = all(
        math.dist(sizes[row], (ymax - ymin, xmax - xmin)) < 2
        for row, (xmin, ymin, xmax, ymax) in objects.items()
    )
    return None if of_boxes else max(sizes.values(), key=min)
