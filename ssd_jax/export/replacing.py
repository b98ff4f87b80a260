"""An export replaces an earlier one of the same run, and any other file only on request."""

import hashlib
import mmap
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ssd_jax.core.errors import UserError
from ssd_jax.models.network import Weights
from ssd_jax.runs.folders import run_folder
from ssd_jax.runs.model_files import HUB_PREFIX, Run


def stamp_of(run: Run) -> str:
    """What each format stores to tell its run. It is a hash, since a path names a user."""
    return _stamp([os.fsencode(run if os.fspath(run).startswith(HUB_PREFIX) else run_folder(run))])


def stamp_of_weights(weights: Weights) -> str:
    """For a detector whose run is not known."""
    return _stamp(np.asarray(weights[name]).tobytes() for name in sorted(weights))


def has_stamp(path: Path, stamp: str) -> bool:
    """Whether this is a file that was exported with this stamp."""
    if not (path.is_file() and path.stat().st_size):
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(stamp.encode()) >= 0


def require_free(path: Path, stamp: str, overwrite: bool) -> None:
    """Refuses a path where writing would lose something."""
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name a file to write.")
    if path.exists() and path.stat().st_size and not (overwrite or has_stamp(path, stamp)):
        raise UserError(
            f"{path} exists, and is no export of this run. Choose another name, or replace it with"
            " --overwrite."
        )


def _stamp(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return f"ssd-jax export {digest.hexdigest()[:16]}"
