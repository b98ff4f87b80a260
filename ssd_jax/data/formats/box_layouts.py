"""The three ways to write a box as four numbers, and which of them a file's numbers fit."""

import itertools
from collections.abc import Mapping

import numpy as np

from ssd_jax.data.example import Example, Problem
from ssd_jax.data.formats.records import Box, Reading, Record
from ssd_jax.data.options import BoxLayout, ReadOptions, setting

MEANINGS: dict[BoxLayout, str] = {
    "corners": "two corners (xmin, ymin, xmax, ymax)",
    "corner-size": "a corner and a size (xmin, ymin, width, height)",
    "centre-size": "a centre and a size (x, y, width, height)",
}

_SLACK = 0.02  # of the image's side: how far past an edge a careless box may reach
_WIDE_SLACK = 0.25  # the same for a detector that does not clip its boxes
_SUSPECT_SHARE = 0.05  # of the boxes
_LEAST_MISFITS = 4
_BETTER = 20  # times fewer misfits


def to_corners(layout: BoxLayout, x: float, y: float, u: float, v: float) -> Box:
    """Read four numbers as a box.

    >>> [to_corners(layout, 10, 20, 30, 40) for layout in MEANINGS]
    [(10, 20, 30, 40), (10, 20, 40, 60), (-5.0, 0.0, 25.0, 40.0)]
    """
    if layout == "centre-size":
        return x - u / 2, y - v / 2, x + u / 2, y + v / 2
    return (x, y, u, v) if layout == "corners" else (x, y, x + u, y + v)


def misfits(corners: np.ndarray, sizes: np.ndarray | float, slack: float = _SLACK) -> np.ndarray:
    """Mark the `[n, 4]` boxes that end before they start, or leave their (width, height)."""
    low, high = corners[:, :2] / sizes, corners[:, 2:] / sizes
    return ~((low >= -slack) & (low <= high) & (high <= 1 + slack)).all(axis=1)


def better_layout(
    corners: np.ndarray, sizes: np.ndarray, layout: BoxLayout, least: int = _LEAST_MISFITS
) -> tuple[BoxLayout, str] | None:
    """Find a layout in which boxes fit their images, where many do not as they were read.

    Returns it with the finding in words. Boxes that really hang over the edges do so on every
    side, and then no other layout fits them. Fewer than `least` such boxes prove nothing.
    """
    if found := _compare(corners, sizes, layout, _SLACK, least):
        return found
    # With that much room nearly any box fits when shifted, so only corners prove anything.
    found = _compare(corners, sizes, layout, _WIDE_SLACK, least)
    return found if found and "corners" in (found[0], layout) else None


def _compare(
    corners: np.ndarray, sizes: np.ndarray, layout: BoxLayout, slack: float, least: int
) -> tuple[BoxLayout, str] | None:
    wrong = misfits(corners, sizes, slack)
    if not wrong.any() or wrong.mean() < _SUSPECT_SHARE or not np.isfinite(corners).all():
        return None
    low, high = corners[:, :2], corners[:, 2:]
    first = (low + high) / 2 if layout == "centre-size" else low
    second = high if layout == "corners" else high - low
    counts = {
        other: misfits(np.stack(to_corners(other, *first.T, *second.T), axis=1), sizes, slack).sum()
        for other in MEANINGS
    }
    best = min(counts, key=counts.__getitem__)
    # Numbers seldom fit as corners by chance, but a few boxes easily fit when shifted.
    enough = len(np.unique(corners[wrong], axis=0)) >= (2 if best == "corners" else least)
    if not enough or _BETTER * counts[best] > wrong.sum():
        return None
    return best, (
        f"{wrong.sum():,} of {len(wrong):,} boxes do not fit their image as {MEANINGS[layout]}, "
        f"but they fit as {MEANINGS[best]}"
    )


def layout_problems(
    reading: Reading, examples: Mapping[Record, Example], options: ReadOptions
) -> list[Problem]:
    """Refuse boxes that seem to be in another layout than their format's, in any one split."""
    for layout in MEANINGS:
        records = [record for record in examples if record.layout == layout and record.boxes]
        numbers = itertools.chain.from_iterable(box for record in records for box in record.boxes)
        corners = np.fromiter(numbers, float).reshape(-1, 4)
        owners = np.repeat(np.arange(len(records)), [len(record.boxes) for record in records])
        sizes = np.array([_extent(r, examples[r], options) for r in records]).reshape(-1, 2)[owners]
        wrong = misfits(corners, sizes)
        for members in map(set, (*reading.splits.values(), records) if wrong.any() else ()):
            own = np.array([record in members for record in records])[owners]
            if found := better_layout(corners[own], sizes[own], layout):
                file = records[owners[(wrong & own).argmax()]].file
                return [Problem(file, ask_for_layout(*found, layout), fatal=True)]
    return []


def ask_for_layout(likely: BoxLayout, finding: str, usual: BoxLayout) -> str:
    return (
        f"{finding}. To read them so, pass {setting(f'box_layout={likely}')}; if they are right "
        f"as they are, box_layout={usual}"
    )


def _extent(record: Record, example: Example, options: ReadOptions) -> tuple[int, int]:
    """The width and height of the image, in the units of the record's boxes."""
    if record.fractions:
        return 1, 1
    if options.size_mismatch == "scale" and record.size and min(record.size) > 0:
        return record.size[1], record.size[0]
    return example.width, example.height
