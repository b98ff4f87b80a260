"""A data set's files, and which of them a name in an annotation or a list refers to."""

import functools
import itertools
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from ssd_jax.data.discovery.files import IMAGE_SUFFIXES, FileError, find_images
from ssd_jax.data.options import setting

SPLIT_WORDS = {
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
SPLIT_WORDS |= {  # "trainset", "valimages"
    word + ending: split
    for word, split in SPLIT_WORDS.items()
    for ending in ("set", "sets", "data", "dataset", "split", "images", "imgs", "img", "labels")
}
_IMAGE_FOLDERS = ("images", "jpegimages")
_FEW_NAMESAKES = 8


@functools.lru_cache(maxsize=4096)
def split_named(name: str) -> str | None:
    """Return the split that a file or folder is named after, in this package's spelling.

    >>> [split_named(name) for name in ("valid", "instances_train2017", "obj_Test_data", "latest")]
    ['val', 'train', 'test', None]
    """
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    splits = {SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS}
    if splits == {"train", "val"}:
        return "trainval"
    return splits.pop() if len(splits) == 1 else None


def fold(name: str) -> str:
    """Spell a name so that it equals itself after a trip through Windows or macOS."""
    return unicodedata.normalize("NFC", name).casefold()


class Folder:
    """The files below `root`, by kind."""

    def __init__(self, root: Path, files: Iterable[Path], image_dir: Path | None = None) -> None:
        self.root = root
        self._prefix = f"{root}{os.sep}"
        self._image_prefix = f"{image_dir}{os.sep}"  # counts only where it lies outside the root
        self._by_suffix: dict[str, list[Path]] = defaultdict(list)
        for path in files:
            self._by_suffix[path.suffix.lower()].append(path)
        images = find_images(image_dir) if image_dir else self.with_suffix(*IMAGE_SUFFIXES)
        images.sort(key=str)
        self.images = [path for path in images if not _is_mask(path)]
        self.image_index = Index(self, self.images)

    def find_image(
        self, name: str, *, near: Path, within: str | None = None, prefer: str | None = None
    ) -> Path | None:
        """`Index.find` among the images. Its error also says how to choose between several."""
        try:
            return self.image_index.find(name, near=near, within=within, prefer=prefer)
        except FileError as error:
            raise FileError(f"{error}; choose with {setting('image_dir=FOLDER')}") from error

    def images_below(self, place: Path) -> list[Path]:
        prefix = f"{place}{os.sep}"
        return [image for image in self.images if str(image).startswith(prefix)]

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [path for suffix in suffixes for path in self._by_suffix[suffix]]

    def show(self, path: Path) -> str:
        """Name a file for a message: from the root, where it lies below it."""
        return "." if path == self.root else str(path).removeprefix(self._prefix)

    def key(self, path: Path) -> str:
        return "/".join([*self.folders_of(path), path.stem])

    def folders_of(self, path: Path) -> list[str]:
        """The names of the folders between the root and a file."""
        below = str(path).removeprefix(self._prefix).removeprefix(self._image_prefix)
        return below.split(os.sep)[:-1]  # noqa: PTH206 (pathlib is too slow for this)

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
        self._by_folder: dict[str, dict[str, set[Path]]] = {}

    def __contains__(self, name: str) -> bool:
        return fold(_stem(path_parts(name)[-1])) in self._by_stem

    def find(
        self, name: str, *, near: Path, within: str | None = None, prefer: str | None = None
    ) -> Path | None:
        """Return the file that `name` means when it is written in, or is the name of, `near`.

        `name` may lack its suffix, and may begin with folders of another machine. A file in the
        folder of another split than `within` is only a namesake. One in `prefer`'s wins a tie.
        """
        parts = path_parts(name)
        found = self._namesakes(parts, near)
        if within:
            found = [path for path in found if _compatible(within, self._folder.split_of(path))]
        if len(found) > 1:
            ranks = [self._rank(path, parts, near, within or prefer) for path in found]
            best = max(ranks)
            found = [path for path, rank in zip(found, ranks, strict=True) if rank == best]
        if len(found) > 1:
            first, second = map(self._folder.show, found[:2])
            raise FileError(f"{name!r} could be either {first} or {second}")
        return found[0] if found else None

    def _namesakes(self, parts: list[str], near: Path) -> list[Path]:
        """Of very many, only those in folders that the name or `near` has: ranking is slow."""
        stem = fold(_stem(parts[-1]))
        found = self._by_stem.get(stem, [])
        if len(found) <= _FEW_NAMESAKES:
            return found
        if stem not in self._by_folder:
            self._by_folder[stem] = defaultdict(set)
            for path in found:
                for name in self._folder.folders_of(path):
                    self._by_folder[stem][fold(name)].add(path)
        inside = self._by_folder[stem]
        named = itertools.takewhile(inside.__contains__, map(fold, parts[-2::-1]))
        home = [*self._folder.folders_of(near), near.stem.removeprefix("instances_")]
        around = sorted((inside.get(fold(name), set()) for name in home), key=len)
        left: set[Path] = set()
        for paths in (*map(inside.__getitem__, named), *around):
            left = (left & paths or left) if left else paths
        return sorted(left) or found

    def _rank(self, path: Path, parts: list[str], near: Path, split: str | None) -> tuple[int, ...]:
        folders, home = self._folder.folders_of(path), self._folder.folders_of(near)
        shared = _agreement(folders, home)
        return (
            fold(path.name) == fold(parts[-1]),
            _agreement(folders[::-1], parts[-2::-1]),
            split is not None and self._folder.split_of(path) == split,
            folders == home,
            shared,
            len(set(folders) & {*home, near.stem.removeprefix("instances_")}),
            any(name.lower() in _IMAGE_FOLDERS for name in folders[shared : shared + 1]),
            _stem(path.name) == _stem(parts[-1]),
        )


def _is_mask(path: Path) -> bool:
    """The devkit's masks share their photographs' names."""
    return path.parts[-2] in ("SegmentationClass", "SegmentationObject")


def path_parts(name: str) -> list[str]:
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
