"""Annotations as a reader found them, before any rule is applied."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from ssd_jax.data.example import ImageSource, Problem


@dataclasses.dataclass(slots=True, eq=False)
class Record:
    """One image's annotation."""

    key: str  # unique: the file's folders and stem, joined by "/"
    file: str  # where to send the user when the annotation is wrong
    image: ImageSource | None = None  # None where no file was found
    image_file: str = ""  # where to send the user when the image is wrong
    size: tuple[int, int] | None = None  # (height, width), where the annotation states it
    boxes: Sequence[Sequence[float]] | np.ndarray = ()  # corners
    fractions: bool = False  # whether boxes are fractions of the image and not pixels
    names: Sequence[str] = ()
    difficult: Sequence[bool] | np.ndarray | None = None
    crowd: Sequence[bool] | np.ndarray | None = None
    areas: Sequence[float] | np.ndarray | None = None
    image_id: int | str | None = None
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
