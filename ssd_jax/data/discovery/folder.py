"""Indexes a data set's files, and finds the one that a name in an annotation or a list means."""

import contextlib
import functools
import itertools
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from ssd_jax.data.discovery.files import IMAGE_SUFFIXES, FileError, find_images
from ssd_jax.data.example import Problem
from ssd_jax.data.sizes import group_by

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
# Words that say what kind of files a split has, and nothing about what they show.
_NEUTRAL_WORDS = frozenset(
    """and ann anno annos annot annotation annotations anns bbox boxes coco csv data dataset dir
    file files folder gt image images img imgs instances jpeg jpg json label labels list obj pascal
    photos pics pictures png set sets split txt voc xml xmls yolo""".split()  # noqa: SIM905
)
_IMAGE_FOLDERS = ("images", "jpegimages")
# VOC's segmentation masks are named like their images.
_MASK_FOLDERS = ("SegmentationClass", "SegmentationObject")
_SPLITS = frozenset(SPLIT_WORDS.values())
_KNOWN_SUFFIXES = IMAGE_SUFFIXES | {".json", ".txt", ".xml"}
_FEW = 8  # up to this many files of one name are searched one by one, without a table

Home = tuple[str, ...]  # a folder, as the names that lead to it from the root
# A property of a file's path and its value, such as ("split", "val").
_Trait = tuple[str | None, ...]


@functools.lru_cache(maxsize=4096)
def split_named(name: str) -> str | None:
    """Returns the split that a name mentions, as `train`, `trainval`, `val` or `test`, or None.

    A name such as `crash-test` mentions a split without being one. `splits_among` decides that.

    >>> [split_named(name) for name in ("valid", "instances_train2017", "obj_Test_data", "latest")]
    ['val', 'train', 'test', None]
    """
    splits = {SPLIT_WORDS[word] for word in _words(name) if word in SPLIT_WORDS}
    if splits == {"train", "val"}:
        return "trainval"
    return splits.pop() if len(splits) == 1 else None


def splits_among(siblings: Iterable[str]) -> dict[str, str]:
    """Returns, for those of the sibling files' or folders' names that are splits, which split.

    A name is a split if it has no other words, apart from neutral ones such as `images`. Further
    words are allowed only where a sibling of another split has the same ones.

    >>> splits_among(["crash-test", "TestStrips", "train_images", "pets_val", "pets_test"])
    {'train_images': 'train', 'pets_val': 'val', 'pets_test': 'test'}
    """
    by_subject: dict[frozenset[str], dict[str, str]] = defaultdict(dict)
    for name in siblings:
        if split := split_named(name):
            subject = frozenset(_words(name)).difference(SPLIT_WORDS, _NEUTRAL_WORDS)
            by_subject[subject][name] = split
    return {
        name: split
        for subject, splits in by_subject.items()
        if not subject or len(set(splits.values())) > 1
        for name, split in splits.items()
    }


