"""Writes a user's files whole or not at all, and decides which existing files may be replaced."""

import contextlib
import errno
import mmap
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from ssd_jax.core.errors import UserError

UNFINISHED = ".unfinished-"  # how the name of a draft's hidden folder begins

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def require_replaceable(
    path: Path, signature: str, refusal: str, *, within: int = sys.maxsize, overwrite: bool = False
) -> None:
    """Raises a `UserError` unless writing a file at `path` would lose nothing of the user's.

    A file may be replaced if it is empty, or if its signature shows that we wrote it.

    Args:
        path: The file that is about to be written.
        signature: A regular expression for the text that our own earlier files contain.
        refusal: The end of the error message, which begins with "PATH exists, and ".
        within: How many bytes at the start of the file to search for the signature.
        overwrite: Whether the user has asked to replace any file.
    """
    if not (folder := next(each for each in path.absolute().parents if each.exists())).is_dir():
        raise UserError(f"Cannot write {path}: {folder} is a file, not a folder.")
    if path.exists() and not path.is_file():
        raise UserError(f"{path} exists, and is a folder or a device. Name a file to write.")
    if _has_content(path) and not (overwrite or find_signature(path, signature, within)):
        raise UserError(f"{path} exists, and {refusal}")


def find_signature(path: Path, signature: str, within: int = sys.maxsize) -> str | None:
    """Returns the first match of a regular expression in a file's first bytes, if there is one."""
    if not _has_content(path):
        return None
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        found = re.compile(signature.encode()).search(content, endpos=within)
        return found[0].decode() if found else None


@contextlib.contextmanager
def draft_for(folder: Path, obsolete: Iterable[Path] = ()) -> Iterator[Path]:
    """Yields a hidden folder to write in, whose files move into `folder` if the block succeeds.

    They replace files of the same name, and the `obsolete` files below `folder` are deleted. After
    an error or Ctrl-C, `folder` is as it was.
    """
    with contextlib.ExitStack() as stack:
        try:
            missing = [each for each in (folder, *folder.parents) if not each.exists()]
            stack.callback(_remove_if_empty, missing)
            folder.mkdir(parents=True, exist_ok=True)
            hidden = stack.enter_context(tempfile.TemporaryDirectory(prefix=UNFINISHED, dir=folder))
            new = Path(hidden, "new")
            new.mkdir()
        except OSError as error:
            is_file = isinstance(error, FileExistsError)
            reason = "it is a file, not a folder" if is_file else error.strerror
            raise UserError(f"Cannot write to {folder}: {reason}.") from error
        try:
            yield new
            _publish(new, folder, list(obsolete))
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            reason = os.strerror(error.errno)
            raise UserError(f"Cannot write to {folder}: {reason}. It is as it was.") from error


def _has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def _publish(new: Path, folder: Path, obsolete: list[Path]) -> None:
    """Moves replaced files beside the draft, and the draft into `folder`. An error undoes it."""
    moves = list(_moves(new, folder))
    in_the_way = [target for _, target in moves if os.path.lexists(target)]
    if folders := [target for target in in_the_way if target.is_dir()]:
        raise UserError(f"Cannot write {folders[0]}: it is a folder.")
    leaving = dict.fromkeys([*obsolete, *in_the_way])
    moves = [(path, new.with_name(str(number))) for number, path in enumerate(leaving)] + moves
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
    """Yields the (source, target) renames that merge one tree into another."""
    if source.is_dir() and target.is_dir():
        for child in source.iterdir():
            yield from _moves(child, target / child.name)
    else:
        yield source, target


def _remove_if_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with contextlib.suppress(OSError):
            folder.rmdir()
