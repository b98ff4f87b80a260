"""The chapters on matching: how a matcher chooses the positive priors, and whose each one is."""

import functools
from typing import Any

import jax
import numpy as np

from ssd_jax.core import match, match_adaptive
from ssd_jax.core.boxes import to_centers
from ssd_jax.core.matching.adaptive import nearest_by_level
from ssd_jax.core.structs import Objects
from ssd_jax.data.text import count
from ssd_jax.drawing.boxes import Colour
from ssd_jax.pages.explain.study import Chapter, Study, slider_over
from ssd_jax.pages.figures import (
    BLUE,
    GREEN,
    WHITE,
    YELLOW,
    Figure,
    Legend,
    Mark,
    Note,
    Panel,
    at,
    window_around,
)

_MOST_ROWS = 20  # in the table of an object's positives
_MOST_CONTENDERS = 5  # other objects that are shown beside a contested prior


def matcher(study: Study) -> Chapter:
    """Returns the chapter for the matcher that the objective called."""
    return study.chapter_for("matcher", {match: _by_threshold, match_adaptive: _adaptive}, _other)


def _by_threshold(study: Study) -> Chapter:
    """Returns the chapter for the paper's matcher, with a slider for its IoU threshold."""
    settings = study.watched.calls["matcher"].settings
    stops = sorted({settings["threshold"], *(twentieths / 20 for twentieths in range(2, 20))})
    thresholds = np.array(stops, study.prior_ious.dtype)
    # For each object of the menu, `reached` counts the thresholds that each prior reaches, and
    # `above` counts the priors that reach each threshold.
    reached = np.searchsorted(thresholds, study.prior_ious[: len(study.choices)], side="right")
    above = np.array([(reached > stop).sum(axis=1) for stop in range(len(stops))]).T
    touching = (study.prior_ious > 0).sum(axis=1)
    positives = _count_positives(study.objects, study.priors, thresholds, settings["force_best"])
    everything = study.dots(np.ones(len(study.priors), bool), WHITE)
    total = Note(count(len(study.priors), "prior"))
    panels = [Panel(study.image, everything, "All", [total], veil=0.6)]
    for index in study.choices:
        panels += _threshold_panels(study, index, reached[index], above[index], stops)
    legend: Legend = [(WHITE, "dots", "a cell's centre"), (GREEN, "bold", "the object")]
    legend += [(BLUE, "dots", "a cell with a prior that overlaps it"), (YELLOW, "thin", "a prior")]
    return Chapter(
        "threshold",
        Figure(panels, 3, legend),
        slider_over("threshold", "IoU threshold", stops, settings["threshold"]),
        settings=settings,
        edges=[0, *stops, 1],
        bars=[_histogram(touching[index], above[index]) for index in study.choices],
        touching=touching,
        above=above.tolist(),
        positives=positives.tolist(),
    )


@functools.partial(jax.jit, static_argnames="force_best")
def _count_positives(
    objects: Objects, priors: jax.Array, thresholds: jax.Array, force_best: bool
) -> jax.Array:
    """Returns the number of positive priors that `match` gives at each threshold."""
    match_at = functools.partial(match, objects, priors, force_best=force_best)
    return jax.lax.map(lambda threshold: match_at(threshold).positive.sum(), thresholds)


def _threshold_panels(
    study: Study, index: int, reached: np.ndarray, above: np.ndarray, stops: list[float]
) -> list[Panel]:
    """Returns two panels of an object: the priors that touch it, and those above the threshold."""
    chosen, truth = at(object=index), Mark(study.subject.boxes[index], GREEN)
    touching = study.prior_ious[index] > 0
    dots = [*study.dots(touching, BLUE), truth]
    boxes = [
        Mark(study.corners[reached == top], YELLOW, "thin", when={"threshold": range(top)})
        for top in range(1, len(stops) + 1)
    ]
    notes = [
        Note(f"{count(number, 'prior')} with an IoU of {stop:.2f} or more", at(threshold=position))
        for position, (stop, number) in enumerate(zip(stops, above, strict=True))
    ]
    note = Note(f"{count(touching.sum(), 'prior')} with an IoU above 0")
    return [
        Panel(study.image, dots, "Overlapping", [note], veil=0.6, when=chosen),
        Panel(study.image, [*boxes, truth], "Above the threshold", notes, veil=0.6, when=chosen),
    ]


def _histogram(touching: int, above: np.ndarray) -> list[tuple[int, float]]:
    """Returns the number of priors between neighbouring thresholds, with each bar's log height."""
    counts = -np.diff([touching, *above, 0])
    heights = np.log1p(counts) / np.log1p(max(counts.max(), 1))
    return list(zip(counts.tolist(), heights.tolist(), strict=True))


def _adaptive(study: Study) -> Chapter:
    """Returns the chapter for ATSS: each object's candidates, its threshold and its positives."""
    settings = study.watched.calls["matcher"].settings

    def nearest(boxes: jax.Array, priors: jax.Array) -> jax.Array:
        centres = to_centers(boxes)[:, None]
        return nearest_by_level(centres, priors, study.levels, settings["nearest"])

    candidates = np.asarray(jax.jit(nearest)(study.objects.boxes, study.priors))
    panels, rows = [], []
    for index in study.choices:
        near, own = candidates[index], study.positives_of(index)
        ious = study.prior_ious[index, near]
        threshold = ious.mean() + settings["deviations"] * ious.std()
        above = near[ious >= threshold]
        rows.append((ious.mean(), ious.std(), threshold, len(above), len(own)))
        spread = f"IoU {ious.mean():.2f} ± {ious.std():.2f}"
        panels += _panels(study, index, ("Its candidates", study.corners[near], WHITE, spread))
        high = "Above its threshold", study.corners[above], BLUE, f"IoU {threshold:.2f} or more"
        panels += _panels(study, index, high, ("Its positives", study.corners[own], YELLOW, ""))
    legend: Legend = [(GREEN, "bold", "the object"), (WHITE, "thin", "a candidate")]
    legend += [(BLUE, "thin", "one above the threshold"), (YELLOW, "thin", "a positive prior")]
    return Chapter("adaptive", Figure(panels, 3, legend), settings=settings, rows=rows)


