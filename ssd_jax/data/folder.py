"""A data set's files, and which of them a name in an annotation or a list refers to."""

import functools
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from ssd_jax.data.files import IMAGE_SUFFIXES, FileError

_SPLIT_WORDS = {
    "train": "train",
    "training": "train",
    "trainval": "trainval",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "eval": "val",
    "test": "test",
    "testing": "test",
}
_IMAGE_FOLDERS = ("images", "jpegimages")


@functools.lru_cache(maxsize=4096)
def split_named(name: str) -> str | None:
    """Return the split that a file or folder is named after, in this package's spelling.

    >>> [split_named(name) for name in ("valid", "instances_train2017", "obj_Test_data", "latest")]
    ['val', 'train', 'test', None]
    """
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    splits = {_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS}
    if splits == {"train", "val"}:
        return "trainval"
    return splits.pop() if len(splits) == 1 else None


def fold(name: str) -> str:
    """Spell a name so that it equals itself after a trip through Windows or macOS."""
    return unicodedata.normalize("NFC", name).casefold()


class Folder:
    """The files below `root`, by kind."""

    def __init__(self, root: Path, files: Iterable[Path]) -> None:
        self.root = root
        self._prefix = f"{root}{os.sep}"
        self.files = list(dict.fromkeys(files))
        self._by_suffix: dict[str, list[Path]] = defaultdict(list)
        self.images: list[Path] = []
        for path in self.files:
            suffix = path.suffix.lower()
            self._by_suffix[suffix].append(path)
            # The devkit's masks share their photographs' names.
            if suffix in IMAGE_SUFFIXES and not _is_mask(path):
                self.images.append(path)
        self.image_index = Index(self, self.images)

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [path for suffix in suffixes for path in self._by_suffix[suffix]]

    def show(self, path: Path) -> str:
        """Name a file for a message: from the root, where it lies below it."""
        return str(path).removeprefix(self._prefix)

    def folders_of(self, path: Path) -> list[str]:
        """The names of the folders between the root and a file."""
        return self.show(path).split(os.sep)[:-1]  # noqa: PTH206 (pathlib is slow at this)

    def split_of(self, path: Path) -> str | None:
        """The split that the nearest folder around a file is named after."""
        return next(filter(None, map(split_named, reversed(self.folders_of(path)))), None)


class Index:
    """Finds files by the names that other files call them."""

    def __init__(self, folder: Folder, paths: Iterable[Path]) -> None:
        self._folder = folder
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        for path in paths:
            self._by_stem[fold(_stem(path.name))].append(path)

    def __contains__(self, name: str) -> bool:
        return fold(_stem(_parts(name)[-1])) in self._by_stem

    def find(self, name: str, *, near: Path, split: str | None = None) -> Path | None:
        """Return the file that `name` means when it is written in, or is the name of, `near`.

        `name` may lack its suffix, and may begin with folders of another machine. A file in the
        folder of another split than `split` is a namesake, and is never returned.
        """
        parts = _parts(name)
        found = self._by_stem.get(fold(_stem(parts[-1])), [])
        if split:
            found = [path for path in found if _compatible(split, self._folder.split_of(path))]
        if len(found) > 1:
            ranks = [self._rank(path, parts, near, split) for path in found]
            best = max(ranks)
            found = [path for path, rank in zip(found, ranks, strict=True) if rank == best]
        if len(found) > 1:
            first, second = map(self._folder.show, found[:2])
            raise FileError(f"{name!r} could be either {first} or {second}")
        return found[0] if found else None

    def _rank(self, path: Path, parts: list[str], near: Path, split: str | None) -> tuple[int, ...]:
        folders, home = self._folder.folders_of(path), self._folder.folders_of(near)
        return (
            fold(path.name) == fold(parts[-1]),
            _agreement(folders[::-1], parts[-2::-1]),
            folders == home,
            _agreement(folders, home),
            len(set(folders) & set(home)),
            split is not None and self._folder.split_of(path) == split,
            any(
                name.lower() in _IMAGE_FOLDERS for name in folders[_agreement(folders, home) :][:1]
            ),
            _stem(path.name) == _stem(parts[-1]),
        )


def _is_mask(path: Path) -> bool:
    return path.suffix == ".png" and path.parent.name in ("SegmentationClass", "SegmentationObject")


def _parts(name: str) -> list[str]:
    return name.replace("\\", "/").split("/")


def _stem(name: str) -> str:
    """Drop known suffixes only, since `frame.001` is a whole name."""
    for suffixes in ((".xml", ".txt"), IMAGE_SUFFIXES):
        stem, dot, suffix = name.rpartition(".")
        if stem and dot + suffix.lower() in suffixes:
            name = stem
    return name


def _compatible(split: str, other: str | None) -> bool:
    return other in (None, split) or {split, other} in ({"trainval", "train"}, {"trainval", "val"})


def _agreement(first: Sequence[str], second: Sequence[str]) -> int:
    """Count the names that two paths begin with alike."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((i for i, (a, b) in pairs if fold(a) != fold(b)), min(len(first), len(second)))
