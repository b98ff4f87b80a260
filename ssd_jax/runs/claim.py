"""Lets only one process at a time write to a run's folder."""

import contextlib
import uuid

import filelock
from etils import epath

from ssd_jax.core.errors import UserError
from ssd_jax.runs.folders import is_remote, names_in, run_folder
from ssd_jax.runs.record import RECORD, TRAINED_ON


def claim(run: epath.Path) -> contextlib.AbstractContextManager[object]:
    """Takes a new folder or a run's for writing, and returns the context that holds its lock.

    On a disk, the lock refuses a second process, and is released when the first one ends. A bucket
    has no locks, so there the later process wins: see `take_over`.
    """
    run = run_folder(run)
    names = {name for name in names_in(run) if not name.startswith(".")}
    if RECORD not in names and names - {TRAINED_ON}:
        raise UserError(f"{run} holds files and is not a run. Choose a new or empty folder.")
    if is_remote(run):
        try:
            (run / ".lock").write_bytes(b"")  # it locks nothing, but shows that writing works
        except Exception as error:  # the client's HTTP errors are no OSError
            raise UserError(
                f"Cannot write to {run}. Does the bucket exist, and may you write to it? ({error})"
            ) from error
        return contextlib.nullcontext()
    run.mkdir(parents=True, exist_ok=True)
    try:
        return filelock.FileLock(run / ".lock").acquire(0)
    except filelock.Timeout:
        raise UserError(f"Another process is writing to {run}.") from None


def take_over(run: epath.Path) -> str:
    """Marks this process as the run's writer, and returns the token for `confirm_writer`.

    It comes just before the first write, so that a command that is refused disturbs no running one.
    """
    token = uuid.uuid4().hex
    (run / ".writer").write_text(token)
    return token


def confirm_writer(run: epath.Path, token: str | None) -> None:
    """Raises a `UserError` if another process has taken the run over since this token was made."""
    if (run / ".writer").read_text() != token:
        raise UserError(f"Another process has taken over {run}.")
