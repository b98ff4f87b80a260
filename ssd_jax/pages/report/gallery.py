"""Close-ups of misses and false alarms."""

from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

from ssd_jax.data import Dataset, Example, ReadOptions, choose_tones, load_pixels, open_dataset
from ssd_jax.pages.drawing.panels import (
    BLUE,
    GREEN,
    RED,
    YELLOW,
    Figure,
    Key,
    Mark,
    Note,
    Panel,
    window_around,
)
from ssd_jax.pages.report.mistakes import LOOSE, Pair, cause, found_at

MOST_PICTURES = 8
_TILE = (480, 400)
_BLANK = (52, 60, 80)


def miss_gallery(worst: Sequence[Pair], threshold: float) -> Figure:
    """Each miss among the detections that were kept."""

    def panel(pair: Pair) -> Panel:
        example, found = pair.image.example, pair.image.prediction
        names, score = ("", *found.classes), found_at(pair)
        reason = "Never found" if score is None else f"Found only with a score of {score:.3f}"
        if pair.detection is not None:
            reason = f"Taken for {names[pair.labels[1]]}"
        marks = [
            Mark(found.boxes[found.scores >= threshold], BLUE, "thin"),
            Mark(example.boxes[pair.object], YELLOW),
        ]
        return _close_up(example, marks, names[pair.labels[0]], reason)

    return _gallery(
        worst, panel, [(YELLOW, "bold", "the missed object"), (BLUE, "thin", "a detection")]
    )


def alarm_gallery(worst: Sequence[Pair]) -> Figure:
    """Each false alarm among the labelled objects."""

    def panel(pair: Pair) -> Panel:
        example, found, verdicts = pair.image
        names, row = ("", *found.classes), pair.detection
        reason, truth = cause(pair)
        reason = reason.capitalize()
        if truth:
            reason += f": it is {names[truth]}"
        elif (overlap := verdicts.overlaps[row]) >= LOOSE:
            reason += f": IoU {np.floor(100 * overlap) / 100:.2f}"  # never rounded up to 0.50
        marks = [Mark(example.boxes, GREEN, "thin"), Mark(found.boxes[row], RED)]
        return _close_up(example, marks, f"{names[pair.labels[1]]} {found.scores[row]:.2f}", reason)

    return _gallery(
        worst, panel, [(RED, "bold", "the false alarm"), (GREEN, "thin", "a labelled object")]
    )


def _gallery(worst: Sequence[Pair], panel: Callable[[Pair], Panel], key: Key) -> Figure:
    """At most one of an image, so that one bad image cannot fill the gallery."""
    first: dict[str, Pair] = {}
    for pair in worst:
        first.setdefault(pair.image.example.name, pair)
    return Figure([panel(pair) for pair in list(first.values())[:MOST_PICTURES]], 4, key)


def _close_up(example: Example, marks: list[Mark], title: str, reason: str) -> Panel:
    """Cuts out the surroundings of the last mark. Marks come in the example's pixels."""
    size = (example.width, example.height) * 2
    picture = _picture(example)
    aspect = _TILE[0] * example.height / (_TILE[1] * example.width)
    focus = np.clip(marks[-1].boxes / size, 0, 1)
    window = window_around([focus], margin=0.7, aspect=aspect)
    whole = Panel(picture or Image.new("RGB", _TILE, _BLANK), [], window=window, veil=0)
    placed = [mark._replace(boxes=whole.place(mark.boxes / size)) for mark in marks]
    notes = [Note(reason), Note(example.name + ("" if picture else " (no picture)"))]
    return Panel(whole.backdrop(_TILE), placed, title, notes, veil=0.3)


def _picture(example: Example) -> Image.Image | None:
    """Result files are scored without decoding images, so this one may be missing or turned."""
    alone = Dataset(tuple(map(str, range(example.labels.max(initial=1)))), [example], {})
    checked = open_dataset(alone, ReadOptions(size_mismatch="scale")).examples
    if not checked:
        return None
    return Image.fromarray(
        load_pixels(checked[0], at_least=(900, 900), tones=choose_tones(checked))
    )
