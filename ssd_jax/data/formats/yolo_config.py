"""Reads what a YOLO folder declares about itself: its class names, and where its splits are."""

import dataclasses
import re
import unicodedata
from collections import defaultdict
from pathlib import Path
from typing import Any

import msgspec
import yaml

from ssd_jax.core.errors import UserError
from ssd_jax.data.discovery.files import MIB, FileError, peek, read_json, read_lines, read_text
from ssd_jax.data.discovery.folder import Folder, fold, path_parts, split_named
from ssd_jax.data.formats.classes import tidy
from ssd_jax.data.formats.coco import Category
from ssd_jax.data.text import printable

YAML_SUFFIXES = (".yaml", ".yml")
MAX_YAML_BYTES = MIB

MAX_CLASSES = 10_000  # where a class is known by its number

_NAME_LISTS = ("classes.txt", "labels.txt", "_darknet.labels")
_COMMENT = re.compile(r"(#+|//) .*|#+[^\d#].*|##+|```.*")  # but "#" and "#8 screw" are names
_REMARK = re.compile(r" # \D.*")

# Class names by number, empty where a number is not in use. None stands for no list at all.
Names = list[str] | None


@dataclasses.dataclass
class Declaration:
    """The content of Ultralytics' `data.yaml` or Darknet's `obj.data`."""

    path: Path
    splits: dict[str, list[str]]  # folders, or lists of images
    base: str = ""  # what the splits' paths start from
    names: Names = None
    names_file: str = ""
    keypoints: bool = False  # whether each row has keypoints after its box


class _TextLoader(yaml.BaseLoader):
    """Builds only strings, lists and dicts, so nothing runs and a class named `no` stays a name."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise FileError(f"the block from line {node.start_mark.line + 1} has a key twice")
        return mapping


def find_declarations(folder: Folder) -> list[Path]:
    """Returns the outermost files that could declare the data set, preferring the usual names."""
    found = [
        path
        for path in folder.with_suffix(*YAML_SUFFIXES)
        if path.stem.lower() == "data" or re.search(r"""\bnames["']?\s*:""", peek(path, MIB))
    ] or [
        path
        for path in folder.with_suffix(".data")
        if re.search(r"^\s*(names|train)\s*=", peek(path), re.MULTILINE)
    ]
    depth = min((len(path.parts) for path in found), default=0)
    found = [path for path in found if len(path.parts) == depth]
    return [path for path in found if path.stem.lower() in ("data", "obj")] or found


def read_declaration(folder: Folder) -> Declaration:
    """Returns the folder's `data.yaml` or `obj.data`, or an empty one. Raises if it has two."""
    paths = find_declarations(folder)
    if len(paths) > 1:
        message = f"Both {paths[0]} and {paths[1]} describe a data set. Pass one as the data."
        raise UserError(printable(message))
    if not paths:
        return Declaration(folder.root, {})
    return _read_darknet(paths[0]) if paths[0].suffix.lower() == ".data" else _read_yaml(paths[0])


def data_root(path: Path) -> Path:
    """Returns the folder that a YAML file describes: its `path` if that exists, else its own."""
    try:
        root = path.parent / _read_yaml(path).base
        return root.resolve() if root.is_dir() else path.parent
    except (FileError, OSError):
        return path.parent  # reading the folder reports it


def _read_yaml(path: Path) -> Declaration:
    try:
        fields = yaml.load(read_text(path, MAX_YAML_BYTES), _TextLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise FileError(f"is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(fields, dict):
        raise FileError("holds no `names:` and `train:` settings")
    fields = {key.lower(): value for key, value in fields.items() if value not in ("", "null", "~")}
    splits = {
        split: _strings(value, key)
        for key, value in fields.items()
        if key.isalpha() and (split := split_named(key))
    }
    names = _class_names(fields["names"]) if "names" in fields else None
    stated = _strings(fields.get("nc", []), "nc")
    if names and stated and stated[0].removesuffix(".0").lstrip("+0") != str(len(names)):
        raise FileError(f"says nc: {stated[0]}, but has {len(names)} names")
    base = "".join(_strings(fields.get("path", ""), "path"))
    return Declaration(path, splits, base, names, keypoints="kpt_shape" in fields)


def _strings(value: Any, key: str) -> list[str]:
    """Returns a YAML value as a list of strings, or raises `FileError` for the setting `key`."""
    values = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) and "\0" not in item for item in values):
        raise FileError(f"`{key}` must be text, or a list of texts")
    return values


def _class_names(names: Any) -> list[str]:
    """Returns the class names in a YAML file's `names`, which is a list or a numbered mapping."""
    if isinstance(names, dict):
        if set(names) != {str(index) for index in range(len(names))}:
            raise FileError(f"`names` must be numbered from 0 to {len(names) - 1}, once each")
        names = [names[str(index)] for index in range(len(names))]
    if not isinstance(names, list):
        raise FileError("`names` must be a list such as [cat, dog]")
    tidied = [tidy(name) for name in _strings(names, "names")]
    if not all(tidied):
        raise FileError("`names` holds an empty name")
    return tidied


def _read_darknet(path: Path) -> Declaration:
    pairs = [line.split(" #")[0].partition("=") for line in read_lines(path)]
    fields = {key.strip().lower(): value.strip() for key, _, value in pairs}
    keys = {"train": "train", "valid": "val", "test": "test"}
    splits = {split: [fields[key]] for key, split in keys.items() if fields.get(key)}
    return Declaration(path, splits, names_file=path_parts(fields.get("names", ""))[-1])


