"""Annotations as a reader found them, before any rule is applied."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ssd_jax.data.example import ImageSource, Problem

Box = tuple[float, float, float, float]  # corners


@dataclasses.dataclass(slots=True, eq=False)
class Record:
    """One image's annotation."""

    key: str  # the file's folders and stem, joined by "/"
    file: str  # where to send the user when the annotation is wrong
    image: ImageSource | None = None  # None where no file was found
    image_file: str = ""  # where to send the user when the image is wrong
    size: tuple[int, int] | None = None  # (height, width), where the annotation states it
    boxes: Sequence[Box] | np.ndarray = ()
    fractions: bool = False  # whether boxes are fractions of the image and not pixels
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
    image_error: str = "has no image of the same name"  # what to say if `image` is None


@dataclasses.dataclass
class Reading:
    """Everything that a reader found."""

    records: list[Record] = dataclasses.field(default_factory=list)
    splits: dict[str, list[Record]] = dataclasses.field(default_factory=dict)
    classes: Sequence[str] | None = None  # None where names are typed freely, object by object
    problems: list[Problem] = dataclasses.field(default_factory=list)
    category_ids: Mapping[str, Mapping[str, int]] = dataclasses.field(default_factory=dict)
    # Gives a record its size and objects, where that is slow enough to do only for those needed.
    fill: Callable[[Record], None] | None = None


def enclose_rotated(box: Box, degrees: float) -> Box:
    """Return the upright box around one that is turned about its centre, as CVAT's may be.

    >>> [round(corner) for corner in enclose_rotated((0, 10, 40, 30), 90)]
    [10, 0, 30, 40]
    """
    xmin, ymin, xmax, ymax = box
    angle = math.radians(degrees % 180)
    cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
    x, y, half_x, half_y = (
        (xmin + xmax) / 2,
        (ymin + ymax) / 2,
        (xmax - xmin) / 2,
        (ymax - ymin) / 2,
    )
    reach_x, reach_y = half_x * cos + half_y * sin, half_x * sin + half_y * cos
    return x - reach_x, y - reach_y, x + reach_x, y + reach_y
