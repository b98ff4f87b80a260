"""What a set of results is computed from, which decides whether it may replace an earlier set."""

import collections
import functools
import hashlib
import os
import uuid
from collections.abc import Mapping
from concurrent.futures import Executor, Future
from pathlib import Path

from ssd_jax.data.prefetch import prefetch
from ssd_jax.results.names import Names


class Origin:
    """The detector, the options and the content of each source, all as hashes.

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
        """The hashes of all sources. This reads every file, so it is computed only on demand."""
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
        name = os.fsencode(self._names[path].label) + b"\0"
        try:
            return file_digest(path, name) if path and path.is_file() else uuid.uuid4().hex
        except OSError:
            return uuid.uuid4().hex


def file_digest(path: Path, prefix: bytes = b"") -> str:
    """Returns a short hash of `prefix` and a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha256(prefix)).hexdigest()[:16]