def _words(name: str) -> list[str]:
    """Returns the words of a name in lower case, split at digits, punctuation and camel case."""
    return re.findall(r"[a-z]+|[^\W\d_a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


def lineage(home: Sequence[str]) -> list[Home]:
    """Returns the folders on the way from the root to a folder, which is the last of them.

    >>> lineage(["images", "train"])
    [('images',), ('images', 'train')]
    """
    return [tuple(home[: depth + 1]) for depth in range(len(home))]


def fold(name: str) -> str:
    """Returns a name without the differences of case and accents' form that file systems ignore."""
    return unicodedata.normalize("NFD", name).casefold()


class Folder:
    """The files of a data set below `root`, indexed by suffix, and its images also by name.

    Attributes:
        problems: What the reader of its format has reported about the files.
    """

    def __init__(self, root: Path, files: Iterable[Path], image_dir: Path | None = None) -> None:
        self.root = root
        self.problems: list[Problem] = []
        self._prefix = f"{root}{os.sep}"
        self._image_prefix = f"{image_dir}{os.sep}"  # counts only where it lies outside the root
        self._by_suffix = group_by(files, lambda path: path.suffix.lower())
        images = find_images(image_dir) if image_dir else self.with_suffix(*IMAGE_SUFFIXES)
        self.images = sorted((p for p in images if p.parts[-2] not in _MASK_FOLDERS), key=str)
        self.image_index = Index(self, self.images)

    def images_below(self, place: Path) -> list[Path]:
        """Returns the images in the folder `place` and below it."""
        prefix = f"{place}{os.sep}"
        return [image for image in self.images if str(image).startswith(prefix)]

    def with_suffix(self, *suffixes: str) -> list[Path]:
        """Returns the files that have one of these lower-case suffixes, in any letter case."""
        return [path for suffix in suffixes for path in self._by_suffix.get(suffix, ())]

    def count_suffixes(self) -> Counter[str]:
        """Returns the number of files with each suffix."""
        return Counter({suffix: len(paths) for suffix, paths in self._by_suffix.items()})

    def show(self, path: Path) -> str:
        """Returns a file's name for a message: its path from the root, if it lies below that."""
        return "." if path == self.root else str(path).removeprefix(self._prefix)

    def report(self, path: Path, message: str, *, fatal: bool = False) -> None:
        """Adds a problem with one of the files or folders to `problems`."""
        self.problems.append(Problem(self.show(path), message, fatal))

    @contextlib.contextmanager
    def reporting(self, path: Path) -> Iterator[None]:
        """Ends the block at a `FileError`, and reports that as a fatal problem with this file."""
        try:
            yield
        except FileError as error:
            self.report(path, str(error), fatal=True)

    def key(self, path: Path) -> str:
        """Returns a file's path from the root, with forward slashes and without its suffix."""
        return "/".join([*self.folders_of(path), path.stem])

    def folders_of(self, path: Path) -> list[str]:
        """Returns the names of the folders between the root and a file."""
        below = str(path).removeprefix(self._prefix).removeprefix(self._image_prefix)
        return below.split(os.sep)[:-1]  # noqa: PTH206 (pathlib is too slow for this)

    def split_of(self, path: Path, ignoring: Collection[Home] = ()) -> str | None:
        """Returns the split of the innermost split folder around a file, or None."""
        around = reversed(lineage(self.folders_of(path)) if self.split_folders else [])
        splits = (self.split_folders.get(place) for place in around if place not in ignoring)
        return next(filter(None, splits), None)

    def split_of_file(self, path: Path) -> str | None:
        """Returns the split that an annotation file's own name gives, or else its folder's."""
        if split_named(path.stem):
            siblings = [each.stem for each in self.with_suffix(path.suffix.lower())]
            if split := splits_among(siblings).get(path.stem):
                return split
        return self.split_of(path)

    @functools.cached_property
    def split_folders(self) -> dict[Home, str]:
        """Returns the folders whose names make them splits, each with its split."""
        files = itertools.chain(self.images, *self._by_suffix.values())
        homes = {tuple(self.folders_of(path)) for path in files}
        folders = {place for home in homes for place in lineage(home)}
        return {
            (*parent, name): split
            for parent, children in group_by(folders, lambda home: home[:-1]).items()
            for name, split in splits_among(child[-1] for child in children).items()
        }


class Index:
    """Finds files by the names that annotations and lists use for them."""

    def __init__(self, folder: Folder, paths: Iterable[Path]) -> None:
        self._folder = folder
        self._by_stem = group_by(paths, lambda path: fold(_stem(path.name)))
        self._tables: dict[tuple[_Trait, ...], dict[_Trait, list[Path]]] = {}
        self._traits = functools.lru_cache(maxsize=_FEW)(self._list_traits)

    def __contains__(self, name: str) -> bool:
        return fold(_stem(path_parts(name)[-1])) in self._by_stem

    def find(
        self, name: str, *, near: Path, within: str | None = None, prefer: str | None = None
    ) -> Path | None:
        """Returns the file that `name` means, or None. Raises `FileError` if several fit equally.

        `name` is written in the file `near`, or is that file's own name. It may lack its suffix,
        and may begin with folders of another machine. Files in the folder of another split than
        `within` are ruled out, and one in the split `prefer` wins a tie.
        """
        parts = path_parts(name)
        stem = fold(_stem(parts[-1]))
        found = self._by_stem.get(stem, [])
        shared: tuple[_Trait, ...] = (("stem", stem),)  # by all of `found`
        if within and len(found) <= _FEW:
            found = [path for path in found if _compatible(within, self._folder.split_of(path))]
        elif within:
            found = self._having(("within", within), found, shared)
            shared += (("within", within),)
        for trait in self._wanted_traits(parts, near, within or prefer) if len(found) > 1 else ():
            if 0 < len(better := self._having(trait, found, shared)) < len(found):
                found, shared = better, (*shared, trait)
                if len(found) == 1:
                    break
        if len(found) > 1:
            first, second = map(self._folder.show, found[:2])
            raise FileError(f"{name!r} could be either {first} or {second}")
        return found[0] if found else None

    def _having(self, trait: _Trait, paths: list[Path], shared: tuple[_Trait, ...]) -> list[Path]:
        """Returns those of `paths`, which all have the traits `shared`, that also have `trait`.

        Many paths are looked up in a cached table, since each of thousands of folders may hold a
        `front.jpg`.
        """
        if len(paths) <= _FEW:
            return [path for path in paths if trait in self._traits(path)]
        if shared not in self._tables:
            table = self._tables[shared] = defaultdict(list)
            for path in paths:
                for own in self._traits(path):
                    table[own].append(path)
        return self._tables[shared].get(trait, [])

    def _wanted_traits(self, parts: list[str], near: Path, split: str | None) -> Iterator[_Trait]:
        """Yields the traits that the wanted file should have, the most decisive first."""
        *folders, name = map(fold, parts)
        yield "name", name
        yield "bare name", name
        yield "bare name", _without_suffix(name)
        yield from (("ends", *folders[start:]) for start in reversed(range(len(folders))))
        if split:
            yield "split", split
        home = self._folder.folders_of(near)
        yield "in", *home
        starts = [[fold(name) for name in home[:end]] for end in range(len(home) + 1)]
        yield from (("starts", *start) for start in starts)
        yield from (("below", name) for name in (*home[::-1], near.stem.removeprefix("instances_")))
        yield from (("images after", *start) for start in reversed(starts))
        yield "spelling", _stem(parts[-1])

    def _list_traits(self, path: Path) -> set[_Trait]:
        """Returns all the traits of a file, by which it is told from others of its name."""
        home, split = self._folder.folders_of(path), self._folder.split_of(path)
        folders = [fold(name) for name in home]
        starts = lineage(folders)
        return {
            ("name", fold(path.name)),
            ("bare name", fold(path.stem)),
            ("split", split),
            ("in", *home),
            ("spelling", _stem(path.name)),
            *(("within", other) for other in _SPLITS if _compatible(other, split)),
            *(("ends", *folders[depth:]) for depth in range(len(folders))),
            *(("starts", *start) for start in starts),
            *(("below", name) for name in home),
            *(("images after", *start[:-1]) for start in starts if start[-1] in _IMAGE_FOLDERS),
        }


def path_parts(name: str) -> list[str]:
    """Returns the parts of a path that was written with either kind of slash."""
    return name.replace("\\", "/").split("/")


def _stem(name: str) -> str:
    """Returns a name without its known suffixes: `a` for `a.jpg.png`, but `frame.001` unchanged."""
    while (shorter := _without_suffix(name)) != name:
        name = shorter
    return name


def _without_suffix(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    return stem if stem and dot + suffix.lower() in _KNOWN_SUFFIXES else name


def _compatible(split: str, other: str | None) -> bool:
    """Returns whether a file in the folder of the split `other` may belong to `split`."""
    return other in (None, split) or {split, other} in ({"trainval", "train"}, {"trainval", "val"})
