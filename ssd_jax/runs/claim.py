"""Lets only one process at a time write to a run's folder."""

import contextlib
import uuid
from collections.abc import Callable, Iterator

import filelock
from etils import epath

from ssd_jax.core.errors import UserError
from ssd_jax.runs.folders import is_remote, names_in, run_folder
from ssd_jax.runs.record import RECORD, TRAINED_ON


@contextlib.contextmanager
def claim(run: epath.Path) -> Iterator[Callable[[], None]]:
    """Takes a new folder or a run's for writing, and yields a function to call before each write.

    On a disk, a lock refuses a second process, and is released when the first one ends. A bucket
    has no locks, so there the later process wins, and that function raises in the earlier one.
    """
    run = run_folder(run)
    names = {name for name in names_in(run) if not name.startswith(".")}
    if RECORD not in names and names - {TRAINED_ON}:
        raise UserError(f"{run} holds files and is not a run. Choose a new or empty folder.")
    token, marked = uuid.uuid4().hex, False

    def confirm() -> None:
        nonlocal marked
        if not marked:  # only now, so that a command that is refused disturbs no running one
            (run / ".writer").write_text(token)
            marked = True
        elif (run / ".writer").read_text() != token:
            raise UserError(f"Another process has taken over {run}.")

    with _lock(run):
        yield confirm


def _lock(run: epath.Path) -> contextlib.AbstractContextManager[object]:
    """Returns the held lock of a folder on a disk. For a bucket, it only checks write access."""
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
