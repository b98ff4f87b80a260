"""Close-ups of suspect labels, false negatives and false positives.

Ground truth is a solid box, and a detection a dashed one. The colours are those of the whole page.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image

from ssd_jax.data import Dataset, Example, ReadOptions, choose_tones, load_pixels, open_dataset
from ssd_jax.data.sizes import group_by
from ssd_jax.metrics import Outcome
from ssd_jax.metrics.mistakes import LOOSE, Cause, Mistakes, Pair
from ssd_jax.metrics.suspects import Fault, Suspect
from ssd_jax.metrics.voc import FITS, overlaps
from ssd_jax.pages.figures import (
    GREEN,
    RED,
    WHITE,
    YELLOW,
    Figure,
    Legend,
    Mark,
    Note,
    Panel,
    window_around,
)

MOST_MISTAKES, MOST_SUSPECTS = 8, 20  # in one figure
VIOLET = (226, 140, 255)
_SIZE = (480, 400)  # a close-up's width and height in pixels
_BLANK = (52, 60, 80)  # the colour that stands in for a missing image
_DETECTORS_FAULT = set(Cause) - {Cause.LABELS}


def suspect_gallery(suspects: Sequence[Suspect]) -> Figure:
    """Returns a figure of the first suspects, each among the rest of its image's ground truth."""
    legend: Legend = [
        (VIOLET, "bold", "a suspect label"),
        (VIOLET, "dashed", "a detection that the labels may have wrong"),
        (WHITE, "thin", "another label"),
    ]
    return Figure([_suspect(suspect) for suspect in suspects[:MOST_SUSPECTS]], 4, legend)


def false_negative_gallery(mistakes: Mistakes) -> Figure:
    """Returns a figure of the worst false negatives.

    Objects that were found at no score come first, the largest first. The others follow by rising
    score.
    """
    pairs = [pair for pair in mistakes.of(_DETECTORS_FAULT) if pair.object is not None]
    pairs.sort(key=lambda pair: (-np.inf if pair.found_at is None else pair.found_at, -pair.share))
    panels = [_false_negative(pair, mistakes.threshold) for pair in _first_of_each_image(pairs)]
    legend: Legend = [(YELLOW, "bold", "the missed object")]
    legend += [(GREEN, "dashed", "a right detection"), (RED, "dashed", "a false alarm")]
    if any(mark.colour == WHITE for panel in panels for mark in panel.marks):
        legend.append((WHITE, "bold", "the label that its detection went to"))
    return Figure(panels, 4, legend)


def false_positive_gallery(mistakes: Mistakes) -> Figure:
    """Returns a figure of the false positives with the highest scores."""
    pairs = [pair for pair in mistakes.of(_DETECTORS_FAULT) if pair.detection is not None]
    pairs.sort(key=lambda pair: -pair.image.prediction.scores[pair.detection].item())
    legend: Legend = [(RED, "dashed", "the false alarm"), (WHITE, "thin", "a label")]
    return Figure([_false_positive(pair) for pair in _first_of_each_image(pairs)], 4, legend)


def _first_of_each_image(pairs: Iterable[Pair]) -> list[Pair]:
    """Returns the first few mistakes, one from each image, so that no image fills a figure."""
    by_image = group_by(pairs, lambda pair: pair.image.example.name)
    return [own[0] for own in by_image.values()][:MOST_MISTAKES]


def _suspect(suspect: Suspect) -> Panel:
    """Returns a close-up of a likely error in the ground truth, and any detection behind it."""
    example, found, _ = suspect.image
    names, rows, row = ("", *found.classes), list(suspect.objects), suspect.detection
    reason = " and ".join(dict.fromkeys(names[label] for label in example.labels[rows]))
    marks = [Mark(example.boxes, WHITE, "thin"), Mark(example.boxes[rows], VIOLET)]
    if row is not None:
        marks.append(Mark(found.boxes[row], VIOLET, "dashed"))
        start = f"Labelled {reason}, detected" if suspect.fault == Fault.CLASS else "Detected"
        reason = f"{start} as {names[found.labels[row]]} {found.scores[row]:.2f}"
    return _close_up(example, suspect.box, marks, suspect.fault.capitalize(), reason)


def _false_negative(pair: Pair, threshold: float) -> Panel:
    """Returns a close-up of a missed object, with the detections that reach the threshold."""
    example, found, verdicts = pair.image
    names, reason = ("", *found.classes), str(pair.cause).capitalize()
    if pair.cause == Cause.CLASS:
        reason = f"Taken for {names[pair.labels[1]]}"
    elif pair.cause == Cause.LOW_SCORE:
        reason += f": {pair.found_at:.3f}"
    kept = (found.scores >= threshold) & (verdicts.outcomes != Outcome.IGNORED)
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


def _false_positive(pair: Pair) -> Panel:
    """Returns a close-up of a false positive among its image's ground truth."""
    example, found, verdicts = pair.image
    names, row, reason = ("", *found.classes), pair.detection, str(pair.cause).capitalize()
    if pair.object is not None:
        reason += f": it is {names[pair.labels[0]]}"
    elif pair.cause != Cause.CLASS and (overlap := verdicts.overlaps[row]) >= LOOSE:
        reason += f": IoU {np.floor(100 * overlap) / 100:.2f}"  # never rounded up to 0.50
    marks = [Mark(example.boxes, WHITE, "thin"), Mark(found.boxes[row], RED, "dashed")]
    title = f"{names[pair.labels[1]]} {found.scores[row]:.2f}"
    return _close_up(example, found.boxes[row], marks, title, reason)


def _close_up(
    example: Example, box: np.ndarray, marks: list[Mark], title: str, reason: str
) -> Panel:
    """Returns a panel of a box's surroundings. The box and the marks are in the image's pixels."""
    size, image = (example.width, example.height) * 2, _image_of(example)
    aspect = _SIZE[0] * example.height / (_SIZE[1] * example.width)
    window = window_around([np.clip(box / size, 0, 1)], margin=0.7, aspect=aspect)
    marks = [mark._replace(boxes=mark.boxes / size) for mark in marks]
    notes = [Note(reason), Note(example.name + ("" if image else " (no picture)"))]
    image = image or Image.new("RGB", _SIZE, _BLANK)
    return Panel(image, marks, title, notes, window, veil=0.3).cropped(_SIZE)


def _image_of(example: Example) -> Image.Image | None:
    """Returns an example's image, or None if it cannot be read.

    Result files are scored without decoding any image, so this one has not been checked yet. It
    may be missing, or need to be rotated.
    """
    alone = Dataset(tuple(map(str, range(example.labels.max(initial=1)))), [example], {})
    if not (checked := open_dataset(alone, ReadOptions(size_mismatch="scale")).examples):
        return None
    pixels = load_pixels(checked[0], at_least=(900, 900), tones=choose_tones(checked))
    return Image.fromarray(pixels)
