"""Recognizes the files that `predict` wrote, so that they are not read as data or as its input."""

import contextlib
import json
import logging
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Literal

import msgspec

from ssd_jax.data.discovery.files import (
    IMAGE_SUFFIXES,
    MAX_INDEX_BYTES,
    FileError,
    peek,
    read_bytes,
)
from ssd_jax.data.sizes import group_by
from ssd_jax.data.text import printable

log = logging.getLogger(__name__)

DRAWN_SIGNATURE = b"drawn by ssd-jax predict"  # a JPEG's comment
RESULTS_INDEX = "detections_index.json"
DEVKIT_RESULTS = "comp4_det_test_"  # how each file's name begins
RECEIPTS = ".ssd-jax"  # the hidden folder that lists what was written, in a receipt for each format
LABELS = "labels"  # the kind of receipt that all the formats of pre-labels share


class Receipt(msgspec.Struct):
    """What one `predict` command wrote. It holds hashes, so it gives away no path or password."""

    command: str  # a hash of the detector and the options
    files: dict[str, str]  # a hash of each file, by its name below the folder
    sources: dict[str, int] = {}  # the number of images of each source, by its hash
    version: Literal[1] = 1

    def write(self, folder: Path, kind: str) -> None:
        """Stores this as the folder's receipt for one kind of output."""
        (folder / RECEIPTS).mkdir(exist_ok=True)
        content = json.dumps(msgspec.structs.asdict(self), indent=0)
        (folder / RECEIPTS / f"{kind}.json").write_text(content)


def read_receipts(folder: Path) -> dict[str, Receipt]:
    """Returns a folder's receipts by kind.

    One that is damaged, or names a file outside the folder, is skipped. The files that it lists
    then count as the user's own.
    """
    receipts = {}
    for path in (folder / RECEIPTS).glob("*.json"):
        with contextlib.suppress(FileError, RecursionError, ValueError):
            # msgspec's own parser refuses the escapes of a file name that is not valid Unicode.
            receipt = msgspec.convert(json.loads(read_bytes(path, MAX_INDEX_BYTES)), Receipt)
            if not any(name.anchor or ".." in name.parts for name in map(PurePath, receipt.files)):
                receipts[path.stem] = receipt
    return receipts


def drawn_by_us(path: Path) -> bool:
    """Returns whether a file is a JPEG on which `predict` drew its detections."""
    return DRAWN_SIGNATURE.decode() in peek(path, 1024)


def find_outputs(files: Sequence[Path], root: Path) -> set[Path]:
    """Returns those of the files below `root` that `predict` wrote."""
    results, labels = _outputs(files, root)
    return results.union(*labels.values()).intersection(files)


def without_outputs(files: Sequence[Path], root: Path) -> list[Path]:
    """Returns the files without `predict`'s results, and without its pre-labels in subfolders.

    Nobody may have checked those pre-labels yet. Images with drawn boxes stay if there are no other
    images, because then they are what was labelled.
    """
    dropped, labels = _outputs(files, root)
    for folder in sorted(labels.keys() - {root}):
        dropped |= labels[folder]
        note = f"Left out the pre-labels in {folder}. To read them, name that folder as the data, "
        log.warning("%s", printable(f"{note}or delete {folder / RECEIPTS} once they are checked."))
    if not dropped:
        return list(files)
    images = [path for path in files if path.suffix.lower() in IMAGE_SUFFIXES]
    if dropped.issuperset(images):
        dropped -= {path for path in images if drawn_by_us(path)}
    return [path for path in files if path not in dropped]


def _outputs(files: Sequence[Path], root: Path) -> tuple[set[Path], dict[Path, set[Path]]]:
    """Returns the result files that `predict` wrote, and its pre-label files by their folder."""
    folders = group_by(files, lambda path: path.parts[:-1])
    results = {path for paths in folders.values() for path in _signed(paths)}
    labels = {}
    depth = len(root.parts)
    homes = {Path(*home[:end]) for home in folders for end in range(depth, len(home) + 1)}
    for folder in homes:  # from the root down to each folder that has files
        for kind, receipt in read_receipts(folder).items():
            listed = {folder / name for name in receipt.files}
            if kind == LABELS:
                labels[folder] = listed
            else:  # a photograph may have taken the place of a drawn image
                results |= {p for p in listed - results if p.suffix != ".jpg" or drawn_by_us(p)}
    return results, labels


def _signed(paths: Sequence[Path]) -> list[Path]:
    """Returns the files of one folder whose name or JPEG comment shows that `predict` wrote them.

    This finds results that were copied without their receipt.
    """
    named = [p for p in paths if p.name == RESULTS_INDEX or p.name.startswith(DEVKIT_RESULTS)]
    jpegs = [path for path in paths if path.name.endswith(".jpg")]
    if any(map(drawn_by_us, jpegs[:1] + jpegs[-1:])):  # opening every image would be slow
        return [*named, *filter(drawn_by_us, jpegs)]
    return named
