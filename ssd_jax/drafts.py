"""Writes a user's files whole or not at all. Which files may be replaced is the caller's to say."""

import contextlib
import errno
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from ssd_jax.core.errors import UserError

UNFINISHED = ".unfinished-"  # how the name of a draft's hidden folder begins

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextlib.contextmanager
def draft_for(folder: Path, obsolete: Iterable[Path] = ()) -> Iterator[Path]:
    """A hidden folder to write in, whose files move into `folder` if the block succeeds.

    They replace files of the same name, and the `obsolete` files below `folder` are deleted. After
    an error or Ctrl-C, `folder` is as it was.
    """
    with contextlib.ExitStack() as stack:
        try:
            missing = [each for each in (folder, *folder.parents) if not each.exists()]
            stack.callback(_remove_if_empty, missing)
            folder.mkdir(parents=True, exist_ok=True)
            hidden = stack.enter_context(tempfile.TemporaryDirectory(prefix=UNFINISHED, dir=folder))
            new, old = Path(hidden, "new"), Path(hidden, "old")
            new.mkdir()
            old.mkdir()
        except OSError as error:
            is_file = isinstance(error, FileExistsError)
            reason = "it is a file, not a folder" if is_file else error.strerror
            raise UserError(f"Cannot write to {folder}: {reason}.") from error
        try:
            yield new
            _publish(new, old, folder, list(obsolete))
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            reason = os.strerror(error.errno)
            raise UserError(f"Cannot write to {folder}: {reason}. It is as it was.") from error


def _publish(new: Path, old: Path, folder: Path, obsolete: list[Path]) -> None:
    moves = list(_moves(new, folder))
    in_the_way = [target for _, target in moves if os.path.lexists(target)]
    if folders := [target for target in in_the_way if target.is_dir()]:
        raise UserError(f"Cannot write {folders[0]}: it is a folder.")
    leaving = dict.fromkeys([*obsolete, *in_the_way])
    moves = [(path, old / str(number)) for number, path in enumerate(leaving)] + moves
    begun = 0
    try:
        for source, target in moves:
            begun += 1
            source.rename(target)
    except BaseException:
        for source, target in reversed(moves[:begun]):
            if not os.path.lexists(source):
                with contextlib.suppress(FileNotFoundError):
                    target.rename(source)
        raise
    homes = {home for path in obsolete for home in path.parents if folder in home.parents}
    _remove_if_empty(sorted(homes, reverse=True))


def _moves(source: Path, target: Path) -> Iterator[tuple[Path, Path]]:
    if source.is_dir() and target.is_dir():
        for child in source.iterdir():
            yield from _moves(child, target / child.name)
    else:
        yield source, target


def _remove_if_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with contextlib.suppress(OSError):
            folder.rmdir()
