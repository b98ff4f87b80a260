"""Close-ups of suspect labels, misses and false alarms.

A label is a solid box and a detection a dashed one. The colours are those of the whole page.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from PIL import Image

from ssd_jax.data import Dataset, Example, ReadOptions, choose_tones, load_pixels, open_dataset
from ssd_jax.metrics import Outcome
from ssd_jax.metrics.mistakes import LOOSE, Cause, Mistakes, Pair
from ssd_jax.metrics.suspects import FITS, Fault, Suspect
from ssd_jax.metrics.voc import overlaps
from ssd_jax.pages.drawing.panels import (
    GREEN,
    RED,
    WHITE,
    YELLOW,
    Figure,
    Key,
    Mark,
    Note,
    Panel,
    window_around,
)

MOST_PICTURES, MOST_SUSPECTS = 8, 20
VIOLET = (226, 140, 255)
_TILE = (480, 400)
_BLANK = (52, 60, 80)
_OF_THE_MODEL = set(Cause) - {Cause.LABELS}


def suspect_gallery(suspects: Sequence[Suspect]) -> Figure:
    """Each suspect among the other labels."""

    def panel(suspect: Suspect) -> Panel:
        example, found, _ = suspect.image
        names, rows, row = ("", *found.classes), list(suspect.objects), suspect.detection
        reason = " and ".join(dict.fromkeys(names[label] for label in example.labels[rows]))
        marks = [Mark(example.boxes, WHITE, "thin"), Mark(example.boxes[rows], VIOLET)]
        if row is not None:
            marks.append(Mark(found.boxes[row], VIOLET, "dashed"))
            seen = f"{names[found.labels[row]]} {found.scores[row]:.2f}"
            labelled = (
                f"Labelled {reason}, detected" if suspect.fault == Fault.CLASS else "Detected"
            )
            reason = f"{labelled} as {seen}"
        return _close_up(example, suspect.box, marks, suspect.fault.capitalize(), reason)

    key: Key = [
        (VIOLET, "bold", "a suspect label"),
        (VIOLET, "dashed", "a detection that the labels may have wrong"),
        (WHITE, "thin", "another label"),
    ]
    return Figure([panel(suspect) for suspect in suspects[:MOST_SUSPECTS]], 4, key)


def miss_gallery(mistakes: Mistakes) -> Figure:
    """The lowest scores first and, of the objects that were never found, the largest."""

    def rank(pair: Pair) -> tuple[float, float]:
        return -np.inf if (score := pair.found_at) is None else score, -pair.share

    def panel(pair: Pair) -> Panel:
        example, found, verdicts = pair.image
        names, reason = ("", *found.classes), str(pair.cause).capitalize()
        if pair.cause == Cause.CLASS:
            reason = f"Taken for {names[pair.labels[1]]}"
        elif pair.cause == Cause.LOW_SCORE:
            reason += f": {pair.found_at:.3f}"
        kept = (found.scores >= mistakes.threshold) & (verdicts.outcomes != Outcome.IGNORED)
        right, box = verdicts.outcomes == Outcome.RIGHT, example.boxes[pair.object]
        marks = [
            Mark(found.boxes[kept & right], GREEN, "dashed"),
            Mark(found.boxes[kept & ~right], RED, "dashed"),
            Mark(box, YELLOW),
        ]
        if pair.cause == Cause.SHARED:
            fits = overlaps(found.boxes, box[None])[:, 0] >= FITS
            taken = kept & right & fits & (found.labels == pair.labels[0])
            marks.insert(0, Mark(example.boxes[verdicts.objects[taken]], WHITE))
        return _close_up(example, box, marks, names[pair.labels[0]], reason)

    key: Key = [
        (YELLOW, "bold", "the missed object"),
        (GREEN, "dashed", "a right detection"),
        (RED, "dashed", "a false alarm"),
    ]
    misses = (pair for pair in mistakes.of(_OF_THE_MODEL) if pair.object is not None)
    figure = _gallery(misses, rank, panel, key)
    if any(mark.colour == WHITE for each in figure.panels for mark in each.marks):
        key.append((WHITE, "bold", "the label that its detection went to"))
    return figure._replace(key=key)


def alarm_gallery(mistakes: Mistakes) -> Figure:
    """The highest scores first, each among the labelled objects."""

    def panel(pair: Pair) -> Panel:
        example, found, verdicts = pair.image
        names, row, reason = ("", *found.classes), pair.detection, str(pair.cause).capitalize()
        if pair.object is not None:
            reason += f": it is {names[pair.labels[0]]}"
        elif pair.cause != Cause.CLASS and (overlap := verdicts.overlaps[row]) >= LOOSE:
            reason += f": IoU {np.floor(100 * overlap) / 100:.2f}"  # never rounded up to 0.50
        marks = [Mark(example.boxes, WHITE, "thin"), Mark(found.boxes[row], RED, "dashed")]
        title = f"{names[pair.labels[1]]} {found.scores[row]:.2f}"
        return _close_up(example, found.boxes[row], marks, title, reason)

    key: Key = [(RED, "dashed", "the false alarm"), (WHITE, "thin", "a label")]
    alarms = (pair for pair in mistakes.of(_OF_THE_MODEL) if pair.detection is not None)
    return _gallery(
        alarms, lambda pair: (-pair.image.prediction.scores[pair.detection].item(),), panel, key
    )


def _gallery(
    pairs: Iterable[Pair],
    rank: Callable[[Pair], tuple[float, ...]],
    panel: Callable[[Pair], Panel],
    key: Key,
) -> Figure:
    """At most one of an image, so that one bad image cannot fill the gallery."""
    first: dict[str, Pair] = {}
    for pair in sorted(pairs, key=rank):
        first.setdefault(pair.image.example.name, pair)
    return Figure([panel(pair) for pair in list(first.values())[:MOST_PICTURES]], 4, key)


def _close_up(
    example: Example, box: np.ndarray, marks: list[Mark], title: str, reason: str
) -> Panel:
    """Cuts out the surroundings of a box. It and the marks come in the example's pixels."""
    size = (example.width, example.height) * 2
    picture = _picture(example)
    aspect = _TILE[0] * example.height / (_TILE[1] * example.width)
    focus = np.clip(box / size, 0, 1)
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
