"""Ranks the kinds of mistake by how much F1 they cost, and gives the usual advice for each."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ssd_jax.core.priors import Size
from ssd_jax.core.structs import BACKGROUND
from ssd_jax.metrics import Scores
from ssd_jax.metrics.mistakes import Cause, Pair
from ssd_jax.metrics.thresholds import Tally

MOST_SUGGESTIONS = 3
LEAST_GAIN = 0.005  # in mean F1, for a suggestion to be made
SMALL = 16  # the size in the network's input, in pixels, below which an object is hard to find

_UNFOUND = (Cause.LOW_SCORE, Cause.UNSEEN)
# A title and advice for each group of causes.
_ADVICE: dict[tuple[Cause, ...], tuple[str, str]] = {
    (Cause.LABELS,): ("Check the labels", "The labels may be at fault here, and not the detector."),
    _UNFOUND: (
        "Find more of the objects",
        "Label more images like those of the misses, or train for longer.",
    ),
    (Cause.BACKGROUND,): (
        "Teach it what is no object",
        "Add images of what it mistakes for objects. If they are objects, label them.",
    ),
    (Cause.CLASS,): (
        "Tell the classes apart",
        "Add examples of the classes that it confuses, or merge them.",
    ),
    (Cause.LOOSE,): (
        "Tighten the boxes",
        "Train for longer, and see that the labels are drawn by one rule.",
    ),
    (Cause.DUPLICATE,): (
        "Suppress duplicates",
        "Try a lower threshold for non-maximum suppression.",
    ),
    (Cause.SHARED,): (
        "Separate overlapping objects",
        "Try a higher threshold for non-maximum suppression.",
    ),
}


class Suggestion(NamedTuple):
    """What to try against the mistakes that have certain causes, and what those mistakes cost."""

    title: str
    advice: str
    causes: Sequence[Cause]
    counts: Tally
    gain: float  # how far the classes' mean F1 would rise without these mistakes
    chiefly: str  # the class that would gain the most


def suggestions(scores: Scores, input_size: Size | None) -> list[Suggestion]:
    """Returns the few suggestions that would raise the mean F1 most, the largest gain first."""
    mistakes, found = scores.mistakes, []
    now, by_cause, mean_f1 = mistakes.by_class(), mistakes.by_cause(), mistakes.mean_f1()
    for causes, (title, advice) in _ADVICE.items():
        if (gain := mistakes.mean_f1(causes) - mean_f1) < LEAST_GAIN:
            continue
        then = mistakes.by_class(causes)
        chiefly = max(scores.curves, key=lambda name: then[name].f1 - now[name].f1)
        label = mistakes.classes.index(chiefly) + 1
        pairs = [pair for pair in mistakes.of(causes) if label in pair.labels]
        mixed = [pair.labels for pair in pairs if BACKGROUND not in pair.labels]
        if causes == _UNFOUND and input_size and (side := _median_size(pairs, input_size)) < SMALL:
            advice = (
                f"The network sees a typical missed {chiefly} at only {side:.0f} pixels. If the"
                " images hold more detail, train with a larger picture_size or image_size."
            )
        elif causes == (Cause.CLASS,) and mixed:
            truth, taken = (mistakes.classes[each - 1] for each in statistics.mode(mixed))
            advice = f"It takes {truth} for {taken}. {advice}"
        counts = Tally(*np.sum([by_cause[cause] for cause in causes], axis=0).tolist())
        found.append(Suggestion(title, advice, causes, counts, gain, chiefly))
    return sorted(found, key=lambda suggestion: -suggestion.gain)[:MOST_SUGGESTIONS]


def _median_size(misses: Sequence[Pair], input_size: Size) -> float:
    """Returns the objects' median size in the network's input, as the square root of an area."""
    return float(np.sqrt(np.median([pair.share for pair in misses]) * np.prod(input_size)))
