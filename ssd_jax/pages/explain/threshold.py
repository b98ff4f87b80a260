"""The paper's matcher: all priors, those that overlap an object, and those above a threshold."""

import functools

import jax
import numpy as np

from ssd_jax.core.matching.threshold import match
from ssd_jax.core.structs import Objects
from ssd_jax.data.text import count
from ssd_jax.pages.drawing.panels import (
    BLUE,
    GREEN,
    WHITE,
    YELLOW,
    Control,
    Figure,
    Key,
    Mark,
    Note,
    Panel,
    at,
)
from ssd_jax.pages.explain.study import Chapter, Study


def by_threshold(study: Study) -> Chapter:
    """Each object's IoU with the priors, counted at each threshold of a slider."""
    settings = study.watched.calls["matcher"].settings
    start, forced = settings["threshold"], settings["force_best"]
    steps = sorted({start, *(twentieths / 20 for twentieths in range(2, 20))})
    thresholds = np.array(steps, study.overlaps.dtype)
    # How many of the thresholds each prior reaches, for each object of the menu.
    reached = np.searchsorted(thresholds, study.overlaps[: len(study.choices)], side="right")
    above = np.array([(reached > step).sum(axis=1) for step in range(len(steps))]).T
    touching = (study.overlaps > 0).sum(axis=1)
    positives = _positives(study.objects, study.priors, thresholds, force_best=forced)
    everything = study.dots(np.ones(len(study.priors), bool), WHITE)
    total = Note(count(len(study.priors), "prior"))
    panels = [Panel(study.picture, everything, "All", [total], veil=0.6)]
    for index in study.choices:
        panels += _narrowing(study, index, reached[index], above[index], steps)
    key: Key = [(WHITE, "dots", "a cell's centre"), (GREEN, "bold", "the object")]
    key += [(BLUE, "dots", "a cell with a prior that overlaps it"), (YELLOW, "thin", "a prior")]
    texts = [f"{step:.2f}" for step in steps]
    return {
        "template": "threshold",
        "settings": settings,
        "figure": Figure(panels, 3, key),
        "controls": [Control("threshold", "IoU threshold", texts, steps.index(start))],
        "edges": [0, *steps, 1],
        "bars": [_bars(touching[index], above[index]) for index in study.choices],
        "touching": touching,
        "above": above.tolist(),
        "positives": positives.tolist(),
    }


@functools.partial(jax.jit, static_argnames="force_best")
def _positives(
    objects: Objects, priors: jax.Array, thresholds: jax.Array, force_best: bool
) -> jax.Array:
    matcher = functools.partial(match, objects, priors, force_best=force_best)
    return jax.lax.map(lambda threshold: matcher(threshold).positive.sum(), thresholds)


def _narrowing(
    study: Study, index: int, reached: np.ndarray, above: np.ndarray, steps: list[float]
) -> list[Panel]:
    chosen, truth = at(object=index), Mark(study.subject.boxes[index], GREEN)
    touching = study.overlaps[index] > 0
    dots = [*study.dots(touching, BLUE), truth]
    boxes = [
        Mark(study.corners[reached == top], YELLOW, "thin", when={"threshold": range(top)})
        for top in range(1, len(steps) + 1)
    ]
    notes = [
        Note(f"{count(number, 'prior')} with an IoU of {step:.2f} or more", at(threshold=place))
        for place, (step, number) in enumerate(zip(steps, above, strict=True))
    ]
    note = Note(f"{count(touching.sum(), 'prior')} with an IoU above 0")
    return [
        Panel(study.picture, dots, "Overlapping", [note], veil=0.6, when=chosen),
        Panel(study.picture, [*boxes, truth], "Above the threshold", notes, veil=0.6, when=chosen),
    ]


def _bars(touching: int, above: np.ndarray) -> list[tuple[int, float]]:
    """The priors between neighbouring thresholds, and each count's height on a log scale."""
    counts = -np.diff([touching, *above, 0])
    heights = np.log1p(counts) / np.log1p(max(counts.max(), 1))
    return list(zip(counts.tolist(), heights.tolist(), strict=True))
