"""Splits, from an export's lists of names or else from the names of its folders."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ssd_jax.data.example import Problem
from ssd_jax.data.files import MAX_INDEX_BYTES, FileError, read_lines
from ssd_jax.data.folder import Folder, Index, split_named
from ssd_jax.data.problems import count, some
from ssd_jax.data.records import Record


def named_lists(folder: Folder) -> list[Path]:
    """Find the text files that are named after a split and are no image's labels."""
    return [
        path
        for path in folder.with_suffix(".txt")
        if split_named(path.stem)
        and path.stem not in folder.image_index
        and len(folder.folders_of(path)) <= 2
        and not {"labels", "imagesets"} & {name.lower() for name in folder.folders_of(path)[:-1]}
        and path.parent.name.lower() != "labels"
        and not path.name.startswith("comp4_det_")
    ]


def read_list(path: Path, folder: Folder, index: Index, problems: list[Problem]) -> list[Path]:
    """Return the files of `index` that a list names, and report the lines that name none."""
    found, missing = [], []
    try:
        for line in read_lines(path, MAX_INDEX_BYTES):
            name = line.strip('"')
            if match := _find(name, path, index):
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


def _find(name: str, path: Path, index: Index) -> Path | None:
    try:
        return index.find(name, near=path)
    except FileError:  # namesakes in train/ and test/: the list's own name tells which is meant
        if match := index.find(name, near=path, split=split_named(path.stem)):
            return match
        raise


def splits_by_folder(folder: Folder, records: Mapping[Path, Record]) -> dict[str, list[Record]]:
    """Group records by the split that their own folder, or their image's, is named after."""
    splits: dict[str, list[Record]] = {}
    for path, record in records.items():
        split = folder.split_of(path)
        if not split and isinstance(record.image, Path):
            split = folder.split_of(record.image)
        if split:
            splits.setdefault(split, []).append(record)
    return splits


def unannotated(folder: Folder, records: Sequence[Record]) -> list[Problem]:
    """Report the images that lie among annotated ones but have no annotation."""
    used = {record.image for record in records if isinstance(record.image, Path)}
    spare: dict[Path, list[str]] = {}
    for image in folder.images:
        if image not in used:
            spare.setdefault(image.parent, []).append(image.name)
    homes = {image.parent for image in used} if spare else set()
    return [
        Problem(
            folder.show(home),
            f"left out {count(len(names), 'image')} with no annotation: {some(names)}",
        )
        for home, names in spare.items()
        if home in homes or split_named(home.name)
    ]
