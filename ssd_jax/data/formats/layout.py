"""What the readers share: splits from lists and folders, backups, and joining annotation files."""

import dataclasses
import re
import urllib.parse
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from ssd_jax.data.discovery.files import MAX_INDEX_BYTES, FileError, peek, read_lines
from ssd_jax.data.discovery.folder import (
    SPLIT_WORDS,
    Folder,
    Home,
    Index,
    fold,
    lineage,
    path_parts,
    split_named,
    splits_among,
)
from ssd_jax.data.example import Problem
from ssd_jax.data.formats.records import ImageRecord, Reading
from ssd_jax.data.options import setting
from ssd_jax.data.sizes import group_by
from ssd_jax.data.text import count, some


def drop_backups(folder: Folder, paths: Sequence[Path], standard: str) -> list[Path]:
    """Returns the paths without those in the siblings of a standard annotation folder.

    A folder is standard if its name matches the pattern `standard`. Its siblings, such as
    `labels_old` beside `labels`, are taken for backups and reported, unless they name a split.
    """
    homes = {path: tuple(folder.folders_of(path)) for path in paths}
    sizes = Counter(homes.values())
    places = {place for home in sizes for place in lineage(home)}
    standards = {place for place in places if re.fullmatch(standard, place[-1], re.IGNORECASE)}
    parents = {place[:-1] for place in standards}
    backups = {p for p in places - standards if p[:-1] in parents and not split_named(p[-1])}
    ignored = {home for home in sizes if backups.intersection(lineage(home))}
    for home in sorted(ignored):
        message = f"ignored {count(sizes[home], 'file')} beside the standard annotation folder"
        folder.report(folder.root.joinpath(*home), message)
    return [path for path, home in homes.items() if home not in ignored]


def add_implied_splits(
    reading: Reading, folder: Folder, records: Mapping[Path, ImageRecord]
) -> None:
    """Adds the splits that lists such as `test.txt`, and then folders' names, imply.

    `records` are keyed by the path that a list's line would name. Declared splits stay as they are.
    """
    declared = set(reading.splits)
    lists = {p: name for p, name in list_names(named_lists(folder)).items() if name not in declared}
    index = Index(folder, records if lists else ())
    for path, name in lists.items():
        members = [records[match] for match in read_list(path, folder, index)]
        reading.splits.setdefault(name, []).extend(members)
    declared = set(reading.splits)
    placed = {record for members in reading.splits.values() for record in members}
    false_splits = _false_splits(reading, folder, records)
    for path, record in records.items():
        if record not in placed:
            split = folder.split_of(path, false_splits)
            if not split and isinstance(record.image, Path):
                split = folder.split_of(record.image, false_splits)
            if split and split not in declared:
                reading.splits.setdefault(split, []).append(record)


def _false_splits(
    reading: Reading, folder: Folder, records: Mapping[Path, ImageRecord]
) -> set[Home]:
    """Returns the lone `train` folders that are no splits, such as one beside `bus` and `car`."""
    parents: dict[Home, dict[str, list[ImageRecord]]] = defaultdict(lambda: defaultdict(list))
    for path, record in records.items():
        home = tuple(folder.folders_of(path))
        for depth, name in enumerate(home):
            parents[home[:depth]][name].append(record)
    found = set()
    for parent, children in parents.items():
        splits = [name for name in children if (*parent, name) in folder.split_folders]
        if len(splits) == 1 and len(children) > 1 and split_named(name := splits[0]) == "train":
            share = len(children[name]) / sum(map(len, children.values()))
            if share < 2 / 3 or _show_class(reading, children[name], name):
                found.add((len(parent) + 1, name))
    # The twin of such a folder under `images` has the same depth and name.
    return {home for home in folder.split_folders if (len(home), home[-1]) in found}


