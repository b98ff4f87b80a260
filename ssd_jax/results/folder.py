"""Decides which files of the output folder `predict` may replace: its own, if unchanged."""

import collections
import contextlib
import functools
import hashlib
import os
import threading
import uuid
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor, Future
from pathlib import Path

from ssd_jax.core.errors import UserError
from ssd_jax.data.discovery.outputs import (
    DEVKIT_RESULTS,
    RESULTS_INDEX,
    Receipt,
    drawn_by_us,
    read_receipts,
)
from ssd_jax.data.prefetch import prefetch
from ssd_jax.data.text import count, printable
from ssd_jax.metrics.result_writers import RESULTS
from ssd_jax.results.names import Names

_NEW_FILE = threading.Lock()


class Origin:
    """Hashes of what results are computed from: the detector, the options and each source.

    Args:
        command: A hash of the detector's weights and settings, and of the options.
        names: The names of each file, and of a camera under None.
    """

    def __init__(self, command: str, names: Mapping[Path | None, Names]) -> None:
        self.command, self._names = command, names
        self.files = {path.resolve() for path in names if path}
        self._digests: dict[Path | None, Future[str]] = {}
        self._images: collections.Counter[Path | None] = collections.Counter()

    @functools.cached_property
    def present(self) -> set[str]:
        """Returns the hashes of all sources. It reads every file, so it runs only on demand."""
        return set(prefetch(self._digest, self._names, ahead=16))

    def count_image(self, path: Path | None, pool: Executor) -> None:
        """Counts one result of a source, and hashes a new source while the system has it cached."""
        if path not in self._digests:
            self._digests[path] = pool.submit(self._digest, path)
        self._images[path] += 1

    def image_counts(self) -> dict[str, int]:
        """Returns how many images or frames each source has given, by the source's hash."""
        return {self._digests[path].result(): number for path, number in self._images.items()}

    def _digest(self, path: Path | None) -> str:
        """Returns a hash of a file's name and bytes. What cannot be read again gets a new one."""
        with contextlib.suppress(OSError):
            if path and path.is_file():
                return file_digest(path, os.fsencode(self._names[path].label) + b"\0")
        return uuid.uuid4().hex


def file_digest(path: Path, prefix: bytes = b"") -> str:
    """Returns a short hash of `prefix` and a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha256(prefix)).hexdigest()[:16]


class ResultSet:
    """The files of one kind of result in a folder: the earlier ones, and those being written.

    Earlier results are replaced unasked only if the new ones include them: the detector and the
    options are the same, and every earlier source is read again with the same content.

    Args:
        origin: What the new results are computed from.
        overwrite: Whether any other results may be replaced too.
    """

    def __init__(self, out: Path, kind: str, origin: Origin, overwrite: bool) -> None:
        self._out, self._kind, self._origin, self._overwrite = out, kind, origin, overwrite
        self._receipt = Receipt(origin.command, {})
        self._earlier = dict.fromkeys(self.obsolete())

    def obsolete(self) -> Iterator[Path]:
        """Yields the files of the earlier results, or raises if they must not be replaced.

        Call it again just before deleting them, since a file may have changed meanwhile.
        """
        earlier = read_receipts(self._out).get(self._kind, Receipt("", {}))
        paths = {self._out / name: digest for name, digest in earlier.files.items()}
        paths = {path: digest for path, digest in paths.items() if path.is_file()}
        for path, digest in paths.items():
            self._require_no_source(path)
            if file_digest(path) != digest:
                raise _refusal(
                    f"{path} has been changed since predict wrote it, and would be lost. "
                    "Move it, or choose another --out."
                )
        if paths and not self._overwrite and (whose := self._not_repeated(earlier)):
            raise self._other_results(whose, next(iter(paths)))
        yield from paths

    def claim(self, name: str) -> None:
        """Refuses a file name that is taken by a file which must not be replaced."""
        if (path := self._out / name) in self._earlier or not os.path.lexists(path):
            return
        self._require_no_source(path)
        if not _is_result(path):
            raise _refusal(f"{path} exists and would be lost. Choose another --out.")
        if not self._overwrite:
            raise self._other_results("another command", path)
        self._earlier[path] = None

    def place(self, draft: Path, name: str) -> Path:
        """Returns the path in the draft at which to write a file, and lists it in the receipt."""
        self.claim(name)
        path = draft / name
        with _NEW_FILE:
            if path.exists():
                raise _refusal(f"Two formats would both write {name}. Give each its own --out.")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
            self._receipt.files[name] = ""
        return path

    def seal(self, draft: Path) -> None:
        """Writes the receipt, with the hashes of the finished files and of their sources."""
        for name in self._receipt.files:
            self.claim(name)  # a file may have come meanwhile
            self._receipt.files[name] = file_digest(draft / name)
        self._receipt.sources = self._origin.image_counts()
        self._receipt.write(draft, self._kind)

    def _not_repeated(self, earlier: Receipt) -> str | None:
        """Returns a phrase for the earlier results that the new ones would lack, or None."""
        if earlier.command != self._origin.command:
            return "other weights or options"
        if now := self._receipt.sources:  # known once the results are sealed
            lost = sum(now.get(source, 0) < images for source, images in earlier.sources.items())
            return f"{count(lost, 'source')} that could not be read again" if lost else None
        lost = len(earlier.sources.keys() - self._origin.present)
        return count(lost, "other or changed source") if lost else None

    def _require_no_source(self, path: Path) -> None:
        if path.resolve() in self._origin.files:
            raise _refusal(f"{path} is to be read, and would be lost. Choose another --out.")

    def _other_results(self, whose: str, example: Path) -> UserError:
        return _refusal(
            f"{self._out} holds the results of {whose}, so {example.relative_to(self._out)} and "
            "any others of its format would be lost. Choose another --out, or add --overwrite to "
            "replace them."
        )


def _is_result(path: Path) -> bool:
    """Returns whether a file that no receipt lists is recognizable as a detector's result."""
    if path.name in (RESULTS, RESULTS_INDEX):
        return path.with_name(RESULTS_INDEX).exists()
    return path.name.startswith(DEVKIT_RESULTS) or drawn_by_us(path)


def _refusal(message: str) -> UserError:
    return UserError(printable(message))
