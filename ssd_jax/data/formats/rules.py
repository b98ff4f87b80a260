"""The rules that turn any format's records into examples that are safe to train on."""

import base64
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from ssd_jax.data.discovery.files import FileError
from ssd_jax.data.example import Dataset, Example, ImageSource, Problem
from ssd_jax.data.formats.box_layouts import layout_problems, settle_layout
from ssd_jax.data.formats.classes import settle_classes
from ssd_jax.data.formats.records import ImageRecord, Reading
from ssd_jax.data.images import ImageFacts
from ssd_jax.data.options import ReadOptions, setting
from ssd_jax.data.sizes import group_by
from ssd_jax.data.text import count, some

MAX_OBJECTS = 2000  # in one image

Scan = Callable[[Sequence[ImageSource]], Sequence[ImageFacts]]

_SLACK = 1.0  # pixels past the edge that rounding, or counting from 1, explains

_SHOW_UPRIGHT = ("Label Studio",)  # tools that label images upright, whatever size they state
_OVERHANG = 1.05  # how far past an edge a careless box may reach


def apply_rules(reading: Reading, options: ReadOptions, *, images: bool, scan: Scan) -> Dataset:
    """Returns the data set of the usable records, with the problems of all the records.

    With `images`, `scan` decodes every image. Without, it decodes only those whose size is needed.
    """
    problems = list(reading.problems)
    classes, labels = settle_classes(reading, options, problems)
    facts = _scan(reading.records, images, scan)
    if reading.layout_unknown:
        problems += settle_layout(reading.records, facts)
    stated = {record for record, seen in facts.items() if states_stored_size(record, seen)}
    unrotated = stated if options.rotation == "stated" else labelled_unrotated(facts)
    owners: dict[Path, ImageRecord] = {}
    examples: dict[ImageRecord, Example] = {}
    for record in reading.records:
        seen = facts.get(record)
        try:
            _require_usable(record, seen, images, owners)
            stored = bool(record.unrotated) or record in unrotated
            examples[record] = _example(record, seen, stored, labels, options, problems)
        except FileError as error:
            of_image = seen and seen.error and not record.error
            file = record.image_file if of_image and record.image_file else record.file
            message = f"left out: {error}" if options.skip_broken else str(error)
            problems.append(Problem(file, message, fatal=not options.skip_broken))
    problems += _fractions_for_pixels(examples) or layout_problems(reading, examples, options)
    inferred = unrotated ^ stated
    if names := [e.name for r, e in examples.items() if r in inferred and not r.unrotated]:
        message = "judged EXIF rotation by the boxes, the tool or the other images for "
        problems.append(Problem(".", message + some(names)))
    splits = {
        name: [examples[record] for record in dict.fromkeys(members) if record in examples]
        for name, members in reading.splits.items()
    }
    return Dataset(
        classes=classes,
        examples=list(examples.values()),
        splits={name: members for name, members in splits.items() if members},
        problems=list(dict.fromkeys(problems)),
        category_ids={
            split: {classes[labels[name] - 1]: id_ for name, id_ in ids.items() if name in labels}
            for split, ids in reading.category_ids.items()
        },
    )


def _fractions_for_pixels(examples: Mapping[ImageRecord, Example]) -> list[Problem]:
    """Returns a fatal problem if the boxes should be pixels, but all look like fractions."""
    labelled = [(r, e) for r, e in examples.items() if len(e.boxes) and not r.fractions]
    if labelled and all(e.boxes.max() < 1.5 < min(e.height, e.width) for _, e in labelled):
        message = "every box lies within one pixel: they look like fractions, but must be pixels"
        return [Problem(labelled[0][0].file, message, fatal=True)]
    return []


def _scan(
    records: Sequence[ImageRecord], images: bool, scan: Scan
) -> dict[ImageRecord, ImageFacts]:
    """Decodes the records' images, and returns their facts.

    Without `images`, it decodes only those that have no stated size or may be rotated by EXIF.
    """
    sources = {record: record.image for record in records if record.image is not None}
    needed = {record for record in sources if images or not _stated_size(record)}
    sources = {r: image for r, image in sources.items() if r in needed or may_be_turned(r)}
    facts = zip(sources, scan(list(sources.values())) if sources else [], strict=True)
    return {r: seen for r, seen in facts if r in needed or states_stored_size(r, seen)}


