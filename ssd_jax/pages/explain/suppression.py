"""The boxes before and after non-maximum suppression."""

import dataclasses

import numpy as np

from ssd_jax.data.text import count
from ssd_jax.drawing.boxes import class_colour
from ssd_jax.inference import Detector, Prediction
from ssd_jax.pages.drawing.panels import Control, Figure, Key, Mark, Note, Panel, Style, at
from ssd_jax.pages.explain.study import FEW, Chapter, Study

_MOST_IN_KEY = 12


def suppression(study: Study) -> Chapter:
    """Detects with and without suppression. A box only drops worse ones, so scores filter both."""
    if (detector := study.method.detector) is None:
        return {"template": "suppression"}
    blueprint, settings = detector.blueprint, detector.blueprint.detection
    priors = blueprint.output_shapes["logits"][0]
    room = len(blueprint.classes) * min(settings.max_per_class, priors)
    keep_all = blueprint.with_detection(nms_threshold=1, across_classes=False, max_detections=room)
    before, after = (
        _detect(study, each) for each in (Detector(keep_all, detector.weights), detector)
    )
    start = max(blueprint.threshold, floor := settings.score_threshold)
    others = (floor, *(n / 20 for n in range(1, 20) if n / 20 > floor))
    steps = sorted({start, *(step for step in others if f"{step:.2f}" != f"{start:.2f}")})

    def reached(found: Prediction) -> np.ndarray:
        return np.searchsorted(np.array(steps, found.scores.dtype), found.scores, side="right")

    def panel(title: str, found: Prediction, marks: list[Mark]) -> Panel:
        tops = reached(found)
        notes = [
            Note(f"{count((tops > i).sum(), 'box')} with a score of {s:.2f} or more", at(score=i))
            for i, s in enumerate(steps)
        ]
        return Panel(study.whole.picture, marks, title, notes, veil=0.45)

    panels = [
        panel("Before suppression", before, _candidates(before, reached(before))),
        panel("After", after, _kept(after, reached(after), len(study.whole.boxes) <= FEW)),
    ]
    labels = list(dict.fromkeys(after.labels.tolist()))[:_MOST_IN_KEY]
    key: Key = [(class_colour(label), "bold", blueprint.classes[label - 1]) for label in labels]
    texts = [f"{step:.2f}" for step in steps]
    return {
        "template": "suppression",
        "figure": Figure(panels, 2 if study.window is None else 1, key),
        "controls": [Control("score", "Lowest score", texts, steps.index(start))],
        "settings": settings,
    }


def _detect(study: Study, detector: Detector) -> Prediction:
    """All detections of the whole picture, in fractions of it."""
    found = detector(study.whole.pixels, threshold=0)
    return dataclasses.replace(found, boxes=found.boxes / (study.whole.pixels.shape[1::-1] * 2))


def _candidates(found: Prediction, reached: np.ndarray) -> list[Mark]:
    marks = []
    for top, label in np.unique(np.stack([reached, found.labels], axis=1), axis=0).tolist():
        boxes = found.boxes[(reached == top) & (found.labels == label)]
        marks.append(Mark(boxes, class_colour(label), "thin", when={"score": range(top)}))
    return marks


def _kept(found: Prediction, reached: np.ndarray, named: bool) -> list[Mark]:
    """Best first, so that their tags find room."""
    marks = []
    for box, label, score, top in zip(
        found.boxes, found.labels, found.scores, reached, strict=True
    ):
        tag = f"{found.classes[label - 1]} {score:.2f}" if named else f"{score:.2f}"
        style: Style = "bold" if named else "thin"
        marks.append(Mark(box, class_colour(int(label)), style, tag, {"score": range(top)}))
    return marks
