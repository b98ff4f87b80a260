"""Reads and writes a run's folder, on a disk or in a Google Cloud Storage bucket.

A bucket holds objects and no folders. It has no locks, cannot append, and renames by copying.
"""

import contextlib
import functools
import importlib.util
import os
import re
import tempfile
from collections.abc import Iterator
from typing import Literal

import fsspec.config
from etils import epath

from ssd_jax.core.errors import UserError, how_to_install

# Where TensorFlow is installed, etils would import it and use its client, which fails differently.
os.environ.setdefault("EPATH_USE_TF", "0")


def is_remote(run: str | os.PathLike[str]) -> bool:
    """Returns whether a path is in a bucket."""
    return "://" in os.fspath(run)


def run_folder(run: str | os.PathLike[str]) -> epath.Path:
    """Returns the absolute path of a folder that a user named. A bucket must be reachable."""
    if not is_remote(run):
        return epath.Path(run).expanduser().resolve()
    _connect(os.fspath(run))
    return epath.Path(run)


def names_in(folder: epath.Path) -> set[str]:
    """Returns the names in a folder, and none if it is missing, as an empty one is in a bucket."""
    try:
        names = {path.name for path in folder.iterdir()}
    except FileNotFoundError:
        return set()
    # "Create folder" in Google's console makes an object that is listed under the folder's name.
    return {name for name in names if name != folder.name or (folder / name).exists()}


@contextlib.contextmanager
def on_disk(folder: epath.Path, mode: Literal["read", "write"]) -> Iterator[epath.Path]:
    """Yields a local path for a folder: itself, or a temporary one if the folder is in a bucket.

    That is downloaded before the block for reading, or uploaded after it for writing.
    """
    if not is_remote(folder):
        yield folder
        return
    with tempfile.TemporaryDirectory() as temporary:
        local = epath.Path(temporary) / folder.name
        if mode == "read":
            copy_folder(folder, local)
        yield local
        if mode == "write":
            copy_folder(local, folder)


def copy_folder(source: epath.Path, target: epath.Path) -> None:
    """Copies a tree. Either end may be in a bucket, and a target on a disk must be new."""
    if not is_remote(target):
        target.mkdir()
    for name in names_in(source):
        if (source / name).is_dir():
            copy_folder(source / name, target / name)
        else:
            (target / name).write_bytes((source / name).read_bytes())


@functools.cache
def _connect(run: str) -> None:
    """Checks a bucket's path, and that its client is installed and can reach it."""
    # The client would take wildcards for a pattern, and delete in other runs' folders.
    if not re.fullmatch(r"gs://[\w.-]+(/[^*?\[\]#]*)?", run):
        raise UserError(f"{run} must be a folder, or gs://BUCKET/FOLDER without any of *?[]#.")
    if not importlib.util.find_spec("gcsfs"):
        raise UserError(f"{run} is in a bucket. {how_to_install('gcs')}")
    # Other processes write there too, so no listing may be remembered.
    fsspec.config.conf.setdefault("gcs", {})["use_listings_cache"] = False
    try:
        epath.Path(run).exists()
    except Exception as error:  # of the client, of Google's libraries or of the network
        raise UserError(
            f"Cannot reach {run}: {error}\n"
            "Outside Google Cloud, sign in with gcloud auth application-default login."
        ) from error
