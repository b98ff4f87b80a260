"""Chooses the names under which each file or camera appears in the results."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from ssd_jax.data.discovery.folder import fold
from ssd_jax.data.discovery.names import output_names

# A leading dot hides a file, and in a list of names a leading # starts a comment.
_UNSAFE = re.compile(r'[/\\:*?"<>|\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]|^[.#\s]|\s$')
_LONGEST = 200  # bytes, of the 255 that file systems allow
_NAME_LISTS = ("classes", "labels")  # a YOLO label file of this name would pass for one
_FRAME = re.compile(r"(.*)_[0-9]{6,}")


class Names(NamedTuple):
    """The names of one source, for tables and for files."""

    label: str  # in a table: its path from the folder that holds all the sources
    nested: str  # for a file: its stem, after the folders that tell it from its namesakes
    stem: str  # the same without folders, for tools that need all files in one folder


def name_files(paths: Sequence[Path], root: Path, numbered: Collection[Path]) -> list[Names]:
    """Returns each file's names, which stay distinct on a file system that ignores case.

    The `numbered` files have frames, called NAME_000012, which must not collide with other names.

    >>> paths = [Path(path) for path in ("/a/x.jpg", "/b/x.jpg", "/b/v.mp4", "/b/v_000001.jpg")]
    >>> [names.stem for names in name_files(paths, Path("/"), numbered=[paths[2]])]
    ['a_x', 'b_x', 'v~2', 'v_000001']
    """
    nested = output_names(paths)
    wanted = {path: _safe(name) for path, name in nested.items()}
    like_frames = {found[1] for stem in wanted.values() if (found := _FRAME.fullmatch(fold(stem)))}
    taken, stems = set(_NAME_LISTS), {}
    for path in sorted(paths, key=lambda path: wanted[path] != path.stem):  # own names first
        stem, copies = wanted[path], 1
        while fold(stem) in taken or (path in numbered and fold(stem) in like_frames):
            copies += 1
            stem = f"{wanted[path]}~{copies}"
        taken.add(fold(stem))
        stems[path] = stem
    return [Names(path.relative_to(root).as_posix(), nested[path], stems[path]) for path in paths]


def name_camera(name: str) -> Names:
    """Returns the names of a camera, which is always the only source.

    >>> name_camera("rtsp://door.invalid").stem
    'rtsp_door.invalid'
    """
    stem = re.sub("_+", "_", _safe(name)).strip("_")
    return Names(name, stem, stem)


def _safe(name: str) -> str:
    return os.fsencode(_UNSAFE.sub("_", name))[:_LONGEST].decode(errors="ignore")
