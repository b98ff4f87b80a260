"""Draws ground truth on its images: as training sees them, whole, and in close-up."""

import math
import re
from collections.abc import Collection, Sequence

import numpy as np
from PIL import Image

from ssd_jax.data import Example, Tones, load_pixels
from ssd_jax.data.mosaic import Mosaic, Scene, compose
from ssd_jax.data.prefetch import prefetch
from ssd_jax.data.sizes import Labelled, grouped
from ssd_jax.drawing.boxes import class_colour
from ssd_jax.pages.figures import (
    WHITE,
    Figure,
    Mark,
    Note,
    Panel,
    class_legend,
    window_around,
)
from ssd_jax.training import Config

VIEWS = 12
_VIEW, _WHOLE, _CLOSE_UP = 512, 320, 144  # the longer side of each kind of panel, in pixels


def shortened(text: str, most: int = 48) -> str:
    """Returns the text, with … in place of its middle if it has more than `most` characters.

    >>> shortened("frame_0001_of_a_long_video", 12)
    'frame_00…deo'
    """
    return text if len(text) <= most else f"{text[: most - most // 3]}…{text[1 - most // 3 :]}"


def training_views(config: Config, examples: Sequence[Example], classes: Sequence[str]) -> Figure:
    """Returns random images at the scale of a complete config, each with every box that it shows.

    A view is a whole image, or one window if the config trains on windows. The loader's batches
    would not do: they are zoomed and cropped, and drop the boxes of objects that are mostly cut.
    """
    preprocess = config.preprocess
    order = np.random.default_rng(config.seed).permutation(len(examples))
    chosen = np.resize(order, VIEWS) if preprocess.window else order[:VIEWS]

    def view(number: int) -> tuple[Panel, list[int]]:
        example, rng = examples[chosen[number]], np.random.default_rng([config.seed, number])
        scale = preprocess.input_for((example.height, example.width))
        pixels = load_pixels(example, at_least=scale, tones=preprocess.tones)
        boxes = example.boxes / ((example.width, example.height) * 2)
        scene = Scene(pixels, boxes.clip(0, 1), example.labels, scale)
        composed = compose(rng, [scene], preprocess.window or scale, Mosaic(), len(boxes))
        image = Image.fromarray(composed.pixels)
        image.thumbnail((_VIEW, _VIEW))
        boxes = Panel(image, [], window=composed.window.tolist()).place(boxes).clip(0, 1)
        seen = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        single, crowd = seen & ~example.crowd, seen & example.crowd
        marks = _marks(boxes[single], example.labels[single], classes)
        marks += [Mark(box, WHITE, "dashed", "crowd") for box in boxes[crowd]]
        return Panel(image, marks, _short_name(example), veil=0), example.labels[single].tolist()

    panels, labels = zip(*prefetch(view, range(len(chosen)), ahead=4), strict=True)
    return Figure(panels, 3, class_legend(sorted(set().union(*labels)), classes, most=24))


def whole_image(example: Example, title: str, classes: Sequence[str], tones: Tones | None) -> Panel:
    """Returns a small panel of an example's whole image, with the objects that training sees."""
    image = Image.fromarray(load_pixels(example, at_least=(_WHOLE, _WHOLE), tones=tones))
    width, height = (math.ceil(side * _WHOLE / max(image.size)) for side in image.size)
    marks = _marks(*example.trained_objects(), classes)
    return Panel(image.resize((width, height)), marks, title, [Note(_short_name(example))], veil=0)


def close_ups(
    examples: Sequence[Example], objects: Labelled, rows: Collection[int], tones: Tones | None
) -> dict[int, Panel]:
    """Returns a square panel around each of these rows of `objects`. Images are decoded once."""
    wanted = np.array(sorted(rows), int)

    def from_one_image(members: np.ndarray) -> dict[int, Panel]:
        own = wanted[members].tolist()
        example = examples[objects.owners[own[0]]]
        aspect = example.height / example.width
        windows = np.array([window_around(objects.boxes[row], 0.25, aspect) for row in own])
        width, height = np.ceil(_CLOSE_UP / (windows[:, 2:] - windows[:, :2]).min(axis=0))
        pixels = load_pixels(example, at_least=(int(height), int(width)), tones=tones)
        image, panels = Image.fromarray(pixels), {}
        for row, window in zip(own, windows.tolist(), strict=True):
            mark = Mark(objects.boxes[row], class_colour(objects.labels[row]))
            left, top, right, bottom = example.boxes[objects.rows[row]]
            place = f"{right - left:.0f}×{bottom - top:.0f} at {left:z.0f}, {top:z.0f}"
            notes = [Note(place), Note(_short_name(example))]
            panels[row] = Panel(image, [mark], "", notes, window, veil=0).cropped((_CLOSE_UP,) * 2)
        return panels

    by_image = prefetch(from_one_image, grouped(objects.owners[wanted]).values(), ahead=8)
    return {row: panel for panels in by_image for row, panel in panels.items()}


def _short_name(example: Example) -> str:
    """Returns enough of an example's name to find its file. Roboflow's long hash is cut short."""
    return shortened(re.sub(r"(\.rf\.[0-9a-f]{4})[0-9a-f]{28}$", r"\1…", example.name), 100)


def _marks(boxes: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> list[Mark]:
    """Returns one mark for the boxes of each class, tagged with the class's name."""
    return [
        Mark(boxes[rows], class_colour(label), "thin", classes[label - 1])
        for label, rows in grouped(labels).items()
    ]
