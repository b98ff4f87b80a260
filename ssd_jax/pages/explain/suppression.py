"""Chapter 6: the boxes before and after non-maximum suppression."""

import dataclasses

import jax
import numpy as np

from ssd_jax.core.structs import Detections
from ssd_jax.data.text import count
from ssd_jax.drawing.boxes import class_colour
from ssd_jax.models import Blueprint
from ssd_jax.pages.drawing.panels import Control, Figure, Key, Mark, Note, Panel, at
from ssd_jax.pages.explain.study import FEW, Chapter, Study

_START = 0.3  # low enough that several priors answer for most objects
_MOST_IN_KEY = 12


def suppression(study: Study) -> Chapter:
    """Detects with and without suppression. A box only drops worse ones, so scores filter both."""
    assert study.method.detector
    blueprint = study.method.detector.blueprint
    settings = blueprint.detection
    room = len(blueprint.classes) * min(settings.max_per_class, len(study.priors))
    keep_all = dataclasses.replace(
        settings, nms_threshold=1, across_classes=False, max_detections=room
    )
    before = _detect(study, dataclasses.replace(blueprint, detection=keep_all))
    after = _detect(study, blueprint)
    floor = settings.score_threshold
    steps = [floor, *(n / 20 for n in range(1, 20) if n / 20 > floor)]
    start = int(np.abs(np.array(steps) - _START).argmin())

    def reached(found: Detections) -> np.ndarray:
        return np.searchsorted(np.array(steps, found.scores.dtype), found.scores, side="right")

    def panel(title: str, found: Detections, marks: list[Mark]) -> Panel:
        tops = reached(found)
        notes = [
            Note(f"{count((tops > i).sum(), 'box')} with a score of {step:g} or more", at(score=i))
            for i, step in enumerate(steps)
        ]
        return Panel(study.picture, marks, title, notes, veil=0.45)

    crowded = len(study.subject.boxes) > FEW
    panels = [
        panel("Before suppression", before, _candidates(before, reached(before))),
        panel("After", after, _kept(after, reached(after), None if crowded else blueprint.classes)),
    ]
    labels = list(dict.fromkeys(after.labels.tolist()))[:_MOST_IN_KEY]
    key: Key = [(class_colour(label), "bold", blueprint.classes[label - 1]) for label in labels]
    return {
        "figure": Figure(panels, 2, key),
        "controls": [Control("score", "Lowest score", [f"{step:.2f}" for step in steps], start)],
        "settings": settings,
    }


def _detect(study: Study, blueprint: Blueprint) -> Detections:
    found = jax.device_get(jax.jit(blueprint.detect)(study.outputs))
    return Detections(*(column[found.valid] for column in found))


def _candidates(found: Detections, reached: np.ndarray) -> list[Mark]:
    marks = []
    for top, label in np.unique(np.stack([reached, found.labels], axis=1), axis=0).tolist():
        boxes = np.asarray(found.boxes)[(reached == top) & (found.labels == label)]
        marks.append(Mark(boxes, class_colour(label), "thin", when={"score": range(top)}))
    return marks


def _kept(found: Detections, reached: np.ndarray, classes: tuple[str, ...] | None) -> list[Mark]:
    """Worst first, so that the best lie on top. Without `classes`, a tag is the score alone."""
    marks = []
    for box, label, score, top in zip(*found[:3], reached, strict=True):
        tag = f"{classes[label - 1]} {score:.2f}" if classes else f"{score:.2f}"
        marks.append(Mark(box, class_colour(int(label)), tag=tag, when={"score": range(top)}))
    return marks[::-1]
