"""Loads the image that a page explains, with its ground truth, from a file or a data set."""

import dataclasses
import difflib
import functools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from ssd_jax.core.errors import UserError
from ssd_jax.core.priors import Size
from ssd_jax.core.structs import IGNORED
from ssd_jax.data import (
    Dataset,
    Example,
    ReadOptions,
    Tones,
    choose_tones,
    load_pixels,
    open_dataset,
    printable,
    read_image,
    require_usable,
    scan_images,
)
from ssd_jax.data.discovery.splits import HELD_OUT
from ssd_jax.data.mosaic import Mosaic, Scene, compose

_WINDOWS = 32  # random windows to choose among


@dataclasses.dataclass(frozen=True)
class Subject:
    """One image and the objects that training would see in it."""

    name: str
    pixels: np.ndarray
    boxes: np.ndarray  # [n, 4] corners in fractions of the image, n > 0
    names: Sequence[str]  # [n], each object's class
    # [k, 4] corners of what a window shows of the objects that it mostly cuts off
    cut_off: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 4)))

    @functools.cached_property
    def thumbnail(self) -> Image.Image:
        """Returns the image with its own aspect ratio, reduced to a size that suits a page."""
        image = Image.fromarray(self.pixels)
        image.thumbnail((1400, 1400))
        return image


def training_window(whole: Subject, scale: Size, window: Size) -> tuple[Subject, np.ndarray]:
    """Returns a window that training cuts from the image, and its corners in fractions.

    The image is resized to `scale`. Of a few random windows, it is the one with the most objects.
    """
    rows = np.arange(len(whole.boxes))  # as labels, they tell which objects a window keeps
    scene, rng = Scene(whole.pixels, whole.boxes, rows, scale), np.random.default_rng(0)
    windows = (compose(rng, [scene], window, Mosaic(), len(rows)) for _ in range(_WINDOWS))
    best = max(windows, key=lambda one: np.sum(one.labels != IGNORED))
    kept = best.labels != IGNORED
    names = [whole.names[row] for row in best.labels[kept]]
    return Subject(whole.name, best.pixels, best.boxes[kept], names, best.boxes[~kept]), best.window


def from_file(path: Path, boxes: Sequence[str], tones: Tones | None = None) -> Subject:
    """Returns an image file with its objects, each given as `x0,y0,x1,y1,NAME` in pixels.

    The pixels are those that a viewer shows, after any EXIF rotation. `tones` is the intensity
    range of a 16-bit or floating-point image, and is by default the image's own.
    """
    if not boxes:
        raise UserError("Give each object of the image as --box=x0,y0,x1,y1,NAME, in pixels.")
    if not tones and (own := scan_images([path])[0].tones):
        tones = own[0], own[1]
    pixels = read_image(path, tones=tones)
    corners, names = zip(*(_parse_box(box, *pixels.shape[1::-1]) for box in boxes), strict=True)
    return Subject(path.name, pixels, np.array(corners), names)


def _parse_box(text: str, width: int, height: int) -> tuple[np.ndarray, str]:
    """Returns the corners in fractions and the class name that one `--box` gives."""
    given = printable(f"--box={text}")
    try:
        *numbers, name = (part.strip() for part in text.split(",", 4))
        x0, y0, x1, y1 = corners = [float(number) for number in numbers]
        if not name or not all(map(math.isfinite, corners)):
            raise ValueError
    except ValueError:
        raise UserError(f"{given} is not x0,y0,x1,y1,NAME, such as 48,240,195,371,dog.") from None
    if x1 <= x0 or y1 <= y0:
        raise UserError(f"{given} must end after it starts: x1,y1 is a corner, not a size.")
    if max(corners) <= 1:
        raise UserError(f"{given} looks like fractions. Give pixels of the {width}x{height} image.")
    if x0 >= width or y0 >= height or min(x1, y1) <= 0:
        raise UserError(f"{given} lies outside the {width}x{height} image.")
    return (np.array(corners) / (width, height, width, height)).clip(0, 1), name


def from_dataset(
    source: str | Dataset, name: str | None, options: ReadOptions, tones: Tones | None = None
) -> Subject:
    """Returns a data set's image of this name. Without a name, it has about three objects."""
    dataset = open_dataset(source, options, images=False)
    require_usable(dataset)
    chosen = _default_example(dataset) if name is None else _example_named(dataset, name)
    # Only the chosen image is decoded, which settles its size and rotation as training does.
    checked = open_dataset(Dataset(dataset.classes, [chosen], {}), options)
    require_usable(checked)
    if not any(_object_count(example) for example in checked.examples):
        raise UserError(f"{printable(chosen.name)} has no objects. Name another with --image.")
    example = checked.examples[0]
    boxes, labels = example.trained_objects()
    names = [checked.classes[label - 1] for label in labels]
    pixels = load_pixels(example, tones=tones or choose_tones([example]))
    return Subject(example.name, pixels, boxes, names)


def _object_count(example: Example) -> int:
    return int(np.sum(~example.crowd))


def _default_example(dataset: Dataset) -> Example:
    """Returns the example whose number of objects is nearest to three, held out if possible."""
    for pool in (*(dataset.splits.get(name, ()) for name in HELD_OUT), dataset.examples):
        if labelled := [example for example in pool if _object_count(example)]:
            return min(labelled, key=lambda example: abs(_object_count(example) - 3))
    raise UserError("No image of the data has an object.")


def _example_named(dataset: Dataset, name: str) -> Example:
    """Returns the example of this name, which may be given with a folder or a suffix."""
    examples = {example.name: example for example in dataset.examples}
    for spelling in (name, Path(name).name, Path(name).stem):
        if spelling in examples:
            return examples[spelling]
    near = difflib.get_close_matches(name, examples, cutoff=0)
    raise UserError(printable(f"The data has no image {name!r}. The nearest: {', '.join(near)}."))
