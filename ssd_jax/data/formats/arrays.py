"""Reads data that is already in Python: a sequence of images and boxes, or a whole `Dataset`."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ssd_jax.core.errors import UserError
from ssd_jax.data.example import Dataset, Example
from ssd_jax.data.formats.box_layouts import better_layout
from ssd_jax.data.formats.items import Items, read_items
from ssd_jax.data.formats.records import ImageRecord, Reading
from ssd_jax.data.formats.rules import apply_rules
from ssd_jax.data.images import scan_images
from ssd_jax.data.options import BoxLayout, ReadOptions


def from_arrays(
    train: Items,
    *,
    val: Items = (),
    test: Items = (),
    classes: Sequence[str] | Mapping[int, str] | None = None,
    box_layout: BoxLayout | None = None,
) -> Dataset:
    """Returns a data set made from sequences of `(image, boxes, labels)`.

    An image is uint8 `[h, w, 3]`, a PIL image, a path or a file's bytes. Boxes are `[n, 4]` pixel
    corners (xmin, ymin, xmax, ymax). A label is a class name, or an integer that stands for
    `classes[label]`. Without `val` or `test`, training holds out a fifth of the images.

    Boxes that seem to be in another layout are refused. `box_layout` says which they are in:
    "corners", "corner-size" (xmin, ymin, width, height) or "centre-size".

    Items may also be dictionaries, such as the rows of a Hugging Face data set. Their boxes need a
    `box_layout`, unless they fit their images in only one.

    A sequence needs only `len` and indexing. Its pixels are fetched when needed, from several
    threads, so an index must give the same item every time.

    >>> image = np.zeros((48, 64, 3), np.uint8)
    >>> dataset = from_arrays([(image, [[8, 4, 40, 30]], ["cat"]), (image, [], [])])
    >>> dataset.classes, dataset.examples[0].labels.tolist(), dataset.examples[0].width
    (('cat',), [1], 64)
    """
    names = classes if classes is None or isinstance(classes, Mapping) else dict(enumerate(classes))
    splits = {"train": train, "val": val, "test": test}
    reading = read_items(splits, box_layout, names, plain_tuples=True)
    dataset = apply_rules(reading, ReadOptions(class_case="keep"), images=False, scan=scan_images)
    if not box_layout:
        _require_corners(reading, dataset.examples)
    return dataset


def _require_corners(reading: Reading, examples: Iterable[Example]) -> None:
    """Raises an error if the boxes of any split end before they start, but fit in another layout.

    A person may drag a box backwards, but a program seldom does, so this needs fewer such boxes as
    evidence than annotation files do.
    """
    sizes = {example.name: (example.width, example.height) for example in examples}
    for members in (*reading.splits.values(), reading.records):
        records = [record for record in members if record.key in sizes and not record.error]
        boxes = [np.asarray(record.boxes, np.float64).reshape(-1, 4) for record in records]
        corners = np.concatenate([np.empty((0, 4)), *boxes])
        if not (corners[:, 2:] < corners[:, :2]).any():
            continue
        extents = np.repeat([sizes[record.key] for record in records], list(map(len, boxes)), 0)
        if found := better_layout(corners, extents, "corners", least=1):
            likely, finding = found
            raise UserError(
                f'{finding}. To read them so, pass box_layout="{likely}" to from_arrays; if they '
                'are right as they are, box_layout="corners".'
            )


def read_dataset(dataset: Dataset) -> Reading:
    """Returns a `Dataset` as unchecked records, so that it meets the same rules as a folder."""
    records = {example.name: _record(example, dataset.classes) for example in dataset.examples}
    if len(records) < len(dataset.examples):
        raise UserError("Each example of a data set needs a name of its own.")
    reading = Reading(classes=dataset.classes, category_ids=dataset.category_ids)
    for split, members in dataset.splits.items():
        records |= {e.name: _record(e, dataset.classes) for e in members if e.name not in records}
        reading.splits[split] = [records[example.name] for example in members]
    reading.records, reading.problems = list(records.values()), list(dataset.problems)
    _require_corners(reading, dataset.examples)
    return reading


def _record(example: Example, classes: Sequence[str]) -> ImageRecord:
    """Returns an example as a record, with an `error` if its arrays do not fit together."""
    record = ImageRecord(
        key=example.name,
        file=example.name,
        image=example.image,
        size=(int(example.height), int(example.width)),
        boxes=example.boxes,
        difficult=example.difficult,
        crowd=example.crowd,
        areas=example.areas,
        image_id=example.image_id,
        unrotated=example.unrotated,
    )
    labels = np.asarray(example.labels).tolist()
    columns = (example.difficult, example.crowd, labels if example.areas is None else example.areas)
    if np.size(example.boxes) != 4 * len(labels) or any(len(c) != len(labels) for c in columns):
        record.error = "needs one box, one label, one difficult and one crowd flag an object"
    elif not all(label in range(1, len(classes) + 1) for label in labels):
        record.error = f"has a label outside 1 to {len(classes)}; 0 is the background"
    else:
        record.names = [classes[int(label) - 1] for label in labels]
    return record
