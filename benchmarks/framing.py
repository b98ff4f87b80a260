"""How a run's counts change when its held-out images are cropped, bordered or zoomed.

python benchmarks/framing.py RUN DATA SPLIT
"""

import collections
import sys
from collections.abc import Iterator

import numpy as np

import ssd_jax
from ssd_jax.cli.runtime import start_jax
from ssd_jax.data import load_pixels, open_dataset
from ssd_jax.data.mosaic import within
from ssd_jax.inference import Detector


def framings(detector: Detector, pixels: np.ndarray) -> Iterator[tuple[str, list[list[str]]]]:
    """Yields each framing's name, with the classes found in it and those found in the whole image.

    For a crop there are two lists of the latter: the objects whose centre it holds, and those of
    which it shows a quarter or more.
    """
    whole, (height, width) = detector(pixels), pixels.shape[:2]
    centres, names = (whole.boxes[:, :2] + whole.boxes[:, 2:]) / 2, np.array(whole.names)
    for place, (left, top) in {"middle": (width // 4, height // 4), "corner": (0, 0)}.items():
        crop = np.array([left, top, left + width // 2, top + height // 2])
        centred = names[((crop[:2] <= centres) & (centres < crop[2:])).all(axis=1)].tolist()
        shown = names[within(whole.boxes, crop)[1] >= 0.25].tolist()
        for scale in ("whole", 1):
            found = detector.with_scale(scale)(pixels[top : crop[3], left : crop[2]])
            yield f"A quarter in the {place}, --scale={scale}", [found.names, centred, shown]
    for colour, value in {"black": 0, "white": 255}.items():
        margins = (height // 2,) * 2, (width // 2,) * 2, (0, 0)
        found = detector.with_scale(1)(np.pad(pixels, margins, constant_values=value))
        yield f"In a {colour} border, --scale=1", [found.names, whole.names]
    for scale in (0.5, 2):
        yield f"--scale={scale}", [detector.with_scale(scale)(pixels).names, whole.names]


def main(run: str, data: str, split: str) -> None:
    start_jax()
    detector, totals = ssd_jax.load(run), collections.defaultdict(int)
    for example in open_dataset(data).splits[split]:
        for name, lists in framings(detector, load_pixels(example)):
            totals[name] += np.array([[own.count(c) for own in lists] for c in detector.classes])
    print("| Found / in the whole image |", " | ".join(detector.classes), "| All |")
    for name, counts in totals.items():
        cells = (" / ".join(map(str, row)) for row in (*counts, counts.sum(axis=0)))
        print(f"| {name} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main(*sys.argv[1:])
