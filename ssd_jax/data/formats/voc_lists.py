"""The splits that `ImageSets/Main` declares."""

import re
from pathlib import Path

from ssd_jax.data.discovery import layout
from ssd_jax.data.discovery.files import MAX_INDEX_BYTES, FileError, peek, read_lines
from ssd_jax.data.discovery.folder import Folder, Index, split_named
from ssd_jax.data.example import Problem
from ssd_jax.data.formats.records import Record

YEAR = r"VOC(20\d\d)"

_FLAGGED = re.compile(r"(.*\S)\s+(?:-1|0|1)")  # an image, and whether it shows the list's class


def read_splits(
    folder: Folder, records: dict[Path, Record], problems: list[Problem]
) -> dict[str, list[Record]]:
    index = Index(folder, records)
    paths = [
        path
        for path in folder.with_suffix(".txt")
        if [name.lower() for name in path.parts[-3:-1]] == ["imagesets", "main"]
    ]
    if plain := [path for path in paths if not _flags_a_class(path, index)]:
        splits = _plain_splits(plain, folder, index, problems)
    else:
        splits = _class_splits(paths, folder, index, problems)
    return {name: [records[path] for path in members] for name, members in splits.items()}


def _flags_a_class(path: Path, index: Index) -> bool:
    first = next(iter(peek(path).strip().splitlines()), "").strip()
    return bool(_FLAGGED.fullmatch(first)) and first not in index if first else "_" in path.stem


def _plain_splits(
    paths: list[Path], folder: Folder, index: Index, problems: list[Problem]
) -> dict[str, list[Path]]:
    """Join the years' lists of each name; `2012-val` and the like name one year's."""
    names = layout.list_names(paths)
    years = {path: "".join(re.findall(YEAR, path.parents[2].name)) for path in names}
    several_years = len(set(years.values())) > 1
    splits: dict[str, list[Path]] = {}
    for path, year in years.items():
        name = names[path]
        if name == "test" and year not in ("", "2007") and "2007" in years.values():
            continue  # only 2007's test annotations are public
        members = layout.read_list(path, folder, index, problems)
        splits.setdefault(name, []).extend(members)
        if several_years and year:
            splits[f"{year}-{name}"] = members
    return splits


def _class_splits(
    paths: list[Path], folder: Folder, index: Index, problems: list[Problem]
) -> dict[str, list[Path]]:
    """VoTT writes only `CLASS_train.txt` and `CLASS_val.txt`, each with all the split's images."""
    splits: dict[str, list[Path]] = {}
    for path in paths:
        if not (split := split_named(path.stem.rpartition("_")[2])):
            continue
        try:
            lines = read_lines(path, MAX_INDEX_BYTES)
            names = [found[1] if (found := _FLAGGED.fullmatch(line)) else line for line in lines]
            matches = [index.find(name, near=path, prefer=split) for name in names]
            splits.setdefault(split, []).extend(filter(None, matches))
        except FileError as error:
            problems.append(Problem(folder.show(path), str(error), fatal=True))
    return splits
