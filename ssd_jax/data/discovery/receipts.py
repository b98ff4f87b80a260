"""The hidden list that `predict` leaves of the files that it wrote, one for each format."""

import dataclasses
import json
from pathlib import Path, PurePath

from ssd_jax.data.discovery.files import MAX_INDEX_BYTES, FileError, read_bytes

RECEIPTS = ".ssd-jax"  # their folder
LABELS = "labels"  # the one receipt of every form of pre-labels

_VERSION = 1


@dataclasses.dataclass
class Receipt:
    """Hashes only, so that a folder which is handed on gives away no path or password."""

    command: str  # of the detector and the options
    files: dict[str, str]  # by their names below the folder
    sources: dict[str, int] = dataclasses.field(default_factory=dict)  # the images that each gave

    def write(self, folder: Path, kind: str) -> None:
        (folder / RECEIPTS).mkdir(exist_ok=True)
        with (folder / RECEIPTS / f"{kind}.json").open("w") as file:
            json.dump({"version": _VERSION, **vars(self)}, file, indent=0)


def read_receipts(folder: Path) -> dict[str, Receipt]:
    """A folder's receipts by their kind. A damaged one is none, so its files count as a user's."""
    found = {path.stem: _read(path) for path in (folder / RECEIPTS).glob("*.json")}
    return {kind: receipt for kind, receipt in found.items() if receipt}


def _read(path: Path) -> Receipt | None:
    try:
        content = json.loads(read_bytes(path, MAX_INDEX_BYTES))
        outside = any(name.anchor or ".." in name.parts for name in map(PurePath, content["files"]))
        if content["version"] != _VERSION or outside:
            return None
        sources = {digest: int(n) for digest, n in dict(content.get("sources", {})).items()}
        return Receipt(content["command"], dict(content["files"]), sources)
    except (FileError, KeyError, RecursionError, TypeError, ValueError):
        return None
