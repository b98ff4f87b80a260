"""Gives images short, unique names."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from ssd_jax.data.sizes import group_by


def short_names(keys: Sequence[str]) -> list[str]:
    """Returns a unique name for each path: its stem, after any folders that tell namesakes apart.

    >>> short_names(["images/train/a", "images/train/b", "images/val/b", "../c", "../c"])
    ['a', 'train/b', 'val/b', 'c', 'c~2']
    """
    names: dict[str, str] = {}
    for stem, group in group_by(keys, lambda key: key.rpartition("/")[2]).items():
        paths = {key: key.split("/")[:-1] for key in group}
        useless = set(paths[group[0]]).intersection(*paths.values()) | {"", ".", ".."}
        for key, folders in paths.items():
            names[key] = "/".join([*(name for name in folders if name not in useless), stem])
    return _numbered([names[key] for key in keys])


def output_names(paths: Sequence[Path]) -> dict[Path, str]:
    """Returns a unique name for each image's result files: its stem, with folders where needed.

    Unlike `short_names`, these stay distinct on a file system that ignores case.

    >>> paths = [Path(path) for path in ("/a/x.jpg", "/a/x.png", "/b/x.jpg", "/b/y.jpg")]
    >>> list(output_names(paths).values())
    ['a/x', 'a/x~2', 'b/x', 'y']
    """
    groups = group_by(paths, lambda path: path.stem.casefold())
    names: dict[Path, str] = {}
    for twins in sorted(groups.values(), key=len):
        root = os.path.commonpath([path.parent for path in twins])
        names |= {path: path.relative_to(root).with_suffix("").as_posix() for path in twins}
    unique = dict(zip(names, _numbered(names.values(), str.casefold), strict=True))
    return {path: unique[path] for path in paths}


def _numbered(names: Iterable[str], spelling: Callable[[str], str] = str) -> list[str]:
    """Returns the names, with `~2`, `~3` and so on after those whose `spelling` is taken."""
    unique: dict[str, str] = {}
    copies: dict[str, int] = defaultdict(lambda: 1)
    for stem in names:
        name = stem
        while spelling(name) in unique:
            copies[stem] += 1
            name = f"{stem}~{copies[stem]}"
        unique[spelling(name)] = name
    return list(unique.values())
