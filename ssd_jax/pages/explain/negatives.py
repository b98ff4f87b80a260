"""What a wrong score costs: a chapter for each class loss, and one for any other."""

import functools

import jax
import numpy as np

from ssd_jax.core import confidence_loss, quality_focal_loss
from ssd_jax.core.losses.confidence import hard_negatives
from ssd_jax.core.structs import BACKGROUND, IGNORED
from ssd_jax.data.text import count
from ssd_jax.pages.drawing.charts import Axis, Chart, Line
from ssd_jax.pages.drawing.panels import (
    GREEN,
    RED,
    WHITE,
    Figure,
    Key,
    Mark,
    Note,
    Panel,
    window_around,
)
from ssd_jax.pages.explain.study import Chapter, Study
from ssd_jax.pages.explain.watching import Call

_HARDEST = 5
_HARD_SHARE = 0.01


def negatives(study: Study) -> Chapter:
    """The chapter for the class loss that the objective called."""
    return study.write("class_loss", {confidence_loss: _mined, quality_focal_loss: _focal}, _any)


def _mined(study: Study) -> Chapter:
    """Mines by the network's losses. Without a network, each prior's IoU stands in for its loss."""
    call, trained = study.watched.calls["class_loss"], bool(study.method.detector)
    labels, ratio = call.arrays["labels"], call.settings["ratio"]
    losses = call.by_prior(ratio=1) if trained else study.overlaps.max(axis=0)
    mined = np.asarray(jax.jit(functools.partial(hard_negatives, ratio=ratio))(losses, labels))
    picked = f"{mined.sum():,} of {count((labels == BACKGROUND).sum(), 'negative')}"
    notes = [Note(picked)] + ([] if trained else [Note("IoU stands in for a network's loss")])
    figure = _figure(study, labels, mined, losses, "What mining picks", notes)
    groups = _groups(labels, mined, losses)
    return {"template": "mining", "figure": figure, "groups": groups, "ratio": ratio}


def _focal(study: Study) -> Chapter:
    """All negatives count, but a few of them make most of their loss."""
    call = study.watched.calls["class_loss"]
    chapter = {"template": "focal", "soft": "soft_targets" in call.arrays, "chart": _curves(call)}
    chapter["contrast"] = call.settings["contrast"]
    if not study.method.detector:
        return chapter
    return chapter | _hardest(study, call.arrays["labels"], call.by_prior(), "loss")


def _any(study: Study) -> Chapter:
    """Whatever the loss is, its gradient shows which priors it trains."""
    if not study.method.detector:
        return {"template": "class_loss"}
    ignored = False if study.matches.ignored is None else study.matches.ignored
    labels = np.where(study.matches.positive, 1, np.where(ignored, IGNORED, BACKGROUND))
    pull = np.abs(study.watched.gradients["logits"]).sum(axis=1)
    return {"template": "class_loss"} | _hardest(study, labels, pull, "gradient")


def _hardest(study: Study, labels: np.ndarray, values: np.ndarray, measure: str) -> Chapter:
    """Sets apart the hundredth of the negatives that have the highest values."""
    background = np.flatnonzero(labels == BACKGROUND)
    order = background[np.argsort(-values[background], kind="stable")]
    hard = np.isin(np.arange(len(labels)), order[: int(np.ceil(_HARD_SHARE * len(order)))])
    share = values[hard].sum() / (values[background].sum() or 1)
    note = Note(f"{hard.sum():,} of {len(order):,} negatives have {share:.0%} of their {measure}")
    figure = _figure(study, labels, hard, values, "The hardest 1%", [note], measure)
    return {"figure": figure, "groups": _groups(labels, hard, values)}


def _curves(call: Call) -> Chart:
    """The loss of one score, for a negative and for two positives."""
    scores, lines = np.linspace(0.01, 0.99, 99, dtype=np.float32), []
    logits = np.stack([0 * scores, np.log(scores / (1 - scores))], axis=1)
    unused = np.zeros((len(scores), 4), np.float32)
    for target in (0, 0.5, 0.9):
        given = {"logits": logits, "boxes": unused, "target_boxes": unused}
        given |= {"labels": np.ones(len(scores), np.int32), "soft_targets": 0 * scores + target}
        lines.append(Line(scores, call._replace(arrays=given).by_prior(), f"target {target:g}"))
    highest = max(float(line.y.max()) for line in lines)
    return Chart(Axis("score"), Axis.covering("loss", 0, highest), lines)


def _groups(
    labels: np.ndarray, hard: np.ndarray, values: np.ndarray
) -> dict[str, tuple[int, float]]:
    """The number of priors in each group, and the sum of their values."""
    groups = {
        "positive": labels > BACKGROUND,
        "hard": hard,
        "easy": (labels == BACKGROUND) & ~hard,
        "ignored": labels == IGNORED,
    }
    return {name: (int(group.sum()), float(values[group].sum())) for name, group in groups.items()}


def _figure(
    study: Study,
    labels: np.ndarray,
    hard: np.ndarray,
    values: np.ndarray,
    title: str,
    notes: list[Note],
    measure: str = "loss",
) -> Figure:
    truths = Mark(study.subject.boxes, GREEN, "thin")
    hardest = np.flatnonzero(hard)[np.argsort(-values[hard], kind="stable")[:_HARDEST]]
    measure = measure.capitalize() if study.method.detector else "IoU"
    listed = Note(f"{measure} " + ", ".join(f"{values[prior]:.3f}" for prior in hardest))
    panel = functools.partial(Panel, study.picture, veil=0.6)
    panels = [
        *_near_miss(study, labels),
        panel([truths, *study.dots(hard, RED)], title, notes),
        panel([truths, Mark(study.corners[hardest], RED)], "The hardest of them", [listed]),
    ]
    key: Key = [(GREEN, "thin", "an object"), (WHITE, "dashed", "a negative")]
    key += [(RED, "dots", "a cell with a hard negative"), (RED, "bold", "a hard negative")]
    return Figure(panels, 3, key)


def _near_miss(study: Study, labels: np.ndarray) -> list[Panel]:
    background = np.flatnonzero(labels == BACKGROUND)
    if len(background) == 0:
        return []
    prior = background[study.overlaps[:, background].max(axis=0).argmax()]
    index = int(study.overlaps[:, prior].argmax())
    marks = [
        Mark(study.subject.boxes[index], GREEN, "thin"),
        Mark(study.corners[prior], WHITE, "dashed"),
    ]
    text = f"IoU {study.overlaps[index, prior]:.4f} with {study.name(index)}, and yet a negative"
    window = window_around([mark.boxes for mark in marks])
    return [Panel(study.picture, marks, "The nearest miss", [Note(text)], window, veil=0.4)]