def _other(study: Study) -> Chapter:
    """Returns the chapter for any other matcher: each object's positives and their predictions."""
    call, trained = study.call("matcher"), bool(study.method.detector)
    panels = []
    for index in study.choices:
        own = study.positives_of(index)
        priors = "Its positives", study.corners[own], YELLOW, _span(study.prior_ious[index, own])
        boxes = "What they predict", study.boxes[own], BLUE, _span(study.box_ious[index, own])
        panels += _panels(study, index, *[priors, boxes] if trained else [priors])
    legend: Legend = [(GREEN, "bold", "the object"), (YELLOW, "thin", "a positive prior")]
    legend += [(BLUE, "thin", "its predicted box")] if trained else []
    predictions = [name for name in ("boxes", "logits") if call and name in call.arrays]
    tables = [_table_of_positives(study, index) for index in study.choices]
    return Chapter("matcher", Figure(panels, 2, legend), predictions=predictions, tables=tables)


def _table_of_positives(study: Study, index: int) -> dict[str, Any]:
    """Returns the rows and columns of a table of an object's positives, the best boxes first."""
    own, matches = study.positives_of(index), study.matches
    shown = own[np.argsort(-study.box_ious[index, own], kind="stable")[:_MOST_ROWS]]
    columns = {"Prior's IoU": study.prior_ious[index]}
    if study.method.detector:
        label = study.labels_of(study.subject)[index]
        columns |= {"Box's IoU": study.box_ious[index], "Score": study.scores[:, label - 1]}
    extras = {"Target score": matches.soft_targets, "Box weight": matches.box_weights}
    columns |= {name: values for name, values in extras.items() if values is not None}
    return {"priors": shown, "left_out": len(own) - len(shown), "columns": columns}


def _span(ious: np.ndarray) -> str:
    """Returns the range of some IoUs as text, or an empty text if there are none."""
    return f"IoU {ious.min():.2f} to {ious.max():.2f}" if len(ious) else ""


def _panels(study: Study, index: int, *views: tuple[str, np.ndarray, Colour, str]) -> list[Panel]:
    """Returns a close-up of an object for each (title, boxes, colour, remark), all at one scale."""
    truth, panels = Mark(study.subject.boxes[index], GREEN), []
    window = window_around(np.vstack([truth.boxes, *(view[1] for view in views)]), margin=0.1)
    for title, boxes, colour, remark in views:
        marks = [Mark(boxes, colour, "thin"), truth]
        note = Note(f"{count(len(boxes), 'prior')}{', ' if remark else ''}{remark}")
        panels.append(Panel(study.image, marks, title, [note], window, when=at(object=index)))
    return panels


def assignment(study: Study) -> Chapter | None:
    """Returns the chapter that shows which object each positive learns, if a matcher was called."""
    if not study.call("matcher"):
        return None
    positives = [study.positives_of(index) for index in range(len(study.subject.boxes))]
    marks = [Mark(study.corners[own], study.colour(i), "thin") for i, own in enumerate(positives)]
    counts = [len(own) for own in positives]
    note = Note(f"{count(sum(counts), 'prior')}, each in the colour of its object")
    overview = Panel(study.image, marks + study.marks(), "The positive priors", [note], veil=0.6)
    contests = [_contested_prior(study, index) for index in study.choices]
    legend: Legend = [(WHITE, "bold", "an object"), (WHITE, "thin", "a positive prior")]
    legend += [(WHITE, "dashed", "the one prior")]
    figure = Figure([overview, *(contest["panel"] for contest in contests)], 2, legend)
    return Chapter("assignment", figure, contests=contests, counts=counts)


def _contested_prior(study: Study, index: int) -> dict[str, Any]:
    """Returns the object's positive prior that overlaps another object most, with its panel.

    `contenders` are the objects that overlap this prior, by falling IoU, and `winner` is the one
    that it is matched to, if any.
    """
    candidates = study.positives_or_best(index)
    others = np.delete(study.prior_ious[:, candidates], index, axis=0).max(axis=0, initial=0)
    prior = candidates[np.lexsort((study.prior_ious[index, candidates], others))[-1]]
    ious = study.prior_ious[:, prior]
    order = np.argsort(-ious, kind="stable").tolist()
    contenders = [i for i in order if i == index or (i in order[:_MOST_CONTENDERS] and ious[i] > 0)]
    winner = int(study.matches.index[prior]) if study.matches.positive[prior] else None
    marks = [*map(study.mark, contenders), Mark(study.corners[prior], WHITE, "dashed")]
    title = f"Prior {prior:,} learns {'background' if winner is None else study.name(winner)}"
    note = "IoU " + ", ".join(f"{ious[i]:.2f} with {study.name(i)}" for i in contenders[:3])
    panel = study.close_up(index, marks, title, note, margin=0.12)._replace(veil=0.35)
    return {"prior": prior, "contenders": contenders, "winner": winner, "panel": panel}