def _stated_size(record: ImageRecord) -> tuple[int, int] | None:
    return record.size if record.size and min(record.size) > 0 else None


def _require_usable(
    record: ImageRecord, facts: ImageFacts | None, images: bool, owners: dict[Path, ImageRecord]
) -> None:
    """Raises `FileError` if a record or its image cannot be used.

    `owners` collects the first record of each image file, to find a second annotation of it.
    """
    if error := record.error or (facts and facts.error):
        raise FileError(error)
    if not facts and (images or not _stated_size(record)):
        raise FileError(record.image_error or "has no image of the same name")
    if record.image_file and not record.shares_image and isinstance(record.image, Path):
        owner = owners.setdefault(record.image, record)
        if owner is not record:
            message = f"annotates {record.image_file}, and so does {owner.file}; keep one of them"
            raise FileError(message)


def _example(
    record: ImageRecord,
    facts: ImageFacts | None,
    unrotated: bool,
    labels: Mapping[str, int],
    options: ReadOptions,
    problems: list[Problem],
) -> Example:
    """Returns a record's example, with its boxes mended and in pixels, or raises `FileError`."""
    if len(record.names) > MAX_OBJECTS:
        raise FileError(
            f"has {len(record.names):,} objects, past the limit of {MAX_OBJECTS:,} an image"
        )
    (height, width), (scale_y, scale_x) = _size_and_scale(record, facts, unrotated, options)
    boxes = np.array(record.boxes, np.float64).reshape(-1, 4) * (scale_x, scale_y, scale_x, scale_y)
    boxes, keep, notes = _mend_boxes(boxes, height, width)
    problems += [Problem(record.file, note) for note in notes]
    if facts and facts.truncated:
        message = "lacks its last bytes; read without them"
        problems.append(Problem(record.image_file or record.file, message))

    def flags(values: Sequence[bool] | np.ndarray | None) -> np.ndarray:
        return np.zeros(len(boxes), bool) if values is None else np.array(values, bool)[keep]

    return Example(
        name=record.name or record.key,
        image=Path(record.key) if record.image is None else record.image,
        height=height,
        width=width,
        boxes=boxes,
        labels=np.array([labels[name] for name in record.names], np.int32)[keep],
        difficult=flags(record.difficult),
        crowd=flags(record.crowd),
        areas=None if record.areas is None else np.array(record.areas)[keep] * scale_x * scale_y,
        image_id=record.image_id,
        unrotated=unrotated,
        digest=facts.digest if facts else "",
        thumbnail=base64.b64decode(facts.thumbnail) if facts else b"",
        tones=(facts.tones[0], facts.tones[1]) if facts and facts.tones else None,
    )


def _size_and_scale(
    record: ImageRecord, facts: ImageFacts | None, unrotated: bool, options: ReadOptions
) -> tuple[tuple[int, int], tuple[float, float]]:
    """Returns the (height, width) of the labelled image, and the factors from boxes to pixels."""
    stated = _stated_size(record)
    shown = (facts.height, facts.width) if facts else stated
    assert shown
    if unrotated and facts and facts.sideways:
        shown = facts.width, facts.height
    if record.fractions:
        return shown, shown
    agrees = stated == shown or (facts and states_stored_size(record, facts))
    if not stated or agrees or options.size_mismatch == "keep":
        return shown, (1, 1)
    if options.size_mismatch == "refuse":
        raise FileError(
            f"states a size of {stated[1]}x{stated[0]}, but the image is {shown[1]}x{shown[0]}. If "
            f"it was resized after labelling, pass {setting('size_mismatch=scale')}; if only the "
            "stated size is wrong, size_mismatch=keep"
        )
    return shown, (shown[0] / stated[0], shown[1] / stated[1])


