"""Reads the JSON files of COCO, LabelMe and Label Studio."""

from pathlib import Path
from typing import TypeVar

from ssd_jax.data.discovery import files

T = TypeVar("T")


def read_json(path: Path, schema: type[T], kind: str, limit: int = files.MAX_ANNOTATION_BYTES) -> T:
    """Returns the fields that `schema` names, or raises a `FileError` with the first cause."""
    try:
        return files.read_json(path, schema, kind, limit)
    except files.FileError:
        files.read_text(path, limit)  # to the parser, another encoding looks like wrong syntax
        raise
