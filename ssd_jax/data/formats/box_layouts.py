"""The three ways to write a box as four numbers, and a check for boxes read in the wrong one."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from ssd_jax.core.errors import UserError
from ssd_jax.data.example import Example, Problem
from ssd_jax.data.formats.records import Box, ImageRecord, Reading
from ssd_jax.data.images import ImageFacts
from ssd_jax.data.options import BoxLayout, ReadOptions, setting

MEANINGS: dict[BoxLayout, str] = {
    "corners": "two corners (xmin, ymin, xmax, ymax)",
    "corner-size": "a corner and a size (xmin, ymin, width, height)",
    "centre-size": "a centre and a size (x, y, width, height)",
}

_SLACK = 0.02  # of the image's side: how far past an edge a careless box may reach
_WIDE_SLACK = 0.25  # the same for a detector that does not clip its boxes
_SUSPECT_SHARE = 0.05  # the share of boxes that must misfit before their layout is doubted
_LEAST_MISFITS = 4
_BETTER = 20  # another layout must have this many times fewer misfits


def to_corners(layout: BoxLayout, x: float, y: float, u: float, v: float) -> Box:
    """Returns the corners of a box whose four numbers are in this layout.

    >>> [to_corners(layout, 10, 20, 30, 40) for layout in MEANINGS]
    [(10, 20, 30, 40), (10, 20, 40, 60), (-5.0, 0.0, 25.0, 40.0)]
    """
    if layout == "centre-size":
        return x - u / 2, y - v / 2, x + u / 2, y + v / 2
    return (x, y, u, v) if layout == "corners" else (x, y, x + u, y + v)


def all_to_corners(layout: BoxLayout, boxes: Sequence[Box] | np.ndarray) -> np.ndarray:
    """Returns the `[n, 4]` corners of boxes that are in this layout."""
    return np.stack(to_corners(layout, *np.reshape(boxes, (-1, 4)).T), axis=1)


def misfits(corners: np.ndarray, sizes: np.ndarray | float, slack: float = _SLACK) -> np.ndarray:
    """Marks the `[n, 4]` boxes that end before they start, or leave images of `sizes`.

    `sizes` holds each image's (width, height).
    """
    low, high = corners[:, :2] / sizes, corners[:, 2:] / sizes
    return ~((low >= -slack) & (low <= high) & (high <= 1 + slack)).all(axis=1)


def better_layout(
    corners: np.ndarray, sizes: np.ndarray, layout: BoxLayout, least: int = _LEAST_MISFITS
) -> tuple[BoxLayout, str] | None:
    """Returns a layout in which the boxes fit their images, if many do not fit as they were read.

    The layout comes with the finding in words, and None means that there is no better one. Boxes
    that really hang over the edges do so on every side, and then no other layout fits them. Fewer
    than `least` misfits prove nothing.
    """
    for slack in (_SLACK, _WIDE_SLACK):
        wrong = misfits(corners, sizes, slack)
        if not wrong.any() or wrong.mean() < _SUSPECT_SHARE or not np.isfinite(corners).all():
            break
        low, high = corners[:, :2], corners[:, 2:]
        first = (low + high) / 2 if layout == "centre-size" else low
        numbers = np.hstack([first, high if layout == "corners" else high - low])
        counts = {n: misfits(all_to_corners(n, numbers), sizes, slack).sum() for n in MEANINGS}
        best = min(counts, key=counts.__getitem__)
        # Numbers seldom fit as corners by chance, but a few boxes easily fit when shifted.
        enough = len(np.unique(corners[wrong], axis=0)) >= (2 if best == "corners" else least)
        # With wide slack nearly any box fits when shifted, so only corners prove anything.
        telling = slack == _SLACK or "corners" in (best, layout)
        if enough and telling and _BETTER * counts[best] <= wrong.sum():
            return best, (
                f"{wrong.sum():,} of {len(wrong):,} boxes do not fit their image as "
                f"{MEANINGS[layout]}, but they fit as {MEANINGS[best]}"
            )
    return None


def settle_layout(
    records: Sequence[ImageRecord], facts: Mapping[ImageRecord, ImageFacts]
) -> list[Problem]:
    """Converts boxes of an unknown layout to corners, and returns a note that names the layout.

    Raises an error unless the boxes fit their images in exactly one layout.
    """
    # A sideways image may have been labelled either way up, so its longer side bounds both axes.
    sizes = {
        record: (max(seen[:2]),) * 2 if seen.sideways else (seen.height, seen.width)
        for record, seen in facts.items()
        if not seen.error
    }
    sizes |= {record: record.size for record in records if record.size}
    numbers = np.concatenate([np.empty((0, 4)), *(record.boxes for record in sizes)])
    if numbers.max(initial=0) < 1.5:
        return []  # there are no boxes, or they are fractions, which a later rule refuses
    extents = np.repeat([size[::-1] for size in sizes.values()], [len(r.boxes) for r in sizes], 0)
    wrong = {name: misfits(all_to_corners(name, numbers), extents).mean() for name in MEANINGS}
    limit = max(_SUSPECT_SHARE, _BETTER * min(wrong.values()))
    layout, *others = (name for name in MEANINGS if wrong[name] <= limit)
    if others:
        fits = (f'  "{name}", {MEANINGS[name]}: {1 - wrong[name]:.0%} fit\n' for name in MEANINGS)
        raise UserError(
            "The data does not state its box layout, and the images' sizes do not decide it:\n"
            f"{''.join(fits)}State the right one, as in ssd_jax.train(data, "
            f'**{{"reading.box_layout": "{layout}"}}), open_dataset(data, '
            f'ReadOptions(box_layout="{layout}")) or from_arrays(items, box_layout="{layout}").'
        )
    for record in records:
        # With `layout` set, `layout_problems` goes on to check each split by itself.
        record.boxes, record.layout = all_to_corners(layout, record.boxes).tolist(), layout
    return [Problem("boxes", f"read as {MEANINGS[layout]}, the only layout in which they fit")]


def layout_problems(
    reading: Reading, examples: Mapping[ImageRecord, Example], options: ReadOptions
) -> list[Problem]:
    """Returns a fatal problem if any split's boxes seem to be in another layout than was read."""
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
    """Returns a message that gives the finding, and the option that settles the boxes' layout."""
    return (
        f"{finding}. To read them so, pass {setting(f'box_layout={likely}')}; if they are right "
        f"as they are, box_layout={usual}"
    )


def _extent(record: ImageRecord, example: Example, options: ReadOptions) -> tuple[int, int]:
    """Returns the width and height of an image, in the units of its record's boxes."""
    if record.fractions:
        return 1, 1
    if options.size_mismatch == "scale" and record.size and min(record.size) > 0:
        return record.size[1], record.size[0]
    return example.width, example.height