def _show_class(reading: Reading, records: Sequence[ImageRecord], name: str) -> bool:
    """Returns whether most of a sample of the records have an object of this class."""
    sample = records[:: len(records) // 5 + 1]
    for record in sample:
        reading.fill(record)
    shown = sum(_letters(name) in map(_letters, record.names) for record in sample)
    return 2 * shown > len(sample)


def _letters(name: str) -> str:
    """Returns a name's letters in lower case, without a plural's `s`."""
    return re.sub("[^a-z]", "", name.lower()).removesuffix("s")


def named_lists(folder: Folder) -> list[Path]:
    """Returns the text files that list a split's images, such as `test.txt`.

    A file with a longer name, such as `test_notes.txt`, counts only if it starts with an image.
    """
    return [
        path
        for path in folder.with_suffix(".txt")
        if split_named(path.stem)
        and path.stem not in folder.image_index
        and (path.stem.lower() in SPLIT_WORDS or _first_line(path) in folder.image_index)
    ]


def list_names(paths: Sequence[Path]) -> dict[Path, str]:
    """Returns each list's split. `train_list.txt` is `train` only if there is no `train.txt`."""
    exact = {path: SPLIT_WORDS.get(path.stem.lower()) for path in paths}
    splits = splits_among(path.stem for path in paths)
    loose = {p: name for p in paths if (name := splits.get(p.stem)) not in exact.values()}
    return {path: exact[path] or loose.get(path) or path.stem for path in paths}


def _first_line(path: Path) -> str:
    return peek(path).strip().partition("\n")[0].strip()


def read_list(path: Path, folder: Folder, index: Index) -> list[Path]:
    """Returns the files of `index` that a list names, and reports the lines that name none."""
    found, missing = [], []
    split = split_named(path.stem)
    with folder.reporting(path):
        for line in read_lines(path, MAX_INDEX_BYTES):
            name = line.strip('"')
            if match := index.find(name, near=path, prefer=split):
                found.append(match)
            elif not line.startswith("#"):
                missing.append(name)
        if missing:
            # A list that matches nothing is misspelt, and its test images would be trained on.
            fatal = not found and not any(name in folder.image_index for name in missing)
            message = f"no annotated image for {count(len(missing), 'line')}: {some(missing)}"
            folder.report(path, message, fatal=fatal)
        return found
    return []


def report_unannotated(folder: Folder, records: Sequence[ImageRecord]) -> None:
    """Reports the unannotated images that lie in a split or among annotated ones."""
    used = {record.image for record in records if isinstance(record.image, Path)}
    spare = group_by((image for image in folder.images if image not in used), lambda p: p.parent)
    homes = {image.parent for image in used} if spare else set()
    for home, images in spare.items():
        if home in homes or folder.split_of(images[0]):
            message = f"left out {count(len(images), 'image')} with no annotation"
            folder.report(home, f"{message}: {some([image.name for image in images])}")


@dataclasses.dataclass
class Listing:
    """What one COCO or CSV file, which annotates many images, holds for one split."""

    path: Path
    split: str | None
    records: list[ImageRecord] = dataclasses.field(default_factory=list)
    problems: list[Problem] = dataclasses.field(default_factory=list)
    lowest_score: float | None = None  # where every object has a score
    category_ids: dict[str, int] = dataclasses.field(default_factory=dict)


def family(path: Path) -> tuple[str, ...]:
    """Returns the words of a file's name without its split, which the splits' files share.

    >>> family(Path("train_labels.csv")) == family(Path("val/labels.csv"))
    True
    """
    return tuple(word for word in re.findall("[a-z]+", path.stem.lower()) if not split_named(word))


def listed_record(file_name: str, path: Path, split: str | None, folder: Folder) -> ImageRecord:
    """Returns a record, still without objects, for an image that the file at `path` names."""
    *folders, name = path_parts(file_name)
    record = ImageRecord(
        key="/".join([split or "", *folders, name.rpartition(".")[0] or name]),
        file=f"{folder.show(path)} ({file_name})",
        image_error="no such image was found",
    )
    _take_image(record, folder, _images_named(file_name, path, split, folder))
    return record


def _images_named(file_name: str, path: Path, split: str | None, folder: Folder) -> Iterator[Path]:
    """Yields the images that a name in a COCO or CSV file may mean. A stated suffix must match."""
    for name in dict.fromkeys([file_name, urllib.parse.unquote(file_name)]):  # Label Studio quotes
        # The split only breaks ties: val.json may well name images that lie in train/.
        image = folder.image_index.find(name, near=path, prefer=split)
        if image and fold(path_parts(name)[-1]) in (fold(image.name), fold(image.stem)):
            yield image


def pair_with_image(record: ImageRecord, path: Path, folder: Folder, names: Sequence[str]) -> None:
    """Gives the record of the annotation file `path` the first of the named images that exists."""
    split = folder.split_of(path)
    images = (folder.image_index.find(name, near=path, within=split) for name in names)
    _take_image(record, folder, images)


def _take_image(record: ImageRecord, folder: Folder, search: Iterable[Path | None]) -> None:
    """Gives a record the first image that a lazy search finds, or an error if several fit."""
    try:
        if image := next(filter(None, search), None):
            record.image, record.image_file = image, folder.show(image)
    except FileError as error:
        record.image_error = f"{error}; choose with {setting('image_dir=FOLDER')}"


def ground_truth(listings: Sequence[Listing], folder: Folder) -> list[Listing]:
    """Returns the listings, training's first, without a detector's results saved among the data.

    Ground truth has scores too where a model proposed it. So a file with scores is kept if no other
    file labels its images, and if all its scores are 1 or it is named like the other splits' files.
    """
    listings = sorted(listings, key=lambda each: (each.split != "train", each.split is None))
    plain = [each for each in listings if each.lowest_score is None]
    if len(plain) == len(listings):
        return plain
    labelled = {_identity(record) for each in plain for record in each.records if record.names}
    models = [*plain, *(each for each in listings if each.split == "train")] or listings
    families = {family(each.path) for each in models}
    kept = []
    for each in listings:
        scored, unsure = each.lowest_score is not None, each.lowest_score not in (None, 1)
        repeats = scored and not labelled.isdisjoint(map(_identity, each.records))
        if repeats or (unsure and family(each.path) not in families):
            folder.report(each.path, "ignored: a detector's results")
            continue
        kept.append(each)
        if unsure:
            message = "taken as ground truth, though its boxes have scores"
            each.problems.append(Problem(folder.show(each.path), message))
    return kept


def _identity(record: ImageRecord) -> Path | str:
    """Returns what identifies a record's image across files: its path, or else its stem."""
    return record.image if isinstance(record.image, Path) else record.key.rpartition("/")[2]


def join_listings(listings: Sequence[Listing], folder: Folder) -> Reading:
    """Returns the records and the splits of all the listings, and reports their problems."""
    reading = Reading()
    by_image: dict[Path, ImageRecord] = {}
    for each in listings:
        folder.problems += each.problems
        members = [_merge(record, each.split, by_image) for record in each.records]
        reading.records += [r for r, kept in zip(each.records, members, strict=True) if r is kept]
        if each.split:
            reading.splits.setdefault(each.split, []).extend(members)
    add_implied_splits(reading, folder, by_image)
    report_unannotated(folder, reading.records)
    return reading


def _merge(record: ImageRecord, split: str | None, firsts: dict[Path, ImageRecord]) -> ImageRecord:
    """Returns the record, or an equal one that another file has given.

    That happens where `all.json` lies beside `train.json`. `firsts` collects each image's first
    record.
    """
    first = firsts.setdefault(record.image, record) if isinstance(record.image, Path) else record
    if first is not record:
        same = (first.boxes, first.names) == (record.boxes, record.names) and not record.error
        if same and (first.image_id == record.image_id or not split):
            return first
        # Each split keeps its own id and boxes; the image is then left out of training.
        record.shares_image = bool(split) and not first.key.startswith(f"{split}/")
    return record
