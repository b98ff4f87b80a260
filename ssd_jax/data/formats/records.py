"""Annotations as a reader found them, before any rule is applied to them."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from ssd_jax.data.example import ImageSource, Problem
from ssd_jax.data.options import BoxLayout
from ssd_jax.data.text import count

Box = tuple[float, float, float, float]  # corners


@dataclasses.dataclass(slots=True, eq=False)
class ImageRecord:
    """One image's annotation, not yet checked."""

    key: str  # the file's folders and stem, joined by "/"
    file: str  # the file to name in a message about the annotation
    image: ImageSource | None = None  # None where no file was found
    image_file: str = ""  # the file to name in a message about the image
    size: tuple[int, int] | None = None  # (height, width), where the annotation states it
    boxes: Sequence[Box] | np.ndarray = ()
    fractions: bool = False  # whether boxes are fractions of the image and not pixels
    layout: BoxLayout | None = None  # how the boxes were read, where that is to be checked
    names: Sequence[str] = ()
    difficult: Sequence[bool] | np.ndarray | None = None
    crowd: Sequence[bool] | np.ndarray | None = None
    areas: Sequence[float] | np.ndarray | None = None
    image_id: int | str | None = None
    unrotated: bool | None = None  # whether it was labelled without EXIF rotation, if known
    tool: str = ""  # the program that wrote it, where the file says
    name: str = ""  # unique; the key if empty
    shares_image: bool = False  # whether another split may rightly annotate the same file
    error: str = ""  # why the annotation cannot be used
    image_error: str = ""  # why `image` is None, unless just for want of an image of its name


@dataclasses.dataclass
class Reading:
    """All that a format's reader found in a data set."""

    records: list[ImageRecord] = dataclasses.field(default_factory=list)
    splits: dict[str, list[ImageRecord]] = dataclasses.field(default_factory=dict)
    classes: Sequence[str] | None = None  # None where names are typed freely, object by object
    problems: list[Problem] = dataclasses.field(default_factory=list)
    category_ids: Mapping[str, Mapping[str, int]] = dataclasses.field(default_factory=dict)
    root: Path | None = None  # the folder, where the source is one
    layout_unknown: bool = False  # whether the boxes are still four numbers of unknown meaning
    # Parses a record's size and objects. VOC defers this, since scoring may need only one split.
    fill: Callable[[ImageRecord], None] = lambda record: None


def drop_repeats(reading: Reading) -> None:
    """Removes the objects that repeat another's class, box and flags, and reports them."""
    for record in reading.records:
        if len(set(record.boxes)) == len(record.boxes):
            continue
        flags = [column for column in (record.difficult, record.crowd) if column is not None]
        firsts: dict[object, int] = {}
        for position, key in enumerate(zip(record.names, record.boxes, *flags, strict=True)):
            firsts.setdefault(key, position)
        if dropped := len(record.boxes) - len(firsts):
            message = f"left out {count(dropped, 'repeat')} of an object that it already lists"
            reading.problems.append(Problem(record.file, message))
        for field in ("boxes", "names", "difficult", "crowd", "areas"):
            if (column := getattr(record, field)) is not None:
                setattr(record, field, [column[position] for position in firsts.values()])


def stated_side(value: float | None) -> int:
    """Returns an image's stated height or width as an integer, or 0 if it is missing or absurd."""
    return round(value) if value and 0 < value < 1e9 else 0


def enclose(xs: Sequence[float], ys: Sequence[float]) -> Box:
    """Returns the box around a polygon."""
    return min(xs), min(ys), max(xs), max(ys)


def enclose_rotated(box: Box, degrees: float) -> Box:
    """Returns the upright box around a box that is rotated about its centre, as CVAT's may be.

    >>> [round(corner) for corner in enclose_rotated((0, 10, 40, 30), 90)]
    [10, 0, 30, 40]
    """
    xmin, ymin, xmax, ymax = box
    angle = math.radians(degrees % 180)
    cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
    x, y = (xmin + xmax) / 2, (ymin + ymax) / 2
    half_x, half_y = (xmax - xmin) / 2, (ymax - ymin) / 2
    reach_x, reach_y = half_x * cos + half_y * sin, half_x * sin + half_y * cos
    return x - reach_x, y - reach_y, x + reach_x, y + reach_y
