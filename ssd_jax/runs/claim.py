"""One writer at a time in a run's folder, and none in a folder that holds something else."""

import contextlib
import os
import uuid
from collections.abc import Callable, Iterator

import filelock
from etils import epath

from ssd_jax.core.errors import UserError
from ssd_jax.runs.record import RECORD, TRAINED_ON


def is_remote(run: str | os.PathLike[str]) -> bool:
    """Whether the folder is in a bucket, where files can be neither locked nor appended to."""
    return "://" in os.fspath(run)


@contextlib.contextmanager
def claim(run: epath.Path) -> Iterator[Callable[[], None]]:
    """Takes a new folder or a run's. Gives a function to call before each write.

    On a disk, a lock refuses the second process, and dies with the first. A bucket has no locks,
    so there the later process wins, and that function raises in the earlier one.
    """
    run.mkdir(parents=True, exist_ok=True)
    names = {path.name for path in run.iterdir() if not path.name.startswith(".")}
    if RECORD not in names and names - {TRAINED_ON}:
        raise UserError(f"{run} holds files and is not a run. Choose a new or empty folder.")
    try:
        lock = (
            contextlib.nullcontext()
            if is_remote(run)
            else filelock.FileLock(run / ".lock").acquire(0)
        )
    except filelock.Timeout:
        raise UserError(f"Another process is writing to {run}.") from None
    token, marked = uuid.uuid4().hex, False

    def confirm() -> None:
        nonlocal marked
        if not marked:  # only now, so that a command that is refused disturbs no running one
            (run / ".writer").write_text(token)
            marked = True
        elif (run / ".writer").read_text() != token:
            raise UserError(f"Another process has taken over {run}.")

    with lock:
        yield confirm
