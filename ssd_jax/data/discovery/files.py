"""Lists a user's folder and reads its text files, within limits on their size."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from ssd_jax.core.errors import UserError
from ssd_jax.data.text import printable

IMAGE_SUFFIXES = frozenset(
    """.avif .bmp .gif .heic .heif .hif .j2k .jfif .jp2 .jpe .jpeg .jpf .jpg .jpx .mpo .pgm .png
    .ppm .tif .tiff .webp""".split()  # noqa: SIM905
)

MIB = 2**20
MAX_ANNOTATION_BYTES = 16 * MIB  # one image's XML or label file; class names; data.yaml
MAX_INDEX_BYTES = 2048 * MIB  # a file about many images: COCO JSON, or a split's list

_JUNK_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")
_STRING_OR_NAN = re.compile(rb'("[^"\\]*+(?:\\.[^"\\]*+)*+"?)|NaN|-?Infinity')

T = TypeVar("T")


class FileError(Exception):
    """What is wrong with one file. The code that catches it adds the file's name."""


def find_images(folder: Path | str) -> list[Path]:
    """Returns the images in a folder and below it, sorted, without hidden and system files."""
    return [path for path in walk(Path(folder)) if path.suffix.lower() in IMAGE_SUFFIXES]


def walk(folder: Path, _above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yields the files below a folder in sorted order. It follows links, except in a loop."""
    real = folder.resolve()
    if any(ancestor.is_relative_to(real) for ancestor in _above):
        return
    try:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except OSError as error:
        raise UserError(printable(f"Cannot list {folder}: {error.strerror}")) from error
    for entry in entries:
        if entry.name.startswith(".") or entry.name in _JUNK_FOLDERS:
            continue
        path = folder / entry.name
        target = path if entry.is_symlink() else entry  # an entry knows its kind without a stat
        if target.is_dir():
            yield from walk(path, (*_above, real))
        # A dead link is reported when it is read. Reading a pipe or a device would hang.
        elif target.is_file() or not path.exists():
            yield path


def read_bytes(path: Path, limit: int = MAX_ANNOTATION_BYTES) -> bytes:
    """Returns a file's bytes, or raises `FileError` if it is unreadable or larger than `limit`."""
    try:
        if path.stat().st_size > limit:
            raise FileError(f"is past the limit of {limit // MIB:,} MiB for such a file")
        return path.read_bytes()
    except OSError as error:
        raise FileError(f"cannot be read: {error.strerror}") from error


def read_text(path: Path, limit: int = MAX_ANNOTATION_BYTES) -> str:
    """Returns the text of a UTF-8, UTF-16 or UTF-32 file, with or without a byte-order mark."""
    data = read_bytes(path, limit)
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise FileError(f"is not Unicode text (byte {error.start}); save it as UTF-8") from error


def read_json(path: Path, schema: type[T], kind: str, limit: int = MAX_ANNOTATION_BYTES) -> T:
    """Returns the fields of a JSON file that `schema` names, or raises `FileError`.

    `kind` names the expected content in the error. NaN and Infinity, which Python's `json` writes,
    are read as null.
    """
    data = read_bytes(path, limit)
    decode = msgspec.json.Decoder(schema, strict=False).decode
    try:
        encoding = json.detect_encoding(data)
        data = data if encoding == "utf-8" else data.decode(encoding).encode()
        try:
            return decode(data)
        except msgspec.DecodeError:
            if b"NaN" not in data and b"Infinity" not in data:
                raise
        kind += " (NaN and Infinity count as null)"
        return decode(_STRING_OR_NAN.sub(lambda found: found[1] or b"null", data))
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        read_text(path, limit)  # A wrong encoding looks like wrong syntax, so it is reported first.
        expected = kind if isinstance(error, msgspec.ValidationError) else "valid JSON"
        raise FileError(f"is not {expected}: {error}") from error


def read_lines(path: Path, limit: int = MAX_ANNOTATION_BYTES) -> list[str]:
    """Returns the lines of a text file that are not blank, without the space around them."""
    return [line for line in map(str.strip, read_text(path, limit).splitlines()) if line]


def peek(path: Path, size: int = 4096) -> str:
    """Returns the start of a file as text, to guess its kind by, or "" if it cannot be read."""
    try:
        with path.open("rb") as file:
            data = file.read(size)
    except OSError:
        return ""
    return data.decode(json.detect_encoding(data), errors="replace")
