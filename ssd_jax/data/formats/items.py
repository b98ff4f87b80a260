"""Reads sequences of labelled images: lists, Hugging Face data sets and Grain sources."""

import dataclasses
import functools
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ssd_jax.core.errors import UserError
from ssd_jax.data.discovery.folder import splits_among
from ssd_jax.data.example import Problem
from ssd_jax.data.formats.box_layouts import MEANINGS, all_to_corners
from ssd_jax.data.formats.records import ImageRecord, Reading
from ssd_jax.data.images import read_image
from ssd_jax.data.options import BoxLayout
from ssd_jax.data.text import count

# The keys that an item may use for each of its fields. The first that it has counts.
_IMAGE, _OBJECTS = ("image", "img"), ("objects", "annotations")
_BOXES = ("bbox", "bboxes", "boxes")
_LABELS = ("category", "categories", "label", "labels", "category_id")
_CROWD, _DIFFICULT = ("iscrowd", "is_crowd"), ("difficult", "is_difficult")

Names = Mapping[int, str]


class Items(Protocol):
    """A sequence of `(image, boxes, labels)`, or of dictionaries that hold the same."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...


def read_items(
    data: Items | Mapping[str, Items],
    layout: BoxLayout | None,
    classes: Names | None = None,
    *,
    plain_tuples: bool = False,
) -> Reading:
    """Returns the unchecked records of a sequence, or of a dictionary of splits.

    Without a `layout` the boxes stay as they are, until the images' sizes can decide it. With
    `plain_tuples`, an item that is a tuple holds corners, and its integer labels need `classes`.
    """
    if layout and layout not in MEANINGS:
        raise UserError(f"box_layout is one of {', '.join(MEANINGS)}, not {layout!r}.")
    given = data if isinstance(data, Mapping) else {"train": data}
    splits = {str(split): _indexable(items) for split, items in given.items()}
    declared = {split: classes or _class_labels(items) for split, items in splits.items()}
    every_name = [name for names in declared.values() if names for name in names.values()]
    reading, usual = Reading(classes=every_name or None), splits_among(splits)
    for split, items in splits.items():
        names, unlabelled = declared[split] or next(filter(None, declared.values()), None), 0
        for index in range(len(items)):
            key = f"{split}-{index:06}"
            try:
                if (item := items[index]) is None:  # Grain's `filter` leaves these
                    continue
                plain = plain_tuples and not isinstance(item, Mapping)
                record = _record(item, key, names, layout, allow_numbers=not plain)
            except (AttributeError, LookupError, TypeError, ValueError) as error:
                raise UserError(
                    f"Item {key} is not a valid (image, boxes, labels), or a dictionary with an "
                    f"`image` and `objects` that have a `bbox` and a `category`: {error}"
                ) from error
            if record is None:
                unlabelled += 1
                continue
            record.image = record.image or functools.partial(_fetch, items, index)
            reading.layout_unknown |= not (layout or plain)
            reading.records.append(record)
            reading.splits.setdefault(usual.get(split, split), []).append(record)
        if unlabelled:
            message = f"left out {count(unlabelled, 'item')} with no `bbox`, `bboxes` or `boxes`, "
            message += "either beside the image or under `objects` or `annotations`"
            is_all_training = unlabelled == len(items) and usual.get(split) == "train"
            reading.problems.append(Problem(split, message, fatal=is_all_training))
    return reading


def _indexable(items: Any) -> Items:
    """Returns a sequence as it is, or a Hugging Face data set with its images left encoded."""
    if not (hasattr(items, "__len__") and hasattr(items, "__getitem__")):
        raise UserError(
            f"Cannot read data of type {type(items).__name__}. Give a folder, a sequence with `len`"
            " and indexing, or a dictionary of such splits. A stream cannot be indexed: load a"
            " Hugging Face set without streaming=True, and give Grain's source or MapDataset."
        )
    if len(items) == sys.maxsize:
        raise UserError("The data is endless. Leave out `repeat()`: training repeats it by itself.")
    if not hasattr(items, "cast_column") or items.format["type"] == "custom":
        return items  # a transform of the user's own expects decoded images
    for column in _IMAGE:
        if hasattr(feature := items.features.get(column), "decode"):
            items = items.cast_column(column, dataclasses.replace(feature, decode=False))
    return items.with_format(None)


def _class_labels(items: Items) -> Names | None:
    """Returns the class names that a Hugging Face data set declares in a `ClassLabel`, if any."""
    feature = getattr(items, "features", None)
    for keys in (_OBJECTS, _LABELS):
        if isinstance(feature, Mapping):
            feature = _field(feature, keys, feature)
            feature = getattr(feature, "feature", feature)  # what a `List` holds
    return dict(enumerate(getattr(feature, "names", ()))) or None


def _record(
    item: Any, key: str, names: Names | None, layout: BoxLayout | None, allow_numbers: bool
) -> ImageRecord | None:
    """Returns an item's record, which keeps no pixels, or None if the item has no annotation."""
    if not isinstance(item, Mapping):
        item = dict(zip(("image", "boxes", "labels"), item, strict=True))
    objects = _field(item, _OBJECTS, item)
    if (boxes := _field(objects, _BOXES)) is None:
        return None
    image, boxes, labels = _image(item), np.asarray(boxes, np.float64), _field(objects, _LABELS)
    if image is None or labels is None:
        raise ValueError(f"it has no {' or '.join(_IMAGE if image is None else _LABELS)}")
    labels = [_class_name(label, names, allow_numbers) for label in np.asarray(labels).tolist()]
    if boxes.shape != (len(labels), 4) and (boxes.size or labels):
        raise ValueError(
            f"{len(labels)} labels need boxes [{len(labels)}, 4], not {list(boxes.shape)}"
        )
    record = ImageRecord(key, key, boxes=all_to_corners(layout or "corners", boxes), names=labels)
    record.crowd, record.difficult = _field(objects, _CROWD), _field(objects, _DIFFICULT)
    if any(f is not None and len(f) != len(labels) for f in (record.crowd, record.difficult)):
        raise ValueError("it needs one crowd or difficult flag for each object")
    if isinstance(image, str | Path):
        record.image, record.file = Path(image), str(image)
    elif not isinstance(image, bytes):
        deep = isinstance(image, np.ndarray) and image.dtype == np.uint16
        try:
            height, width, _ = read_image(image, tones=(0, 65535) if deep else None).shape
        except UserError as error:
            raise UserError(f"Item {key}: {error}") from error
        record.size = height, width
    if item.get("height") and item.get("width"):
        record.size = int(item["height"]), int(item["width"])
    return record


def _field(holder: Any, keys: Sequence[str], default: Any = None) -> Any:
    """Returns the value of the first key that a dictionary has, or of each one in a list."""
    if isinstance(holder, Mapping):
        return next((holder[key] for key in keys if holder.get(key) is not None), default)
    values = [_field(dict(each), keys) for each in holder]
    return default if values and all(value is None for value in values) else values


def _image(item: Any) -> Any:
    """Returns an item's image. Hugging Face holds an encoded one as its bytes or its path."""
    image = _field(item, _IMAGE) if isinstance(item, Mapping) else item[0]
    return _field(image, ("bytes", "path")) if isinstance(image, Mapping) else image


def _fetch(items: Items, index: int) -> Any:
    return _image(items[index])


def _class_name(label: Any, names: Names | None, allow_numbers: bool) -> str:
    label = label.decode() if isinstance(label, bytes) else label
    if isinstance(label, str) and (names is None or label in names.values()):
        return label
    if names is None and allow_numbers and isinstance(label, int):
        return str(label)
    if names is None:
        raise ValueError(f"the label {label!r} needs a name; pass classes= to from_arrays")
    if label not in names:
        raise ValueError(f"the label {label!r} is not among the classes {dict(names)}")
    return names[label]
