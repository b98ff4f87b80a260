"""How the positive priors are chosen: a chapter for each matcher, and one for any other."""

from typing import Any

import jax
import numpy as np

from ssd_jax.core import match, match_adaptive
from ssd_jax.core.boxes import to_centers
from ssd_jax.core.matching.adaptive import nearest_by_level
from ssd_jax.data.text import count
from ssd_jax.pages.drawing.panels import (
    BLUE,
    GREEN,
    WHITE,
    YELLOW,
    Figure,
    Key,
    Mark,
    Note,
    Panel,
    at,
    window_around,
)
from ssd_jax.pages.explain.study import Chapter, Study
from ssd_jax.pages.explain.threshold import by_threshold

_MOST_ROWS = 20


def matching(study: Study) -> Chapter:
    """The chapter for the matcher that the objective called."""
    return study.write("matcher", {match: by_threshold, match_adaptive: _adaptive}, _any)


def _adaptive(study: Study) -> Chapter:
    """Each object's candidates, the threshold that they give, and the priors that it wins."""
    settings = study.watched.calls["matcher"].settings

    def nearest(boxes: jax.Array, priors: jax.Array) -> jax.Array:
        centres = to_centers(boxes)[:, None]
        return nearest_by_level(centres, priors, study.levels, settings["nearest"])

    candidates = np.asarray(jax.jit(nearest)(study.objects.boxes, study.priors))
    panels, rows = [], []
    for index in study.choices:
        near, own = candidates[index], study.learners(index)
        overlaps = study.overlaps[index, near]
        threshold = overlaps.mean() + settings["deviations"] * overlaps.std()
        above = near[overlaps >= threshold]
        rows.append((overlaps.mean(), overlaps.std(), threshold, len(above), len(own)))
        spread = f"IoU {overlaps.mean():.2f} ± {overlaps.std():.2f}"
        everyone = Mark(study.corners[near], WHITE, "thin")
        panels += _panels(study, index, ("Its candidates", everyone, spread))
        high = Mark(study.corners[above], BLUE, "thin"), f"IoU {threshold:.2f} or more"
        won = Mark(study.corners[own], YELLOW, "thin"), ""
        panels += _panels(study, index, ("Above its threshold", *high), ("Its positives", *won))
    key: Key = [(GREEN, "bold", "the object"), (WHITE, "thin", "a candidate")]
    key += [(BLUE, "thin", "one above the threshold"), (YELLOW, "thin", "a positive prior")]
    figure = Figure(panels, 3, key)
    return {"template": "adaptive", "figure": figure, "settings": settings, "rows": rows}


def _any(study: Study) -> Chapter:
    """Each object's positives, beside all that a matcher may have chosen them by."""
    call, trained = study.call("matcher"), bool(study.method.detector)
    panels = []
    for index in study.choices:
        own = study.learners(index)
        priors = Mark(study.corners[own], YELLOW, "thin")
        views = [("Its positives", priors, _span(study.overlaps[index, own]))]
        if trained:
            boxes = Mark(study.boxes[own], BLUE, "thin")
            views.append(("What they predict", boxes, _span(study.fits[index, own])))
        panels += _panels(study, index, *views)
    key: Key = [(GREEN, "bold", "the object"), (YELLOW, "thin", "a positive prior")]
    key += [(BLUE, "thin", "its predicted box")] if trained else []
    return {
        "template": "matcher",
        "figure": Figure(panels, 2, key),
        "predictions": [name for name in ("boxes", "logits") if call and name in call.arrays],
        "tables": [_positives(study, index) for index in study.choices],
    }


def _positives(study: Study, index: int) -> dict[str, Any]:
    """The columns of a table of an object's positives, with the best boxes first."""
    own, matches = study.learners(index), study.matches
    shown = own[np.argsort(-study.fits[index, own], kind="stable")[:_MOST_ROWS]]
    columns = {"Prior's IoU": study.overlaps[index]}
    if study.method.detector:
        label = study.labels_of(study.subject)[index]
        columns |= {"Box's IoU": study.fits[index], "Score": study.scores[:, label - 1]}
    extras = {"Target score": matches.soft_targets, "Box weight": matches.box_weights}
    columns |= {name: values for name, values in extras.items() if values is not None}
    return {"priors": shown, "left_out": len(own) - len(shown), "columns": columns}


def _span(overlaps: np.ndarray) -> str:
    return f"IoU {overlaps.min():.2f} to {overlaps.max():.2f}" if len(overlaps) else ""


def _panels(study: Study, index: int, *views: tuple[str, Mark, str]) -> list[Panel]:
    """For each title, priors and remark, a panel around an object. All have one scale."""
    truth = Mark(study.subject.boxes[index], GREEN)
    window = window_around(np.vstack([truth.boxes, *(mark.boxes for _, mark, _ in views)]), 0.1)
    return [
        Panel(
            study.picture,
            [mark, truth],
            title,
            [Note(f"{count(len(mark.boxes), 'prior')}{', ' if remark else ''}{remark}")],
            window,
            when=at(object=index),
        )
        for title, mark, remark in views
    ]