def _mend_boxes(
    boxes: np.ndarray, height: int, width: int
) -> tuple[np.ndarray, np.ndarray | slice, list[str]]:
    """Returns the usable boxes with ordered corners, an index of them, and notes on faults."""
    # Nearly every image is sound, and for its few boxes a loop is quicker than NumPy.
    if all(0 <= x0 < x1 <= width and 0 <= y0 < y1 <= height for x0, y0, x1, y1 in boxes.tolist()):
        return boxes, slice(None), []
    if not (np.abs(boxes) < 1e9).all():
        raise FileError("has a box whose coordinates are not finite numbers of pixels")
    low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
    size = np.array([width, height])
    empty = (low == high).any(1)
    outside = ((high <= 0) | (low >= size)).any(1) & ~empty
    keep = ~empty & ~outside
    findings = {
        "left out {} of no size": empty,
        f"left out {{}} wholly outside the {width}x{height} image": outside,
        "put the swapped corners of {} in order": keep & (low != boxes[:, :2]).any(1),
        "kept {} partly outside the image": keep
        & ((low < -_SLACK) | (high > size + _SLACK)).any(1),
    }
    notes = [text.format(count(hit.sum(), "box")) for text, hit in findings.items() if hit.any()]
    return np.hstack([low, high])[keep], keep, notes


def labelled_unrotated(facts: Mapping[ImageRecord, ImageFacts]) -> set[ImageRecord]:
    """Returns the records whose boxes were drawn on the stored pixels, without EXIF rotation.

    A stated size tells this only for a quarter turn of an image that is not square, and some tools
    state the stored size of an image that they showed upright. So the boxes and the tool count too,
    and an image with no evidence follows the majority in its folder, or else in the data set.
    """
    turned = {record: seen for record, seen in facts.items() if seen.turned and not record.error}
    fits = {record: _fits_only_stored(record, seen) for record, seen in turned.items()}
    # A stated size that equals the stored one is no evidence if such boxes mostly fit only upright.
    tally = Counter(fits[r] for r, seen in turned.items() if states_stored_size(r, seen))
    sizes_tell = tally[False] <= tally[True]

    def told(record: ImageRecord, seen: ImageFacts) -> bool | None:
        """Returns whether the record's own evidence says unrotated, or None if it has none."""
        if record.unrotated:
            return True
        if states_stored_size(record, seen):
            if fits[record] is not None:
                return fits[record]
            return sizes_tell and record.tool not in _SHOW_UPRIGHT
        if record.unrotated is False or record.tool in _SHOW_UPRIGHT:
            return False
        return False if _stated_size(record) and _changes_shape(seen) else fits[record]

    verdicts = {record: told(record, seen) for record, seen in turned.items()}
    votes = {record: 1 if said else -1 for record, said in verdicts.items() if said is not None}
    everywhere, unrotated = sum(votes.values()), set()
    folders = group_by(turned, lambda r: r.image.parent if isinstance(r.image, Path) else None)
    for folder in folders.values():
        majority = sum(votes.get(record, 0) for record in folder) or everywhere
        unrotated |= {record for record in folder if votes.get(record, majority) > 0}
    return unrotated


def states_stored_size(record: ImageRecord, facts: ImageFacts) -> bool:
    """Returns whether the annotation states the size before EXIF rotation, and not after."""
    return _changes_shape(facts) and record.size == (facts.width, facts.height)


def may_be_turned(record: ImageRecord) -> bool:
    """Returns whether the boxes fit the stated size only if its sides are exchanged."""
    if not record.size or record.fractions:
        return False
    return not _fits(record, record.size) and _fits(record, record.size[::-1])


def _changes_shape(facts: ImageFacts) -> bool:
    """Returns whether EXIF rotation gives the image another height and width."""
    return facts.sideways and facts.height != facts.width


def _fits_only_stored(record: ImageRecord, facts: ImageFacts) -> bool | None:
    """Returns True if the boxes fit only the stored image, and False if only the shown one.

    If they fit both or neither, it returns None.
    """
    if record.fractions or not _changes_shape(facts):
        return None
    stored = _fits(record, (facts.width, facts.height))
    return None if stored == _fits(record, (facts.height, facts.width)) else stored


def _fits(record: ImageRecord, size: tuple[int, int]) -> bool:
    """Returns whether all the record's boxes end within an image of this (height, width)."""
    height, width = size[0] * _OVERHANG, size[1] * _OVERHANG
    boxes = record.boxes
    rows = boxes.reshape(-1, 4).tolist() if isinstance(boxes, np.ndarray) else boxes
    return all(xmax <= width and ymax <= height for _, _, xmax, ymax in rows)
