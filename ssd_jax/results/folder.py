"""Which files of the output folder `predict` may replace: its own, as it left them."""

import hashlib
import os
import threading
from collections.abc import Collection, Iterator
from pathlib import Path

from ssd_jax.core.errors import UserError
from ssd_jax.data.discovery.outputs import DEVKIT_RESULTS, RESULTS_INDEX, drawn_by_us
from ssd_jax.data.discovery.receipts import Receipt, read_receipts
from ssd_jax.data.text import printable
from ssd_jax.metrics.results.coco import RESULTS

_NEW_FILE = threading.Lock()


class Shelf:
    """The files of one kind of result in a folder: those that were there, and those to come.

    Args:
        command: Stands for the detector, the sources and the settings.
        overwrite: Whether another command's results may be replaced too.
        sources: The files that are read, with links resolved.
    """

    def __init__(
        self, out: Path, kind: str, command: str, overwrite: bool, sources: Collection[Path]
    ) -> None:
        self._out, self._kind, self._overwrite, self._sources = out, kind, overwrite, sources
        self._receipt = Receipt(command, {})
        self._earlier = dict.fromkeys(self.obsolete())

    def obsolete(self) -> Iterator[Path]:
        """The earlier results, or an error if they must stay. Ask again before deleting them."""
        earlier = read_receipts(self._out).get(self._kind, Receipt("", {}))
        for name, digest in earlier.files.items():
            if not (path := self._out / name).is_file():
                continue
            self._require_no_source(path)
            if _digest(path) != digest:
                raise _refusal(
                    f"{path} has been changed since predict wrote it, and would be lost. "
                    "Move it, or choose another --out."
                )
            if earlier.command != self._receipt.command:
                self._require_request(path)
            yield path

    def claim(self, name: str) -> None:
        """Refuses a name that another file has."""
        if (path := self._out / name) in self._earlier or not os.path.lexists(path):
            return
        self._require_no_source(path)
        if not _is_result(path):
            raise _refusal(f"{path} exists and would be lost. Choose another --out.")
        self._require_request(path)
        self._earlier[path] = None

    def place(self, draft: Path, name: str) -> Path:
        """Where to write a new file."""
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
        """Adds the receipt to the finished files."""
        for name in self._receipt.files:
            self.claim(name)  # a file may have come meanwhile
            self._receipt.files[name] = _digest(draft / name)
        self._receipt.write(draft, self._kind)

    def _require_no_source(self, path: Path) -> None:
        if path.resolve() in self._sources:
            raise _refusal(f"{path} is to be read, and would be lost. Choose another --out.")

    def _require_request(self, path: Path) -> None:
        if not self._overwrite:
            raise _refusal(
                f"{self._out} holds the results of another command or recording, such as "
                f"{path.relative_to(self._out)}. Add --overwrite to replace them, or choose "
                "another --out."
            )


def _is_result(path: Path) -> bool:
    """Whether a file that no receipt lists shows by itself that it is a detector's result."""
    if path.name in (RESULTS, RESULTS_INDEX):
        return path.with_name(RESULTS_INDEX).exists()
    return path.name.startswith(DEVKIT_RESULTS) or drawn_by_us(path)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _refusal(message: str) -> UserError:
    return UserError(printable(message))
