"""An export replaces an earlier one of the same run and weights, and other files only on request.

A run that has trained further may no longer hold the weights of its earlier export.
"""

import hashlib
import mmap
import os
import re
from pathlib import Path

from ssd_jax.core.errors import UserError
from ssd_jax.inference.detector import weights_digest
from ssd_jax.models.network import Weights
from ssd_jax.runs.folders import run_folder
from ssd_jax.runs.model_files import HUB_PREFIX, Run

ANY_STAMP = "ssd-jax export "  # how every stamp begins


def stamp_of(weights: Weights, run: Run | None) -> str:
    """Returns what each format stores to tell its origin: a hash, since a path names a user."""
    digest = hashlib.sha256(weights_digest(weights).encode())
    if run:
        digest.update(
            os.fsencode(run if os.fspath(run).startswith(HUB_PREFIX) else run_folder(run))
        )
    return ANY_STAMP + digest.hexdigest()[:16]


def stamp_in(path: Path) -> str:
    """Returns the stamp of an exported file, and an empty string for any other path."""
    if not (path.is_file() and path.stat().st_size):
        return ""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        found = re.search(ANY_STAMP.encode() + b"[0-9a-f]{16}", content)
        return found[0].decode() if found else ""


def require_free(path: Path, stamp: str, overwrite: bool) -> None:
    """Refuses a path where writing would lose something."""
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name a file to write.")
    if (
        path.exists()
        and path.stat().st_size
        and not (overwrite or stamp_in(path).startswith(stamp))
    ):
        raise UserError(
            f"{path} exists, and is no export of this run with these weights. Choose another name,"
            " or replace it with --overwrite."
        )
