"""Finds which columns of a CSV table hold the image, the class and the box."""

import csv
import dataclasses
import itertools
import re
from collections.abc import Sequence

import numpy as np

from ssd_jax.data.discovery.files import IMAGE_SUFFIXES
from ssd_jax.data.options import BoxLayout

_SEPARATORS = ",;\t| "
_HEADER_LINES = 20  # a title or notes may stand above it

_UNNAMED_COLUMNS = ["path", "x1", "y1", "x2", "y2", "class"]  # keras-retinanet's
_UNNAMED_SAMPLE = 1000  # rows that decide whether a table has those columns

# Names are compared as `_plain` spells them. The first that a table has counts.
_IMAGE = """filename imagefilename imgfilename imagename imgname imagefile imagepath imgpath
    filepath image img file path fname picture photo imageid imgid imageurl frame name id"""
_CLASS = """classname labelname categoryname class label category classes labels objectclass
    objectname objecttype tag tagname name species celltype type object cls classid labelid
    categoryid"""
_LEFT, _TOP = "xmin minx left xleft xtl x0 x1 x", "ymin miny top ytop ytl y0 y1 y"
_WIDTH, _HEIGHT = "boxw boxwidth w width", "boxh boxheight h height"
_BOXES: tuple[tuple[BoxLayout, tuple[str, ...]], ...] = (
    ("corners", ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")),
    ("corners", ("x0", "y0", "x1", "y1", "x2", "y2", "x3", "y3")),
    ("corners", (_LEFT, _TOP, "xmax maxx right xright xbr x2", "ymax maxy bottom ybottom ybr y2")),
    ("corners", ("x0", "y0", "x1", "y1")),
    ("centre-size", ("xcenter centerx cx xc", "ycenter centery cy yc", _WIDTH, _HEIGHT)),
    ("corner-size", (_LEFT, _TOP, _WIDTH, _HEIGHT)),
    ("corner-size", ("box geometry polygon",)),  # all its numbers in one cell
)
_OTHERS = {
    "image": _IMAGE,
    "class": _CLASS,
    "width": "imagewidth imgwidth imgw width w",
    "height": "imageheight imgheight imgh height h",
    "split": "split subset set",
    "score": "score confidence conf",
    "difficult": "difficult isdifficult",
    "crowd": "iscrowd isgroupof ignore",
    "angle": "angle rotation theta",
}


@dataclasses.dataclass(frozen=True)
class Header:
    """A table's column names, and the positions of the columns that were recognized."""

    line: int  # from 0; the rows follow it
    separator: str
    names: list[str]
    layout: BoxLayout
    box: list[int]
    others: dict[str, int]  # by the keys of _OTHERS
    implied: bool = False  # whether the file itself has no header

    def leaves_anchor_open(self) -> bool:
        """Returns whether the names fail to say if a box's `x` is its left side or its centre."""
        return self.layout == "corner-size" and _plain(self.names[self.box[0]]) in ("x", "boxx")

    def unknown(self) -> list[str]:
        """Returns the names of the columns that were not recognized."""
        known = {*self.box, *self.others.values()}
        return [name for position, name in enumerate(self.names) if name and position not in known]


def find_header(lines: Sequence[str]) -> Header | None:
    """Returns the first line that names an image column and a box's columns, with any separator.

    If there is none, it returns the header that the rows imply, or None.

    >>> header = find_header(["Birds", "Label;File name;bbox_x;bbox_y;bbox_width;bbox_height"])
    >>> header.line, header.layout, header.box, header.others
    (1, 'corner-size', [2, 3, 4, 5], {'image': 1, 'class': 0})
    """
    for number, line in enumerate(lines[:_HEADER_LINES]):
        for separator in _SEPARATORS:
            if header := _match(number, separator, _cells(line, separator)):
                return header
    return next(filter(None, (_imply_header(lines, each) for each in _SEPARATORS)), None)


def _cells(line: str, separator: str) -> list[str]:
    rows = csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in next(rows, [])]


def _imply_header(lines: Sequence[str], separator: str) -> Header | None:
    """Returns the header that a table leaves out, if its rows are `path,x1,y1,x2,y2,class`.

    >>> [bool(_imply_header([row], ",")) for row in ("a.jpg,8,4,40,28,dog", "a.jpg,dog,8,4,40,28")]
    [True, False]
    """
    rows = (_cells(line, separator) for line in lines[:_UNNAMED_SAMPLE])
    # A title is skipped, but not a row of unknown names, which may give another order.
    filled = ((n, row) for n, row in enumerate(rows) if any(row[1:]) or any(map(_names_image, row)))
    start, first = next(filled, (0, []))
    # Nothing follows the class, and a row without a class holds only its image.
    if len(first) < 6 or any(first[6:] if first[5] else first[1:]) or not _names_image(first[0]):
        return None
    objects = [row[1:6] for row in itertools.chain([first], rows) if any(row[5:6])]
    if objects and not _box_precedes_class(np.array([list(map(_number, row)) for row in objects])):
        return None
    others = {"image": 0, "class": 5}
    return Header(start - 1, separator, _UNNAMED_COLUMNS, "corners", [1, 2, 3, 4], others, True)


def _box_precedes_class(rows: np.ndarray) -> bool:
    """Returns whether `[n, 5]` cells, with NaN for text, can only be a box and then a class."""
    rows = rows[np.isfinite(rows[:, :4]).all(axis=1)]
    if not len(rows) or np.isnan(rows[:, 4]).any():
        return len(rows) > 0
    # With numbers for classes, the class could as well come first, or the last be a score.
    first, last = ((rows[:, n : n + 2] < rows[:, n + 2 : n + 4]).all(axis=1).mean() for n in (0, 1))
    return bool(first > 0.9 and last < 0.5 and (rows[:, 4] == rows[:, 4].round()).all())


def _names_image(cell: str) -> bool:
    return cell.lower().endswith(tuple(IMAGE_SUFFIXES))


def _number(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return np.nan


def _match(line: int, separator: str, names: list[str]) -> Header | None:
    """Returns the header with these column names, or None if they lack the image or the box."""
    free = {_plain(name): position for position, name in reversed(list(enumerate(names)))}
    for name, position in list(free.items()):
        if name.startswith("box") and name[3:] not in ("w", "h", "width", "height"):
            free.setdefault(name[3:], position)  # bbox_xmin
    for layout, wanted in _BOXES:
        box = [position for choices in wanted for position in _columns(choices, free)[:1]]
        if len(box) == len(wanted):
            others: dict[str, int] = {}
            for role, choices in _OTHERS.items():
                taken = {*box, *others.values()}
                if unused := [p for p in _columns(choices, free) if p not in taken]:
                    others[role] = unused[0]
            if "image" in others:
                return Header(line, separator, names, layout, box, others)
    return None


def _columns(choices: str, positions: dict[str, int]) -> list[int]:
    """Returns the positions of the columns that have one of the space-separated names, in order."""
    return [positions[name] for name in choices.split() if name in positions]


def _plain(name: str) -> str:
    """Returns a column's name in one standard spelling, without its unit.

    >>> [_plain(name) for name in ("X min (px)", "BBox-Width", "x_centre")]
    ['xmin', 'boxwidth', 'xcenter']
    """
    letters = re.sub(r"\(\w*\)|\[\w*]|[\W_]", "", name.lower())
    return re.sub("^(bbox|bndbox|boundingbox)", "box", letters).replace("centre", "center")
