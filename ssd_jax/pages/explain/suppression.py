"""The boxes before and after non-maximum suppression."""

import jax
import numpy as np

from ssd_jax.data.text import count
from ssd_jax.drawing.boxes import class_colour
from ssd_jax.inference import Detector
from ssd_jax.inference.pictures import Picture, prepare
from ssd_jax.inference.tiles import Found, resized
from ssd_jax.models import Blueprint, Network
from ssd_jax.pages.drawing.panels import WHITE, Control, Figure, Key, Mark, Note, Panel, Style, at
from ssd_jax.pages.explain.study import FEW, Chapter, Study

_MOST_IN_KEY = 12
_MOST_BOXES = 5000  # of a panel, best first


def suppression(study: Study) -> Chapter:
    """Detects with and without suppression. A box only drops worse ones, so scores filter both."""
    if (detector := study.method.detector) is None:
        return {"template": "suppression"}
    blueprint = detector.blueprint
    picture = prepare(study.example, blueprint, bgr=False, keep=True)
    steps, start = _thresholds(blueprint)
    predicted = detector(study.example, threshold=steps[0])
    after = Found(predicted.boxes, predicted.labels, predicted.scores)
    size = np.tile(picture.layout.picture[::-1], 2)
    tiles = np.array([(x.start, y.start, x.stop, y.stop) for y, x in picture.layout.tiles]) / size
    outlines = [Mark(tiles, WHITE, "faint")] if len(tiles) > 1 else []

    def panel(title: str, found: Found, tagged: bool) -> Panel:
        tops = np.searchsorted(np.array(steps, found.scores.dtype), found.scores, side="right")
        notes = []
        for place, step in enumerate(steps):
            text = (
                f"{count(number := (tops > place).sum(), 'box')} with a score of {step:.2f} or more"
            )
            text += f". The best {_MOST_BOXES:,} are drawn" if number > _MOST_BOXES else ""
            notes.append(Note(text, at(score=place)))
        best = Found(*(column[:_MOST_BOXES] for column in found._replace(boxes=found.boxes / size)))
        reached = tops[:_MOST_BOXES]
        marks = _kept(study, best, reached) if tagged else _candidates(best, reached)
        return Panel(study.whole.picture, outlines + marks, title, notes, veil=0.45)

    panels = [
        panel("Before suppression", _unsuppressed(study, detector, picture), tagged=False),
        panel("After", after, tagged=len(tiles) == 1),
    ]
    labels = list(dict.fromkeys(after.labels.tolist()))[:_MOST_IN_KEY]
    key: Key = [(class_colour(label), "bold", blueprint.classes[label - 1]) for label in labels]
    key += [(WHITE, "faint", "a tile")] if outlines else []
    texts = [f"{step:.2f}" for step in steps]
    return {
        "template": "suppression",
        "figure": Figure(panels, 2 if study.window is None and not outlines else 1, key),
        "controls": [Control("score", "Lowest score", texts, start)],
        "settings": resized(blueprint, picture.layout.size).detection,
        "picture": picture,
        "one_class": predicted.same_object is not None,
    }


def _thresholds(blueprint: Blueprint) -> tuple[list[float], int]:
    """The slider's scores, and the place of the run's own among them."""
    floor = blueprint.detection.score_threshold
    own, others = max(blueprint.threshold, floor), [n / 20 for n in range(1, 20) if n / 20 > floor]
    # At the lowest scores, a run that shows one class for an object would give them all.
    others += [] if blueprint.detection.one_class_each else [floor]
    steps = sorted({own, *(step for step in others if f"{step:.2f}" != f"{own:.2f}")})
    return steps, steps.index(own)


def _unsuppressed(study: Study, detector: Detector, picture: Picture) -> Found:
    """All boxes that enter suppression, from every tile."""
    blueprint = resized(detector.blueprint, picture.layout.size)
    priors = blueprint.output_shapes["logits"][0]
    room = len(blueprint.classes) * min(blueprint.detection.max_per_class, priors)
    keep_all = blueprint.with_detection(nms_threshold=1, across_classes=False, max_detections=room)
    as_trained = picture.layout.size == study.blueprint.preprocess.size  # and so compiled already
    apply = study.apply if as_trained else jax.jit(Network(blueprint).apply)
    detect = jax.jit(lambda batch: keep_all.detect({name: x[0] for name, x in batch.items()}))
    outputs = (apply(detector.weights, np.float32(tile[None])) for tile in picture.inputs)
    return picture.layout.join(map(jax.device_get, map(detect, outputs)), keep_all)


def _candidates(found: Found, reached: np.ndarray) -> list[Mark]:
    marks = []
    for top, label in np.unique(np.stack([reached, found.labels], axis=1), axis=0).tolist():
        boxes = found.boxes[(reached == top) & (found.labels == label)]
        marks.append(Mark(boxes, class_colour(label), "thin", when={"score": range(top)}))
    return marks


def _kept(study: Study, found: Found, reached: np.ndarray) -> list[Mark]:
    """Best first, so that their tags find room. In a crowd, a tag is the score alone."""
    marks, few = [], len(study.whole.boxes) <= FEW
    style: Style = "bold" if few else "thin"
    for box, label, score, top in zip(*found, reached, strict=True):
        tag = f"{study.blueprint.classes[label - 1]} {score:.2f}" if few else f"{score:.2f}"
        marks.append(Mark(box, class_colour(int(label)), style, tag, {"score": range(top)}))
    return marks
