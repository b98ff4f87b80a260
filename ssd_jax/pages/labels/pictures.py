"""Labels on their pictures: a batch of the loader, a whole picture, and one object close up."""

import itertools
import math
import re
from collections.abc import Collection, Sequence

import numpy as np
from PIL import Image

from ssd_jax.data import Example, Tones, load_pixels
from ssd_jax.data.prefetch import prefetch
from ssd_jax.data.sizes import Labelled, grouped
from ssd_jax.drawing.boxes import class_colour
from ssd_jax.pages.drawing.panels import Figure, Key, Mark, Note, Panel, window_around
from ssd_jax.training import Config
from ssd_jax.training.feed import make_batches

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
    """The first pictures that the loader gives a run of a complete config, at the input's size.

    Each is one window, so that it has one name.
    """
    batches = make_batches(config, examples)
    batches.length = 0  # past the end of the mosaics
    total = VIEWS if config.preprocess.window else min(VIEWS, len(examples))
    slots = range(min(total, config.batch_size))
    steps = range(math.ceil(total / len(slots)))
    height, width = (round(side * min(1, _VIEW / max(config.size))) for side in config.size)
    panels, seen = [], set()
    loaded = zip(steps, batches.load(steps, slots), strict=True)
    places = ((step, batch, slot) for step, batch in loaded for slot in slots)
    for step, batch, slot in itertools.islice(places, total):
        assert batch.extents is not None
        rows, columns = batch.extents[slot]
        picture = Image.fromarray(np.asarray(batch.images[slot, :rows, :columns]))
        boxes, labels, valid = (np.asarray(column[slot]) for column in batch.objects)
        name = _name(batches.examples[batches.indices(step)[slot]])
        marks = _marks(boxes[valid], labels[valid], classes)
        panels.append(Panel(picture.resize((width, height)), marks, name, veil=0))
        seen.update(labels[valid].tolist())
    key: Key = [(class_colour(label), "bold", classes[label - 1]) for label in sorted(seen)]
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
