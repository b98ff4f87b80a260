"""Knows the files that `predict` wrote, which are no data even where they lie among it."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from ssd_jax.data.discovery.files import IMAGE_SUFFIXES

DRAWN_SIGNATURE = b"drawn by ssd-jax predict"  # a JPEG's comment
RESULTS_INDEX = "detections_index.json"
DEVKIT_RESULTS = "comp4_det_test_"  # how each file's name begins


def drawn_by_us(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return DRAWN_SIGNATURE in file.read(1024)
    except OSError:
        return False


def without_outputs(files: Iterable[Path]) -> list[Path]:
    """Drop result files, and drawn pictures, which would be taken for the images they show."""
    kept = [p for p in files if p.name != RESULTS_INDEX and not p.name.startswith(DEVKIT_RESULTS)]
    folders = defaultdict(list)
    for path in kept:
        if path.name.endswith(".jpg"):
            folders[path.parts[:-1]].append(path)
    drawn = {
        path
        for paths in folders.values()
        if drawn_by_us(paths[0]) or drawn_by_us(paths[-1])  # opening every image would be slow
        for path in paths
        if drawn_by_us(path)
    }
    if drawn and any(p.suffix.lower() in IMAGE_SUFFIXES and p not in drawn for p in kept):
        return [path for path in kept if path not in drawn]
    return kept
