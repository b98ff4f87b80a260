"""The chapters on the box loss, the class loss and their weighted total."""

import functools
from typing import Any

import jax
import numpy as np

from ssd_jax.core import confidence_loss, giou_loss, localization_loss, quality_focal_loss
from ssd_jax.core.losses.confidence import hard_negatives
from ssd_jax.core.losses.localization import smooth_l1
from ssd_jax.core.losses.multibox import divisor, summed_loss, targets, terms
from ssd_jax.core.structs import BACKGROUND, IGNORED
from ssd_jax.data.text import count
from ssd_jax.pages.explain.study import Chapter, Study
from ssd_jax.pages.explain.watching import Call
from ssd_jax.pages.figures import (
    ALWAYS,
    BLUE,
    GREEN,
    RED,
    WHITE,
    YELLOW,
    Axis,
    Chart,
    Figure,
    Legend,
    Line,
    Mark,
    Note,
    Panel,
    Point,
)

_MOST_DRAWN = 5  # hard negatives that are drawn as boxes
_HARD_SHARE = 0.01  # of the negatives, which are called hard where the loss mines none
_Caption = tuple[str, list[Note], str]


def box_loss(study: Study) -> Chapter:
    """Returns the chapter for the box loss that the objective called."""
    known = {localization_loss: _smooth_l1, giou_loss: _giou}
    return study.chapter_for("box_loss", known, _other_box_loss)


def _smooth_l1(study: Study) -> Chapter:
    """Returns the chapter that puts each followed prior's four errors on the smooth L1 curve."""
    call = study.watched.calls["box_loss"]
    beta = call.settings["beta"]
    loss_of = jax.jit(lambda error: smooth_l1(error, 0 * error, beta=beta))
    errors = (call.arrays["offsets"] - call.arrays["target_offsets"])[study.followed]
    losses, charts = np.asarray(loss_of(errors)), []
    for own, costs in zip(errors, losses, strict=True):
        reach = float(np.ceil(np.nanmax([2 * beta, *np.abs(own)])))
        across = Axis.covering("predicted − target", -reach, reach)
        x = np.linspace(across.ticks[0], across.ticks[-1], 61)
        y = np.asarray(loss_of(x))
        up = Axis.covering("smooth L1", 0, float(y.max()))
        charts.append(Chart(across, up, [Line(x, y)], [*map(Point, own, costs)]))
    return Chapter("smooth_l1", beta=beta, errors=errors, terms=losses, charts=charts)


def _giou(study: Study) -> Chapter:
    """Returns the chapter that shows each followed prior's box, its object and their enclosure."""
    call = study.watched.calls["box_loss"]
    without_weights = {name: rows for name, rows in call.arrays.items() if name != "box_weights"}
    weighted, plain = call.by_prior(), call._replace(arrays=without_weights).by_prior()
    panels = []
    for index, prior in enumerate(study.followed):
        pair = np.stack([study.subject.boxes[index], study.boxes[prior]])
        enclosing = np.append(pair[:, :2].min(axis=0), pair[:, 2:].max(axis=0))
        marks = [Mark(pair[0], GREEN), Mark(pair[1], BLUE), Mark(enclosing, YELLOW, "dashed")]
        note = "This object has no positive prior, and so no box loss"
        if prior in study.positives_of(index):
            iou = study.box_ious[index, prior]
            note = f"1 − {iou:.3f} + {plain[prior] - 1 + iou:z.3f} = {plain[prior]:.3f}"
        panels.append(study.close_up(index, marks, f"The box of prior {prior:,}", note))
    legend: Legend = [(GREEN, "bold", "the object"), (BLUE, "bold", "the predicted box")]
    legend += [(YELLOW, "dashed", "the box that encloses both")]
    losses = [weighted[study.positives_of(index)].sum() for index in study.choices]
    return Chapter("giou", Figure(panels, 2, legend), fits=_mean_ious(study), losses=losses)


def _other_box_loss(study: Study) -> Chapter:
    """Returns the chapter for a box loss that has none of its own: the positives' mean IoUs."""
    return Chapter("box_loss", fits=_mean_ious(study))


def _mean_ious(study: Study) -> dict[int, tuple[int, float, float]]:
    """Returns, by object, its number of positives and their mean IoU as priors and as boxes."""
    return {
        index: (len(own), study.prior_ious[index, own].mean(), study.box_ious[index, own].mean())
        for index in study.choices
        if len(own := study.positives_of(index))
    }


def class_loss(study: Study) -> Chapter:
    """Returns the chapter for the class loss that the objective called."""
    known = {confidence_loss: _mining, quality_focal_loss: _quality_focal}
    return study.chapter_for("class_loss", known, _other_class_loss)


def _mining(study: Study) -> Chapter:
    """Returns the chapter on hard negative mining. Without a run, IoU stands in for the loss."""
    call, trained = study.watched.calls["class_loss"], bool(study.method.detector)
    labels, ratio = call.arrays["labels"], call.settings["ratio"]
    losses = call.by_prior(ratio=1) if trained else study.prior_ious.max(axis=0)
    mined = np.asarray(jax.jit(functools.partial(hard_negatives, ratio=ratio))(losses, labels))
    picked = f"{mined.sum():,} of {count((labels == BACKGROUND).sum(), 'negative')}"
    notes = [Note(picked)] + ([] if trained else [Note("IoU stands in for a network's loss")])
    caption = "What mining picks", notes, "Loss" if trained else "IoU"
    return Chapter("mining", ratio=ratio, **_hard_negatives(study, labels, mined, losses, caption))


