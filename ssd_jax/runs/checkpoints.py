"""Saves and restores a run's checkpoints, which Orbax writes atomically to `checkpoints/STEP`.

They hold plain arrays with no sharding, so that any number of devices can open them. Orbax always
works on a disk, and a bucket gets a copy of the same files, so a run can move between the two.
"""

import contextlib
import logging
import os
import shlex
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from ssd_jax.core.errors import UserError
from ssd_jax.runs.folders import copy_folder, is_remote, names_in, on_disk, run_folder
from ssd_jax.runs.model_files import is_model_file

# A bucket cannot create a folder atomically, so a file with this suffix marks an incomplete one.
_UNFINISHED = ".unfinished"

log = logging.getLogger(__name__)


class Checkpoint(NamedTuple):
    """The state after `step` steps, as NumPy arrays by name."""

    step: int
    weights: dict[str, Any]
    optimizer: dict[str, Any]


def saved_steps(run: str | os.PathLike[str]) -> list[int]:
    """Returns the steps that have a complete checkpoint, oldest first."""
    if is_model_file(run):
        raise UserError(
            f"{run} is a model file, which has no checkpoints to choose from or to go on from."
            f" To train on from its weights, pass --init={shlex.quote(os.fspath(run))}"
        )
    names = names_in(_folder(run))
    steps = filter(str.isdecimal, names)
    return sorted(int(step) for step in steps if step + _UNFINISHED not in names)


def save(run: str | os.PathLike[str], checkpoint: Checkpoint, kept: int = 3) -> None:
    """Writes a checkpoint, and only then deletes all but the newest `kept`."""
    folder = _folder(run)
    _delete_unfinished(folder)
    path = folder / str(checkpoint.step)
    tree = {"weights": checkpoint.weights, "optimizer": checkpoint.optimizer}
    if path.exists():
        raise FileExistsError(f"{path} exists already.")
    with _unfinished(path), on_disk(path, "write") as local, _checkpointer() as checkpointer:
        checkpointer.save(local, tree | {"checksum": _checksum(tree)})
    for step in saved_steps(run)[:-kept]:
        _delete(folder / str(step))


def restore(run: str | os.PathLike[str], step: int | None = None) -> Checkpoint | None:
    """Returns the checkpoint of `step`, or else the newest undamaged one, or None if there is none.

    Each damaged checkpoint that is passed over is named in a warning.
    """
    steps = saved_steps(run)
    if step is not None:
        if step not in steps:
            kept = ", ".join(map(str, steps)) or "none"
            raise UserError(f"{run} has no checkpoint of step {step}. It has: {kept}.")
        return _read(run, step)
    for newest in reversed(steps):
        try:
            return _read(run, newest)
        except UserError as damage:
            log.warning("%s. It is passed over.", damage)
    if steps:  # the fault is then more likely the file system's, and may pass
        raise UserError(f"No checkpoint in {_folder(run)} can be read. Delete it to start again.")
    return None


def set_aside_after(run: str | os.PathLike[str], step: int) -> None:
    """Renames later, damaged checkpoints, so that they can neither block a save nor be pruned."""
    folder = _folder(run)
    for damaged in (later for later in saved_steps(run) if later > step):
        copies = sum(name.startswith(f"{damaged}.damaged") for name in names_in(folder))
        path, aside = folder / str(damaged), folder / f"{damaged}.damaged{copies or ''}"
        if is_remote(path):
            copy_folder(path, aside)
            _delete(path)
        else:
            path.rename(aside)


def _folder(run: str | os.PathLike[str]) -> epath.Path:
    return run_folder(run) / "checkpoints"


def _read(run: str | os.PathLike[str], step: int) -> Checkpoint:
    path = _folder(run) / str(step)
    with on_disk(path, "read") as local:  # a download that fails says nothing of the checkpoint
        try:
            with _checkpointer() as checkpointer:
                tree = checkpointer.restore(local)
            if tree.pop("checksum") != _checksum(tree):
                raise ValueError("its checksum is wrong")
            return Checkpoint(step, tree["weights"], tree["optimizer"])
        except Exception as error:  # Orbax and TensorStore report damage under many types
            raise UserError(f"The checkpoint {path} is damaged: {error!s:.200}") from error


@contextlib.contextmanager
def _unfinished(path: epath.Path) -> Iterator[None]:
    """Marks a checkpoint in a bucket as unfinished during the block, and for good if that fails."""
    marker = path.with_name(path.name + _UNFINISHED)
    if is_remote(path):
        marker.write_bytes(b"")
    yield
    marker.unlink(missing_ok=True)


def _delete(path: epath.Path) -> None:
    with _unfinished(path):
        path.rmtree()


def _delete_unfinished(folder: epath.Path) -> None:
    """Deletes what interrupted saves have left in the folder of checkpoints."""
    for name in names_in(folder):
        if name.endswith(_UNFINISHED):
            (folder / name.removesuffix(_UNFINISHED)).rmtree(missing_ok=True)
            (folder / name).unlink()
        elif ".orbax-checkpoint-tmp" in name:
            (folder / name).rmtree()


def _checkpointer() -> ocp.Checkpointer:
    # Every host has all of the state, so one reads or writes without waiting for the others.
    host = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _checksum(tree: Any) -> int:
    """Returns a CRC of all arrays, since the storage format does not notice every flipped bit."""
    checksum = 0
    for array in jax.tree.leaves(tree):
        checksum = zlib.crc32(np.ravel(array).view(np.uint8).data, checksum)
    return checksum