def locate(entry: str, declaration: Declaration, folder: Folder) -> Path | None:
    """Returns the folder or the list of images that a declaration names for a split, or None.

    The declared path may begin with folders that exist only on another machine.
    """
    base, parts = (
        [p for p in path_parts(text) if p not in ("", ".", "..")]
        for text in (declaration.base, entry)
    )
    # `../test/images` must not shrink to `images`, which could be the training images.
    named = [index for index, part in enumerate(parts) if split_named(part)]
    last = max(named, default=max(len(parts) - 1, 0))
    tails = [base[i:] + parts for i in range(len(base))] + [parts[i:] for i in range(last + 1)]
    homes = {image.parent for image in folder.images}
    places = [*folder.with_suffix(".txt"), *homes.union(*(home.parents for home in homes))]
    known = {fold(str(place)): place for place in places}
    starts = declaration.path.parent, folder.root
    guesses = (fold(str(start.joinpath(*tail))) for tail in tails for start in starts)
    return next((known[guess] for guess in guesses if guess in known), None)


class _Notes(msgspec.Struct):
    categories: list[Category] = []


def name_list_files(folder: Folder) -> list[Path]:
    """Returns the files that list class names, such as `classes.txt` and `obj.names`."""
    return [
        path
        for path in folder.with_suffix(".txt", ".labels", ".names")
        if path.suffix.lower() == ".names" or path.name.lower() in _NAME_LISTS
    ]


def class_names(folder: Folder, declaration: Declaration, homes: list[Path]) -> dict[Path, Names]:
    """Returns the class names for each folder of labels, since LabelImg leaves a list in every one.

    The longest list that applies to a folder counts, and any that contradict it are reported.
    """
    lists = _read_lists(folder, declaration)
    declared = {declaration.path: declaration.names} if declaration.names else {}
    every = {path: names for own in lists.values() for path, names in own.items()}
    chosen: dict[Path, Names] = dict.fromkeys(homes)
    for home in chosen if declared or every else ():
        nearest = next(filter(None, map(lists.get, (home, *home.parents))), {})
        candidates = (declared | nearest) or every
        source, longest = max(candidates.items(), key=lambda item: len(item[1]))
        if not longest:
            folder.report(source, "lists no class", fatal=True)
        for path, names in candidates.items():
            if any(a and b and a != b for a, b in zip(names, longest, strict=False)):
                message = f"lists other classes than {folder.show(source)}; keep the right one"
                folder.report(path, message, fatal=True)
        chosen[home] = longest
    return chosen


def _read_lists(folder: Folder, declaration: Declaration) -> dict[Path, dict[Path, list[str]]]:
    """Returns the lists of class names by their folder and file, and reports the damaged ones."""
    lists: dict[Path, dict[Path, list[str]]] = defaultdict(dict)
    notes = {p.parent: p for p in folder.with_suffix(".json") if p.name.lower() == "notes.json"}
    paths = name_list_files(folder)
    for path in [p for p in paths if fold(p.name) == fold(declaration.names_file)] or paths:
        source = path
        try:
            names = _read_list(path, set(declaration.names or ()))
            if path.parent in notes and path.name.lower() == "classes.txt":
                source = notes[path.parent]
                numbered = _numbered_by_notes(names, source)
                source, names = (path, names) if numbered == names else (source, numbered)
            lists[path.parent][source] = names
        except FileError as error:
            folder.report(source, str(error), fatal=True)
    return lists


def _read_list(path: Path, known: set[str]) -> list[str]:
    """Returns the names in a class list, without comments. A line in `known` is always a name."""
    lines = [tidy(line) for line in read_lines(path)]
    names = [line for line in lines if line in known or not _COMMENT.fullmatch(line)] or lines
    if len(names) < len(lines):
        names = [name for name in names if name != "#" or name in known]
    bare = [name if name in known else _REMARK.sub("", name) for name in names]
    if _are_garbled(bare):
        raise FileError(f"holds {bare[0]!r}, so it seems not to be Unicode text; save it as UTF-8")
    return bare if len(set(bare)) == len(set(names)) else names


def _are_garbled(names: list[str]) -> bool:
    """Returns whether names look like East Asian text that was wrongly decoded as UTF-8.

    A few such words can be valid UTF-8, and then appear as stray letters of no single script.

    >>> _are_garbled(["猫".encode("gbk").decode()]), _are_garbled(["кот"]), _are_garbled(["été"])
    (True, False, False)
    """
    text = "".join(names)
    if not text or not all("\x80" <= char < "\u0800" for char in text):
        return False
    scripts = {unicodedata.name(char, "?").split()[0] for char in text}
    return len(scripts) > 1 or not scripts & {"ARABIC", "ARMENIAN", "CYRILLIC", "GREEK", "HEBREW"}


def _numbered_by_notes(names: list[str], path: Path) -> list[str]:
    """Returns the class names at the ids that Label Studio's `notes.json` gives them.

    Its label files use those ids, which the order of `classes.txt` need not follow.
    """
    categories = read_json(path, _Notes, "Label Studio's notes").categories
    by_id = {category.id: tidy(str(category.name)) for category in categories}
    if len(by_id) < len(categories) or not all(0 <= id_ < MAX_CLASSES for id_ in by_id):
        raise FileError(f"each category needs an id of its own, from 0 to {MAX_CLASSES - 1:,}")
    if by_id and set(by_id.values()) == set(names):
        return [by_id.get(id_, "") for id_ in range(max(by_id) + 1)]
    if list(by_id) == list(range(len(by_id))):
        return names  # renamed or added to since the export
    raise FileError("lists other classes than classes.txt; keep the right one")
