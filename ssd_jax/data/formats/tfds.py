"""Reads detection data that tensorflow-datasets (TFDS) has prepared, without TensorFlow."""

import collections
import contextlib
import dataclasses
import functools
import io
import operator
import os
import struct
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from PIL import Image
from tqdm import tqdm

from ssd_jax.core.errors import UserError
from ssd_jax.data.example import Dataset, Example, Problem

# TFDS numbers COCO's 80 classes from 0 and drops their ids, which run to 90 with these gaps.
_COCO_IDS = sorted(set(range(1, 91)) - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83})

# Each record's bytes, and a function that reads them again without keeping the file open.
Shard = Iterator[tuple[bytes, Callable[[], bytes]]]

_HEADER = struct.Struct("<QI")  # the length of the record, and a checksum
_FOOTER_SIZE = 4

_name = operator.attrgetter("name")


def tfds_folder() -> Path:
    """Returns TFDS's data folder, by the same rule as TFDS but without its slow import."""
    folder = os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"
    if "://" in folder:
        raise UserError(f"TFDS_DATA_DIR is {folder}, but must be a local or mounted folder.")
    return Path(folder).expanduser().absolute()


def read_tfds(name: str) -> Dataset:
    """Reads a prepared set, such as `voc/2007` or `coco/2017:1.1.0`. Images stay on disk."""
    info = _find(name)
    classes = _classes(info)
    splits = _with_unique_names({split: _read_split(info, split) for split in info.splits})
    # The test splits of COCO and VOC 2012 come without their objects.
    unlabelled = [split for split in splits if not any(len(each.labels) for each in splits[split])]
    problems = [Problem(split, "left out: this split has no objects") for split in unlabelled]
    splits = {split: members for split, members in splits.items() if split not in unlabelled}
    examples = sorted((each for members in splits.values() for each in members), key=_name)
    if "validation" in splits and "val" not in splits:
        splits["val"] = splits.pop("validation")
    is_voc = "is_difficult" in info.features["objects"].keys()  # noqa: SIM118
    if is_voc and {"train", "val"} <= splits.keys():
        splits.setdefault("trainval", sorted(splits["train"] + splits["val"], key=_name))
    is_coco = info.name == "coco" and len(classes) == len(_COCO_IDS)
    ids = {s: dict(zip(classes, _COCO_IDS, strict=True)) for s in (*splits, "all") if is_coco}
    return Dataset(classes, examples, splits, problems, ids)


def _find(name: str) -> Any:
    """Returns a set's `DatasetInfo`. Unlike `tfds.builder`, this looks at local files alone."""
    from tensorflow_datasets.core import read_only_builder, registered

    folder = tfds_folder()
    try:
        return read_only_builder.builder_from_files(name, data_dir=folder).info
    except registered.DatasetNotFoundError:
        raise UserError(
            f"TFDS has prepared no data set {name!r} in {folder}. Run `tfds build {name}`, "
            "or set TFDS_DATA_DIR to the folder that holds it."
        ) from None
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot open tfds:{name} in {folder}: {error}") from error


def _classes(info: Any) -> tuple[str, ...]:
    """Returns a set's class names, or raises if its features are not those of a detection set."""
    from tensorflow_datasets import features

    try:
        objects = info.features["objects"]
        found = (info.features["image"], objects["bbox"], objects["label"])
    except (KeyError, TypeError):
        found = (None, None, None)
    image, bbox, label = (getattr(each, "feature", each) for each in found)  # out of Sequence
    if not (
        isinstance(image, features.Image)
        and isinstance(bbox, features.BBoxFeature)
        and isinstance(label, features.ClassLabel)
    ):
        raise UserError(
            f"tfds:{info.full_name} needs an `image`, and `objects` with a BBoxFeature `bbox` and "
            f"a ClassLabel `label`, as voc and coco have. Its features are {info.features}."
        )
    if bbox.bbox_format is not None and bbox.bbox_format.name != "REL_YXYX":
        raise UserError(
            f"tfds:{info.full_name} has {bbox.bbox_format.name} boxes. Prepare it with TFDS's "
            "default, REL_YXYX."
        )
    return tuple(label.names)


