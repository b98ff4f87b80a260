"""Receipts: the hidden lists of the files that `predict` wrote to a folder, one for each format."""

import dataclasses
import json
from pathlib import Path, PurePath

from ssd_jax.data.discovery.files import MAX_INDEX_BYTES, FileError, read_bytes

RECEIPTS = ".ssd-jax"  # the hidden folder that holds the receipts
LABELS = "labels"  # the kind of receipt that all the formats of pre-labels share

_VERSION = 1


@dataclasses.dataclass
class Receipt:
    """What one `predict` command wrote. It holds hashes, so it gives away no path or password."""

    command: str  # a hash of the detector and the options
    files: dict[str, str]  # a hash of each file, by its name below the folder
    sources: dict[str, int] = dataclasses.field(default_factory=dict)  # images, by source's hash

    def write(self, folder: Path, kind: str) -> None:
        """Stores this as the folder's receipt for one kind of output."""
        (folder / RECEIPTS).mkdir(exist_ok=True)
        with (folder / RECEIPTS / f"{kind}.json").open("w") as file:
            json.dump({"version": _VERSION, **vars(self)}, file, indent=0)


def read_receipts(folder: Path) -> dict[str, Receipt]:
    """Returns a folder's receipts by kind.

    A damaged one is skipped, so the files that it lists count as the user's own.
    """
    found = {path.stem: _read(path) for path in (folder / RECEIPTS).glob("*.json")}
    return {kind: receipt for kind, receipt in found.items() if receipt}


def _read(path: Path) -> Receipt | None:
    """Returns a receipt, or None if it is damaged or names a file outside its folder."""
    try:
        content = json.loads(read_bytes(path, MAX_INDEX_BYTES))
        outside = any(name.anchor or ".." in name.parts for name in map(PurePath, content["files"]))
        if content["version"] != _VERSION or outside:
            return None
        sources = {digest: int(n) for digest, n in dict(content.get("sources", {})).items()}
        return Receipt(content["command"], dict(content["files"]), sources)
    except (FileError, KeyError, RecursionError, TypeError, ValueError):
        return None
