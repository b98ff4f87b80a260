"""What a YOLO folder declares about itself: class names, and where its splits are."""

import dataclasses
import re
from pathlib import Path
from typing import Any

import yaml

from ssd_jax.core.errors import UserError
from ssd_jax.data.discovery.files import MIB, FileError, peek, read_lines, read_text
from ssd_jax.data.discovery.folder import Folder, fold, path_parts, split_named
from ssd_jax.data.formats.classes import tidy
from ssd_jax.data.text import printable

YAML_SUFFIXES = (".yaml", ".yml")
MAX_YAML_BYTES = MIB


@dataclasses.dataclass
class Declaration:
    """The content of Ultralytics' `data.yaml` or Darknet's `obj.data`."""

    path: Path
    splits: dict[str, list[str]]  # folders, or lists of images
    base: str = ""  # what the splits' paths start from
    names: list[str] | None = None
    names_file: str = ""
    keypoints: bool = False  # whether rows go on after their box


class _TextLoader(yaml.BaseLoader):
    """Builds only strings, lists and dicts, so nothing runs and a class named `no` stays a name."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise FileError(f"the block from line {node.start_mark.line + 1} has a key twice")
        return mapping


def find_declarations(folder: Folder) -> list[Path]:
    """List the outermost files that could declare the data set, the usual name alone if present."""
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


def read_declaration(folder: Folder) -> Declaration | None:
    paths = find_declarations(folder)
    if len(paths) > 1:
        raise UserError(
            printable(f"Both {paths[0]} and {paths[1]} describe a data set. Pass one as the data.")
        )
    if not paths:
        return None
    return _read_darknet(paths[0]) if paths[0].suffix.lower() == ".data" else _read_yaml(paths[0])


def data_root(path: Path) -> Path:
    """The folder that a YAML file describes: its `path` where that exists, else its own."""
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
    values = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) and "\0" not in item for item in values):
        raise FileError(f"`{key}` must be text, or a list of texts")
    return values


def _class_names(names: Any) -> list[str]:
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
    """Find a split's folder or list, whose path may begin with folders that do not exist here."""
    base, parts = (
        [p for p in path_parts(text) if p not in ("", ".", "..")]
        for text in (declaration.base, entry)
    )
    # `../test/images` must not shrink to `images`, which could be the training images.
    last = max(
        (i for i, part in enumerate(parts) if split_named(part)), default=max(len(parts) - 1, 0)
    )
    tails = [base[i:] + parts for i in range(len(base))] + [parts[i:] for i in range(last + 1)]
    places = [
        *folder.with_suffix(".txt"),
        *{a for home in {image.parent for image in folder.images} for a in (home, *home.parents)},
    ]
    known = {fold(str(place)): place for place in places}
    for tail in tails:
        for start in (declaration.path.parent, folder.root):
            if place := known.get(fold(str(start.joinpath(*tail)))):
                return place
    return None