def _read_split(info: Any, split: str) -> list[Example]:
    """Returns the examples of a split, and raises if one of its shards is damaged."""
    from google.protobuf.message import DecodeError

    kind = info.file_format.value if info.file_format else "tfrecord"
    if kind not in ("tfrecord", "array_record"):
        raise UserError(f"tfds:{info.full_name} is {kind}. Prepare it as tfrecord or array_record.")
    read_shard = _read_tfrecord if kind == "tfrecord" else _read_array_record
    shards, examples = info.splits[split], []
    paths = tqdm(shards.filepaths, f"Reading {split}", unit="shard", delay=1, disable=None)
    for path, length in zip(paths, shards.shard_lengths, strict=True):
        try:
            own = [_example(*record) for record in read_shard(Path(path))]
            if len(own) != length:
                raise ValueError(f"it holds {len(own)} of its {length} examples")
        except (DecodeError, OSError, RuntimeError, ValueError) as error:
            raise UserError(f"Cannot read {path}: {error}. Copy or prepare it again.") from error
        examples += own
    return examples


def _example(record: bytes, fetch: Callable[[], bytes]) -> Example:
    """Returns the example in a serialized record. `fetch` reads it again for the image."""
    fields = _fields(record)
    width, height = Image.open(io.BytesIO(fields["image"].bytes_list.value[0])).size
    fractions = np.reshape(list(fields["objects/bbox"].float_list.value), (-1, 2, 2))[..., ::-1]
    # Rounding undoes float32's error, which would move overlaps across a threshold.
    boxes = np.round(fractions * (width, height), 3).reshape(-1, 4)

    def numbers(key: str) -> list[float]:
        return [*fields[key].int64_list.value, *fields[key].float_list.value]

    def flags(key: str) -> np.ndarray:
        return np.array(numbers(key) or [False] * len(boxes), bool)

    file_name = b"".join(fields["image/filename"].bytes_list.value).decode(errors="replace")
    return Example(
        name=PurePosixPath(file_name).stem,
        image=functools.partial(_image, fetch),
        height=height,
        width=width,
        boxes=boxes,
        labels=np.array(numbers("objects/label"), np.int32) + 1,
        difficult=flags("objects/is_difficult"),
        crowd=flags("objects/is_crowd"),
        areas=np.array(areas, float) if (areas := numbers("objects/area")) else None,
        image_id=next(iter(fields["image/id"].int64_list.value), None),
        unrotated=True,  # TFDS ignores EXIF
    )


def _fields(record: bytes) -> Any:
    """Returns a serialized record's features by key. A missing feature reads as empty."""
    from tensorflow_datasets.proto import tf_example_pb2

    return tf_example_pb2.Example.FromString(record).features.feature


def _image(fetch: Callable[[], bytes]) -> bytes:
    return _fields(fetch())["image"].bytes_list.value[0]


def _with_unique_names(splits: dict[str, list[Example]]) -> dict[str, list[Example]]:
    """Returns each split sorted by name. Missing or repeated names gain their split and index."""
    counts = collections.Counter(each.name for members in splits.values() for each in members)
    for split, members in splits.items():
        for i, each in enumerate(members):
            if not each.name or counts[each.name] > 1:
                members[i] = dataclasses.replace(each, name=f"{split}-{i}/{each.name}".rstrip("/"))
    return {split: sorted(members, key=_name) for split, members in splits.items()}


def _read_tfrecord(path: Path) -> Shard:
    """Yields the records of a TFRecord file, which TFDS itself reads only through TensorFlow."""
    start, end = 0, path.stat().st_size
    while start + _HEADER.size <= end:
        (length, _) = _HEADER.unpack(_read_span(path, start, _HEADER.size))
        fetch = functools.partial(_read_span, path, start + _HEADER.size, length)
        start += _HEADER.size + length + _FOOTER_SIZE
        if start <= end:
            yield fetch(), fetch


def _read_array_record(path: Path) -> Shard:
    """Yields the records of an ArrayRecord file."""
    with _array_reader(path) as reader:
        for index in range(reader.num_records()):
            yield reader.read([index])[0], functools.partial(_read_index, path, index)


def _read_span(path: Path, start: int, length: int) -> bytes:
    with path.open("rb") as file:
        file.seek(start)
        return file.read(length)


def _read_index(path: Path, index: int) -> bytes:
    with _array_reader(path) as reader:
        return reader.read([index])[0]


def _array_reader(path: Path) -> contextlib.closing:
    from array_record.python.array_record_module import ArrayRecordReader

    options = "readahead_buffer_size:0,max_parallelism:0"  # for single records
    return contextlib.closing(ArrayRecordReader(str(path), options, file_reader_buffer_size=2**15))
