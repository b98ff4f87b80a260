"""An export replaces an earlier one of the same run, and any other file only on request."""

import hashlib
import mmap
import os
from pathlib import Path

from ssd_jax.core.errors import UserError
from ssd_jax.runs.folders import run_folder
from ssd_jax.runs.model_files import HUB_PREFIX, Run


def stamp_of(run: Run | None) -> str:
    """What each format stores to tell its run. It is a hash, since a path names a user."""
    place = run_folder(run) if run and not os.fspath(run).startswith(HUB_PREFIX) else run or ""
    return f"ssd-jax export {hashlib.sha256(os.fsencode(place)).hexdigest()[:16]}"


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
