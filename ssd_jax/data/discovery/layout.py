"""What a folder's arrangement says, in any format: splits, backups and unlabelled images."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from ssd_jax.data.discovery.files import MAX_INDEX_BYTES, FileError, peek, read_lines
from ssd_jax.data.discovery.folder import (
    SPLIT_WORDS,
    Folder,
    Home,
    Index,
    split_named,
    splits_among,
)
from ssd_jax.data.example import Problem
from ssd_jax.data.formats.records import Reading, Record
from ssd_jax.data.text import count, some


def drop_backups(
    folder: Folder, paths: Sequence[Path], standard: str, problems: list[Problem]
) -> list[Path]:
    """Where a folder's name matches the pattern `standard`, ignore what lies in its siblings."""
    homes = {path: tuple(folder.folders_of(path)) for path in paths}
    sizes = Counter(homes.values())
    standards = {
        home[: depth + 1]
        for home in sizes
        for depth, name in enumerate(home)
        if re.fullmatch(standard, name, re.IGNORECASE)
    }
    parents = {home[:-1] for home in standards}
    ignored = {
        home
        for home in sizes
        for depth in range(len(home))
        if home[:depth] in parents
        and home[: depth + 1] not in standards
        and not split_named(home[depth])
    }
    for home in sorted(ignored):
        message = f"ignored {count(sizes[home], 'file')} beside the standard annotation folder"
        problems.append(Problem("/".join(home), message))
    return [path for path, home in homes.items() if home not in ignored]


def add_implied_splits(reading: Reading, folder: Folder, records: Mapping[Path, Record]) -> None:
    """Add the splits that lists such as `test.txt`, and then folders' names, imply.

    `records` go by the path that a list's line would name. Declared splits stay as they are.
    """
    declared = set(reading.splits)
    lists = {p: name for p, name in list_names(named_lists(folder)).items() if name not in declared}
    index = Index(folder, records if lists else ())
    for path, name in lists.items():
        members = [records[match] for match in read_list(path, folder, index, reading.problems)]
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


def _false_splits(reading: Reading, folder: Folder, records: Mapping[Path, Record]) -> set[Home]:
    """Returns the lone `train` folders that are no splits, such as one beside `bus` and `car`."""
    parents: dict[Home, dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for path, record in records.items():
        home = tuple(folder.folders_of(path))
        for depth, name in enumerate(home):
            parents[home[:depth]][name].append(record)
    found: set[Home] = set()
    for parent, children in parents.items():
        splits = [name for name in children if (*parent, name) in folder.split_folders]
        if len(splits) == 1 and len(children) > 1 and split_named(name := splits[0]) == "train":
            share = len(children[name]) / sum(map(len, children.values()))
            if share < 2 / 3 or _show_class(reading, children[name], name):
                # Its twin under `images` has the same depth and name.
                found |= {
                    home
                    for home in folder.split_folders
                    if len(home) == len(parent) + 1 and home[-1] == name
                }
    return found


def _show_class(reading: Reading, records: Sequence[Record], name: str) -> bool:
    """Whether most of a sample of the records have an object of this name."""
    sample = records[:: len(records) // 5 + 1]
    for record in sample:
        reading.fill(record)
    shown = sum(_letters(name) in map(_letters, record.names) for record in sample)
    return 2 * shown > len(sample)


def _letters(name: str) -> str:
    return re.sub("[^a-z]", "", name.lower()).removesuffix("s")


def named_lists(folder: Folder) -> list[Path]:
    """Find `test.txt` and the like. `test_notes.txt` counts only if it starts with an image."""
    return [
        path
        for path in folder.with_suffix(".txt")
        if split_named(path.stem)
        and path.stem not in folder.image_index
        and (path.stem.lower() in SPLIT_WORDS or _first_line(path) in folder.image_index)
    ]


def list_names(paths: Sequence[Path]) -> dict[Path, str]:
    """Name each list's split. `train_list.txt` is `train` only where there is no `train.txt`."""
    exact = {path: SPLIT_WORDS.get(path.stem.lower()) for path in paths}
    splits = splits_among(path.stem for path in paths)
    loose = {p: name for p in paths if (name := splits.get(p.stem)) not in exact.values()}
    return {path: exact[path] or loose.get(path) or path.stem for path in paths}


def _first_line(path: Path) -> str:
    return peek(path).strip().partition("\n")[0].strip()


def read_list(path: Path, folder: Folder, index: Index, problems: list[Problem]) -> list[Path]:
    """Return the files of `index` that a list names, and report the lines that name none."""
    found, missing = [], []
    split = split_named(path.stem)
    try:
        for line in read_lines(path, MAX_INDEX_BYTES):
            name = line.strip('"')
            if match := index.find(name, near=path, prefer=split):
                found.append(match)
            elif not line.startswith("#"):
                missing.append(name)
    except FileError as error:
        problems.append(Problem(folder.show(path), str(error), fatal=True))
        return []
    if missing:
        # A list that matches nothing is misspelt, and its test images would be trained on.
        fatal = not found and not any(name in folder.image_index for name in missing)
        message = f"no annotated image for {count(len(missing), 'line')}: {some(missing)}"
        problems.append(Problem(folder.show(path), message, fatal))
    return found


def unannotated(folder: Folder, records: Sequence[Record]) -> list[Problem]:
    """Report the images that lie among annotated ones but have no annotation."""
    used = {record.image for record in records if isinstance(record.image, Path)}
    spare = defaultdict(list)
    for image in folder.images:
        if image not in used:
            spare[image.parent].append(image.name)
    homes = {image.parent for image in used} if spare else set()
    return [
        Problem(
            folder.show(home),
            f"left out {count(len(names), 'image')} with no annotation: {some(names)}",
        )
        for home, names in spare.items()
        if home in homes or folder.split_of(home / names[0])
    ]
