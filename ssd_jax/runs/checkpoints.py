"""Checkpoints: `checkpoints/STEP`, written atomically by Orbax.

They hold plain arrays with no sharding, so that any number of devices can open them.
"""

import logging
import os
import zlib
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from ssd_jax.core.errors import UserError

KEPT = 3

log = logging.getLogger(__name__)


class Checkpoint(NamedTuple):
    """The state after `step` steps, as NumPy arrays by name."""

    step: int
    weights: dict[str, Any]
    optimizer: dict[str, Any]


def saved_steps(run: str | os.PathLike[str]) -> list[int]:
    """The steps that have a checkpoint, oldest first."""
    folder = _folder(run)
    paths = folder.iterdir() if folder.exists() else ()
    return sorted(int(path.name) for path in paths if path.name.isdecimal())


def save(run: str | os.PathLike[str], checkpoint: Checkpoint) -> None:
    """Writes a checkpoint, and only then deletes the oldest."""
    folder = _folder(run)
    folder.mkdir(parents=True, exist_ok=True)
    for unfinished in folder.glob("*.orbax-checkpoint-tmp*"):
        unfinished.rmtree()
    tree = {"weights": checkpoint.weights, "optimizer": checkpoint.optimizer}
    with _checkpointer() as checkpointer:
        checkpointer.save(folder / str(checkpoint.step), tree | {"checksum": _checksum(tree)})
    for step in saved_steps(run)[:-KEPT]:
        (folder / str(step)).rmtree()


def restore(run: str | os.PathLike[str], step: int | None = None) -> Checkpoint | None:
    """The checkpoint of `step`, or else the newest that is whole, naming those it passes over."""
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
    for damaged in (later for later in saved_steps(run) if later > step):
        copies = len(list(_folder(run).glob(f"{damaged}.damaged*")))
        (_folder(run) / str(damaged)).rename(_folder(run) / f"{damaged}.damaged{copies or ''}")


def _read(run: str | os.PathLike[str], step: int) -> Checkpoint:
    path = _folder(run) / str(step)
    try:
        with _checkpointer() as checkpointer:
            tree = checkpointer.restore(path)
        if tree.pop("checksum") != _checksum(tree):
            raise ValueError("its checksum is wrong")
        return Checkpoint(step, tree["weights"], tree["optimizer"])
    except Exception as error:  # Orbax and TensorStore report damage under many types
        raise UserError(f"The checkpoint {path} is damaged: {error!s:.200}") from error


def _folder(run: str | os.PathLike[str]) -> epath.Path:
    return epath.Path(run).resolve() / "checkpoints"


def _checkpointer() -> ocp.Checkpointer:
    # Every host has all of the state, so one reads or writes without waiting for the others.
    host = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _checksum(tree: Any) -> int:
    """The storage format does not notice every flipped bit."""
    checksum = 0
    for array in jax.tree.leaves(tree):
        checksum = zlib.crc32(np.ravel(array).view(np.uint8).data, checksum)
    return checksum
