"""The class names of a YOLO folder: its lists, and which one holds where."""

import re
import unicodedata
from collections import defaultdict
from pathlib import Path

import msgspec

from ssd_jax.data.discovery.files import FileError, read_lines
from ssd_jax.data.discovery.folder import Folder, fold
from ssd_jax.data.example import Problem
from ssd_jax.data.formats.classes import tidy
from ssd_jax.data.formats.json_files import read_json
from ssd_jax.data.formats.yolo_config import Declaration

MAX_CLASSES = 10_000  # where a class is known by its number

_NAME_LISTS = ("classes.txt", "labels.txt", "_darknet.labels")
_COMMENT = re.compile(r"(#+|//) .*|#+[^\d#].*|##+|```.*")  # but "#" and "#8 screw" are names
_REMARK = re.compile(r" # \D.*")


class _Category(msgspec.Struct):
    id: int
    name: str | int


class _Notes(msgspec.Struct):
    categories: list[_Category] = []


def name_list_files(folder: Folder) -> list[Path]:
    return [
        path
        for path in folder.with_suffix(".txt", ".labels", ".names")
        if path.suffix.lower() == ".names" or path.name.lower() in _NAME_LISTS
    ]


class ClassNames:
    """The names that hold for each folder of labels: LabelImg leaves a list in every one.

    A name is empty where its number is not in use.
    """

    def __init__(
        self, folder: Folder, declaration: Declaration | None, problems: list[Problem]
    ) -> None:
        self._folder, self._problems = folder, problems
        self._declared = (
            {declaration.path: declaration.names} if declaration and declaration.names else {}
        )
        self._lists: dict[Path, dict[Path, list[str]]] = defaultdict(dict)  # by their folder
        self._chosen: dict[Path, list[str] | None] = {}
        notes = {p.parent: p for p in folder.with_suffix(".json") if p.name.lower() == "notes.json"}
        known = {name for names in self._declared.values() for name in names}
        paths = name_list_files(folder)
        wanted = fold(declaration.names_file) if declaration else ""
        for path in [path for path in paths if fold(path.name) == wanted] or paths:
            source = path
            try:
                names = _read_list(path, known)
                if path.parent in notes and path.name.lower() == "classes.txt":
                    source = notes[path.parent]
                    numbered = _numbered_by_notes(names, source)
                    source, names = (path, names) if numbered == names else (source, numbered)
                self._lists[path.parent][source] = names
            except FileError as error:
                problems.append(Problem(folder.show(source), str(error), fatal=True))

    def for_folder(self, home: Path) -> list[str] | None:
        if home not in self._chosen:
            self._chosen[home] = self._choose(home)
        return self._chosen[home]

    def in_use(self) -> list[str]:
        """Every name of the lists that were asked for, in their own order."""
        names = (name for names in self._chosen.values() for name in names or () if name)
        return list(dict.fromkeys(names))

    def _choose(self, home: Path) -> list[str] | None:
        nearest = next(filter(None, map(self._lists.get, (home, *home.parents))), {})
        candidates = (self._declared | nearest) or {
            path: names for lists in self._lists.values() for path, names in lists.items()
        }
        if not candidates:
            return None
        source, longest = max(candidates.items(), key=lambda item: len(item[1]))
        if not longest:
            self._problems.append(Problem(self._folder.show(source), "lists no class", fatal=True))
        for path, names in candidates.items():
            if any(a and b and a != b for a, b in zip(names, longest, strict=False)):
                message = (
                    f"lists other classes than {self._folder.show(source)}; keep the right one"
                )
                self._problems.append(Problem(self._folder.show(path), message, fatal=True))
        return longest


def _read_list(path: Path, known: set[str]) -> list[str]:
    """Read a name a line, less the comments. What is `known` to be a name is no comment."""
    lines = [tidy(line) for line in read_lines(path)]
    names = [line for line in lines if line in known or not _COMMENT.fullmatch(line)] or lines
    if len(names) < len(lines):
        names = [name for name in names if name != "#" or name in known]
    bare = [name if name in known else _REMARK.sub("", name) for name in names]
    if _are_garbled(bare):
        raise FileError(f"holds {bare[0]!r}, so it seems not to be Unicode text; save it as UTF-8")
    return bare if len(set(bare)) == len(set(names)) else names


def _are_garbled(names: list[str]) -> bool:
    """A few words in an East Asian encoding can pass for UTF-8, as stray letters of no one script.

    >>> _are_garbled(["猫".encode("gbk").decode()]), _are_garbled(["кот"]), _are_garbled(["été"])
    (True, False, False)
    """
    text = "".join(names)
    if not text or not all("\x80" <= char < "\u0800" for char in text):
        return False
    scripts = {unicodedata.name(char, "?").split()[0] for char in text}
    return len(scripts) > 1 or not scripts & {"ARABIC", "ARMENIAN", "CYRILLIC", "GREEK", "HEBREW"}


def _numbered_by_notes(names: list[str], path: Path) -> list[str]:
    """Label Studio's rows hold the ids in `notes.json`, which `classes.txt` need not follow."""
    categories = read_json(path, _Notes, "Label Studio's notes").categories
    by_id = {category.id: tidy(str(category.name)) for category in categories}
    if len(by_id) < len(categories) or not all(0 <= id_ < MAX_CLASSES for id_ in by_id):
        raise FileError(f"each category needs an id of its own, from 0 to {MAX_CLASSES - 1:,}")
    if by_id and set(by_id.values()) == set(names):
        return [by_id.get(id_, "") for id_ in range(max(by_id) + 1)]
    if list(by_id) == list(range(len(by_id))):
        return names  # renamed or added to since the export
    raise FileError("lists other classes than classes.txt; keep the right one")