def _quality_focal(study: Study) -> Chapter:
    """Returns the chapter on the quality focal loss, and the negatives that cost most."""
    call = study.watched.calls["class_loss"]
    values: dict[str, Any] = {"call": call, "chart": _loss_by_score(call)}
    if study.method.detector:
        values |= _hardest(study, call.arrays["labels"], call.by_prior(), "loss")
    return Chapter("focal", **values)


def _other_class_loss(study: Study) -> Chapter:
    """Returns the chapter for any other class loss, which ranks the negatives by their gradient."""
    if not study.method.detector:
        return Chapter("class_loss")
    gradients = np.abs(study.watched.gradients["logits"]).sum(axis=1)
    labels = np.asarray(jax.jit(targets)(study.objects, study.priors, study.matches).labels)
    # A user's objective may teach as background what `multibox_loss` would ignore.
    labels = np.where((labels == IGNORED) & (gradients > 0), BACKGROUND, labels)
    return Chapter("class_loss", **_hardest(study, labels, gradients, "gradient"))


def _hardest(study: Study, labels: np.ndarray, values: np.ndarray, measure: str) -> dict[str, Any]:
    """Returns a chapter's `figure` and `groups` for the 1% of negatives with the highest values."""
    background = np.flatnonzero(labels == BACKGROUND)
    order = background[np.argsort(-values[background], kind="stable")]
    hard = np.isin(np.arange(len(labels)), order[: int(np.ceil(_HARD_SHARE * len(order)))])
    share = values[hard].sum() / (values[background].sum() or 1)
    note = Note(f"{hard.sum():,} of {len(order):,} negatives have {share:.0%} of their {measure}")
    caption = "The hardest 1%", [note], measure.capitalize()
    return _hard_negatives(study, labels, hard, values, caption)


def _loss_by_score(call: Call) -> Chart:
    """Returns a chart of the loss of one score, for a negative's target and two positives'."""
    scores, lines = np.linspace(0.01, 0.99, 99, dtype=np.float32), []
    logits = np.stack([0 * scores, np.log(scores / (1 - scores))], axis=1)
    unused = np.zeros((len(scores), 4), np.float32)
    for target in (0, 0.5, 0.9):
        given = {"logits": logits, "boxes": unused, "target_boxes": unused}
        given |= {"labels": np.ones(len(scores), np.int32), "soft_targets": 0 * scores + target}
        lines.append(Line(scores, call._replace(arrays=given).by_prior(), f"target {target:g}"))
    highest = max(float(line.y.max()) for line in lines)
    return Chart(Axis("score"), Axis.covering("loss", 0, highest), lines)


def _hard_negatives(
    study: Study, labels: np.ndarray, hard: np.ndarray, values: np.ndarray, caption: _Caption
) -> dict[str, Any]:
    """Returns a chapter's `figure` of the hard negatives, and its table of the `groups` of priors.

    Args:
        study: The image's results.
        labels: `[P]` class targets, which tell positive, negative and ignored priors apart.
        hard: `[P]` mask of the hard negatives.
        values: `[P]` numbers by which they are hard, such as their losses.
        caption: The title and notes of the panel that shows them all, and the name of `values`.
    """
    title, notes, measure = caption
    truths = Mark(study.subject.boxes, GREEN, "thin")
    hardest = np.flatnonzero(hard)[np.argsort(-values[hard], kind="stable")[:_MOST_DRAWN]]
    listed = Note(f"{measure} " + ", ".join(f"{values[prior]:.3f}" for prior in hardest))
    panel = functools.partial(Panel, study.image, veil=0.6)
    panels = [
        *_nearest_negative(study, np.flatnonzero(labels == BACKGROUND)),
        panel([truths, *study.dots(hard, RED)], title, notes),
        panel([truths, Mark(study.corners[hardest], RED)], "The hardest of them", [listed]),
    ]
    legend: Legend = [(GREEN, "thin", "an object"), (WHITE, "dashed", "a negative")]
    legend += [(RED, "dots", "a cell with a hard negative"), (RED, "bold", "a hard negative")]
    masks = {"positive": labels > BACKGROUND, "hard": hard}
    masks |= {"easy": (labels == BACKGROUND) & ~hard, "ignored": labels == IGNORED}
    groups = {name: (int(mask.sum()), float(values[mask].sum())) for name, mask in masks.items()}
    return {"figure": Figure(panels, 3, legend), "groups": groups}


def _nearest_negative(study: Study, negatives: np.ndarray) -> list[Panel]:
    """Returns a panel of the negative prior that overlaps an object most, if there is any."""
    if len(negatives) == 0:
        return []
    prior = negatives[study.prior_ious[:, negatives].max(axis=0).argmax()]
    index = int(study.prior_ious[:, prior].argmax())
    truth = Mark(study.subject.boxes[index], GREEN, "thin")
    marks = [truth, Mark(study.corners[prior], WHITE, "dashed")]
    note = f"IoU {study.prior_ious[index, prior]:.4f} with {study.name(index)}, and yet a negative"
    return [study.close_up(index, marks, "The nearest miss", note)._replace(when=ALWAYS)]


def total(study: Study) -> Chapter | None:
    """Returns the chapter that adds up the loss: each term's sum, logged value and weight."""
    if not study.method.detector:
        return None
    sums, box_weight = study.watched.sums, study.method.config.box_weight
    positives = float(divisor(sums))
    rows = {
        name: (float(value), float(value) / positives, float(summed_loss({name: 1.0}, box_weight)))
        for name, value in terms(sums).items()
    }
    return Chapter("total", terms=rows, divisor=positives)
