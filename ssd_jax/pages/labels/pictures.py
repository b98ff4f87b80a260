"""Labels on their pictures: at the scale of training, as a whole picture, and in close-up."""

import math
import re
from collections.abc import Collection, Sequence

import numpy as np
from PIL import Image

from ssd_jax.data import Example, Tones, load_pixels
from ssd_jax.data.mosaic import place_window
from ssd_jax.data.prefetch import prefetch
from ssd_jax.data.sizes import Labelled, grouped
from ssd_jax.drawing.boxes import class_colour
from ssd_jax.pages.drawing.panels import WHITE, WHOLE, Figure, Key, Mark, Note, Panel, window_around
from ssd_jax.training import Config

VIEWS = 12
_MOST_IN_KEY = 24
_VIEW, _WHOLE, _CLOSE_UP = 512, 320, 144  # the longest sides, in pixels


def short(text: str, most: int = 48) -> str:
    """A name, without its middle if it is long.

    >>> short("frame_0001_of_a_long_video", 12)
    'frame_00…deo'
    """
    return text if len(text) <= most else f"{text[: most - most // 3]}…{text[1 - most // 3 :]}"


def training_views(config: Config, examples: Sequence[Example], classes: Sequence[str]) -> Figure:
    """Returns random images at the scale of a complete config, each with every label in view.

    A view is a whole image, or one window if the config trains on windows. The loader's batches
    would not do: they are zoomed and cropped, and drop the boxes of objects that are mostly cut.
    """
    preprocess = config.preprocess
    order = np.random.default_rng(config.seed).permutation(len(examples))
    chosen = np.resize(order, VIEWS) if preprocess.window else order[:VIEWS]

    def view(number: int) -> tuple[Panel, list[int]]:
        example = examples[chosen[number]]
        height, width = preprocess.input_for((example.height, example.width))
        boxes = example.boxes / ((example.width, example.height) * 2)
        whole, window = np.array([width, height]), np.array(WHOLE)
        size = np.array(preprocess.window[::-1]) if preprocess.window else whole
        if preprocess.window:
            rng = np.random.default_rng([config.seed, number])
            origin = place_window(rng, whole, size, boxes * np.tile(whole, 2), example.labels)
            window = np.append(origin, origin + size) / np.tile(whole, 2)
        pixels = load_pixels(example, at_least=(height, width), tones=preprocess.tones)
        around = Panel(Image.fromarray(pixels), [], window=window.tolist(), veil=0)
        boxes = around.place(boxes).clip(0, 1)
        seen = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        single, crowd = seen & ~example.crowd, seen & example.crowd
        marks = _marks(boxes[single], example.labels[single], classes)
        marks += [Mark(box, WHITE, "dashed", "crowd") for box in boxes[crowd]]
        across, down = np.ceil(size * min(1, _VIEW / size.max())).astype(int).tolist()
        panel = Panel(around.backdrop((across, down)), marks, _name(example), veil=0)
        return panel, example.labels[single].tolist()

    panels, labels = zip(*prefetch(view, range(len(chosen)), ahead=4), strict=True)
    key: Key = [
        (class_colour(label), "bold", classes[label - 1]) for label in sorted(set().union(*labels))
    ]
    return Figure(panels, 3, key[:_MOST_IN_KEY])


def whole_picture(
    example: Example, title: str, classes: Sequence[str], tones: Tones | None
) -> Panel:
    picture = Image.fromarray(load_pixels(example, at_least=(_WHOLE, _WHOLE), tones=tones))
    width, height = (math.ceil(side * _WHOLE / max(picture.size)) for side in picture.size)
    marks = _marks(*example.trained_objects(), classes)
    notes = [Note(_name(example))]
    return Panel(picture.resize((width, height)), marks, title, notes, veil=0)


def close_ups(
    examples: Sequence[Example], objects: Labelled, rows: Collection[int], tones: Tones | None
) -> dict[int, Panel]:
    """Each of these objects in a square of its surroundings. A picture is decoded once."""
    wanted = np.array(sorted(rows), int)

    def cut(members: np.ndarray) -> dict[int, Panel]:
        own = wanted[members].tolist()
        example = examples[objects.owners[own[0]]]
        aspect = example.height / example.width
        windows = np.array([window_around(objects.boxes[row], 0.25, aspect) for row in own])
        width, height = np.ceil(_CLOSE_UP / (windows[:, 2:] - windows[:, :2]).min(axis=0))
        pixels = load_pixels(example, at_least=(int(height), int(width)), tones=tones)
        picture, panels = Image.fromarray(pixels), {}
        for row, window in zip(own, windows.tolist(), strict=True):
            around = Panel(picture, [], window=window, veil=0)
            mark = Mark(around.place(objects.boxes[row]), class_colour(objects.labels[row]))
            left, top, right, bottom = example.boxes[objects.rows[row]]
            place = f"{right - left:.0f}×{bottom - top:.0f} at {left:z.0f}, {top:z.0f}"
            notes = [Note(place), Note(_name(example))]
            panels[row] = Panel(around.backdrop((_CLOSE_UP,) * 2), [mark], notes=notes, veil=0)
        return panels

    cuts = prefetch(cut, grouped(objects.owners[wanted]).values(), ahead=8)
    return {row: panel for panels in cuts for row, panel in panels.items()}


def _name(example: Example) -> str:
    """Enough to find the file by. Of Roboflow's long hash, that is the start."""
    return short(re.sub(r"(\.rf\.[0-9a-f]{4})[0-9a-f]{28}$", r"\1…", example.name), 100)


def _marks(boxes: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> list[Mark]:
    return [
        Mark(boxes[rows], class_colour(label), "thin", classes[label - 1])
        for label, rows in grouped(labels).items()
    ]
