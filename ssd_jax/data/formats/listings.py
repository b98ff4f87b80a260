"""Files that each annotate many images, as COCO's and CSV's do, and how several fit together."""

import dataclasses
import re
import urllib.parse
from collections.abc import Sequence
from pathlib import Path

from ssd_jax.data.discovery.files import FileError
from ssd_jax.data.discovery.folder import Folder, fold, path_parts, split_named
from ssd_jax.data.example import Problem
from ssd_jax.data.formats.records import Reading, Record


@dataclasses.dataclass
class Listing:
    """What one file holds."""

    path: Path
    split: str | None
    records: list[Record] = dataclasses.field(default_factory=list)
    problems: list[Problem] = dataclasses.field(default_factory=list)
    lowest_score: float | None = None  # where every object has a score
    category_ids: dict[str, int] | None = None


def family(path: Path) -> tuple[str, ...]:
    """A file's name without its split.

    >>> family(Path("train_labels.csv")) == family(Path("val/labels.csv"))
    True
    """
    return tuple(word for word in re.findall("[a-z]+", path.stem.lower()) if not split_named(word))


def listed_record(file_name: str, path: Path, split: str | None, folder: Folder) -> Record:
    """Begin the record of an image that the file at `path` names."""
    *folders, name = path_parts(file_name)
    record = Record(
        key="/".join([split or "", *folders, name.rpartition(".")[0] or name]),
        file=f"{folder.show(path)} ({file_name})",
        image_error="no such image was found",
    )
    try:
        record.image = _find_image(file_name, path, split, folder)
        record.image_file = folder.show(record.image) if record.image else ""
    except FileError as error:
        record.image_error = str(error)
    return record


def _find_image(file_name: str, path: Path, split: str | None, folder: Folder) -> Path | None:
    for name in dict.fromkeys([file_name, urllib.parse.unquote(file_name)]):  # Label Studio quotes
        # The split only breaks ties: val.json may well name images that lie in train/.
        image = folder.find_image(name, near=path, prefer=split)
        if image and fold(path_parts(name)[-1]) in (fold(image.name), fold(image.stem)):
            return image
    return None


def without_results(listings: Sequence[Listing], folder: Folder, reading: Reading) -> list[Listing]:
    """Drop a detector's results that were saved among the data.

    Truth has scores too, where a model proposed it. It then is the only word on its images, and is
    certain of every object or named like the other splits' files.
    """
    plain = [each for each in listings if each.lowest_score is None]
    if len(plain) == len(listings):
        return plain
    labelled = {_identity(record) for each in plain for record in each.records if record.names}
    models = [*plain, *(each for each in listings if each.split == "train")] or listings
    families = {family(each.path) for each in models}
    kept = []
    for each in listings:
        file = folder.show(each.path)
        if each.lowest_score is None:
            kept.append(each)
        elif labelled.isdisjoint(map(_identity, each.records)) and (
            each.lowest_score == 1 or family(each.path) in families
        ):
            kept.append(each)
            if each.lowest_score != 1:
                each.problems.append(Problem(file, "taken as truth, though its boxes have scores"))
        else:
            reading.problems.append(Problem(file, "ignored: a detector's results"))
    return kept


def _identity(record: Record) -> Path | str:
    return record.image if isinstance(record.image, Path) else record.key.rpartition("/")[2]


def join(listings: Sequence[Listing], reading: Reading) -> dict[Path, Record]:
    """Add the files' records, splits and problems to a reading. Returns the records by image."""
    by_image: dict[Path, Record] = {}
    for each in listings:
        reading.problems += each.problems
        members = [_merge(record, each.split, by_image, reading.records) for record in each.records]
        if each.split:
            reading.splits.setdefault(each.split, []).extend(members)
    return by_image


def _merge(
    record: Record, split: str | None, by_image: dict[Path, Record], records: list[Record]
) -> Record:
    """Add a record, unless another file (say all.json beside train.json) has said the same."""
    first = by_image.setdefault(record.image, record) if isinstance(record.image, Path) else record
    if first is not record:
        same = (first.boxes, first.names) == (record.boxes, record.names) and not record.error
        if same and (first.image_id == record.image_id or not split):
            return first
        # Each split keeps its own id and boxes; the picture is then left out of training.
        record.shares_image = bool(split) and not first.key.startswith(f"{split}/")
    records.append(record)
    return record
