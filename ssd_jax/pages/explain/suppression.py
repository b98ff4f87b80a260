"""The chapter that shows the boxes before and after non-maximum suppression."""

from collections.abc import Iterable

import jax
import numpy as np

from ssd_jax.core.structs import Prediction
from ssd_jax.data.text import count
from ssd_jax.drawing.boxes import class_colour
from ssd_jax.inference import Detector
from ssd_jax.inference.inputs import prepare
from ssd_jax.inference.tiles import Layout, resized
from ssd_jax.models import Blueprint, Network
from ssd_jax.pages.explain.study import FEW, Chapter, Study, slider_over
from ssd_jax.pages.figures import (
    WHITE,
    Figure,
    Mark,
    Note,
    Panel,
    Style,
    at,
    class_legend,
)

_MOST_BOXES = 5000  # that a panel draws, with the highest scores


def suppression(study: Study) -> Chapter:
    """Returns the chapter that shows the detections with and without suppression.

    A box only suppresses boxes with lower scores. So one detection at the slider's lowest score
    serves all of its positions, which only hide boxes.
    """
    if (detector := study.method.detector) is None:
        return Chapter("suppression")
    blueprint = detector.blueprint
    prepared = prepare(study.example, blueprint, bgr=False, keep=True)
    layout, (stops, start) = prepared.layout, _score_stops(blueprint)
    before = _before_suppression(study, detector, layout, prepared.inputs)
    after = detector(study.example, threshold=stops[0])
    size = (study.example.width, study.example.height) * 2
    tiles = np.array([(x.start, y.start, x.stop, y.stop) for y, x in layout.tiles]) / size
    outlines = [Mark(tiles, WHITE, "faint")] if len(tiles) > 1 else []

    def panel(title: str, found: Prediction, tagged: bool) -> Panel:
        reached = np.searchsorted(np.array(stops, found.scores.dtype), found.scores, side="right")
        notes = []
        for position, stop in enumerate(stops):
            number = (reached > position).sum()
            text = f"{count(number, 'box')} with a score of {stop:.2f} or more"
            text += f". The best {_MOST_BOXES:,} are drawn" if number > _MOST_BOXES else ""
            notes.append(Note(text, at(score=position)))
        columns = found.boxes / size, found.labels, found.scores, reached
        marks = _marks(study, [column[:_MOST_BOXES] for column in columns], tagged)
        return Panel(study.whole.thumbnail, outlines + marks, title, notes, veil=0.45)

    panels = [panel("Before suppression", before, False), panel("After", after, not outlines)]
    legend = class_legend(after.labels.tolist(), blueprint.classes)
    legend += [(WHITE, "faint", "a tile")] if outlines else []
    return Chapter(
        "suppression",
        Figure(panels, 2 if study.window is None and not outlines else 1, legend),
        slider_over("score", "Lowest score", stops, start),
        settings=resized(blueprint, layout.size).detection,
        prepared=prepared,
        one_class=after.same_object is not None,
    )


def _score_stops(blueprint: Blueprint) -> tuple[list[float], float]:
    """Returns the scores that the slider offers, and the run's own threshold among them."""
    floor = blueprint.detection.score_threshold
    own, others = max(blueprint.threshold, floor), [n / 20 for n in range(1, 20) if n / 20 > floor]
    # At the floor, the detector returns every class of an object, even with `one_class_each`.
    others += [] if blueprint.detection.one_class_each else [floor]
    return sorted({own, *(stop for stop in others if f"{stop:.2f}" != f"{own:.2f}")}), own


def _before_suppression(
    study: Study, detector: Detector, layout: Layout, tiles: Iterable[np.ndarray]
) -> Prediction:
    """Returns all boxes that enter suppression, from every tile, in the image's pixels."""
    blueprint = resized(detector.blueprint, layout.size)
    priors = blueprint.output_shapes["logits"][0]
    room = len(blueprint.classes) * min(blueprint.detection.max_per_class, priors)
    keep_all = blueprint.with_detection(nms_threshold=1, across_classes=False, max_detections=room)
    is_compiled = layout.size == study.blueprint.preprocess.size
    apply = study.apply if is_compiled else jax.jit(Network(blueprint).apply)
    detect = jax.jit(lambda batch: keep_all.detect({name: x[0] for name, x in batch.items()}))
    outputs = (apply(detector.weights, np.float32(tile[None])) for tile in tiles)
    return layout.join(map(jax.device_get, map(detect, outputs)), keep_all)


def _marks(study: Study, columns: list[np.ndarray], tagged: bool) -> list[Mark]:
    """Returns detections as marks, each visible at those stops of the slider that it reaches.

    Args:
        study: The image's results. If it has many objects, a tag is the score alone.
        columns: The boxes, labels and scores, and the number of stops that each score reaches.
        tagged: Whether each box gets a tag. If not, boxes that look alike share one mark.
    """
    (boxes, labels, _, reached), marks = columns, []
    if not tagged:
        for top, label in np.unique(np.stack([reached, labels], axis=1), axis=0).tolist():
            own = boxes[(reached == top) & (labels == label)]
            marks.append(Mark(own, class_colour(label), "thin", when={"score": range(top)}))
        return marks
    few = len(study.whole.boxes) <= FEW
    style: Style = "bold" if few else "thin"
    for box, label, score, top in zip(*columns, strict=True):
        tag = f"{study.blueprint.classes[label - 1]} {score:.2f}" if few else f"{score:.2f}"
        marks.append(Mark(box, class_colour(int(label)), style, tag, {"score": range(top)}))
    return marks
