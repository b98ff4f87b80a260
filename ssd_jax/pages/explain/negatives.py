"""Chapter 5: the background priors, and the few of them that the loss counts."""

import functools
from typing import Any

import jax
import numpy as np

from ssd_jax.core.losses.confidence import confidence_loss, hard_negatives
from ssd_jax.core.losses.multibox import multibox_loss
from ssd_jax.core.structs import BACKGROUND, IGNORED, Matches
from ssd_jax.data.text import count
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

_HARDEST = 5


def negatives(study: Study) -> Chapter:
    """Mines by the network's losses. Without a network, each prior's IoU stands in for its loss."""
    labels, overlap = study.targets.labels, study.overlaps.max(axis=0)
    ratio = study.method.class_loss.keywords.get("ratio", 3.0)
    losses, total = (overlap, None) if study.logits is None else _losses(study)
    mined = np.asarray(jax.jit(functools.partial(hard_negatives, ratio=ratio))(losses, labels))
    groups = {
        "positive": labels > BACKGROUND,
        "mined": mined,
        "passed": (labels == BACKGROUND) & ~mined,
        "ignored": labels == IGNORED,
    }
    truths = Mark(study.subject.boxes, GREEN, "thin")
    hardest = np.flatnonzero(mined)[np.argsort(-losses[mined], kind="stable")[:_HARDEST]]
    measure = "IoU" if study.logits is None else "Loss"
    values = Note(f"{measure} " + ", ".join(f"{losses[prior]:.3f}" for prior in hardest))
    picked = [Note(f"{mined.sum():,} of {count((labels == BACKGROUND).sum(), 'negative')}")]
    picked += [Note("IoU stands in for a network's loss")] if study.logits is None else []
    panel = functools.partial(Panel, study.picture, veil=0.6)
    panels = [
        *_near_miss(study),
        panel([truths, *study.dots(mined, RED)], "What mining picks", picked),
        panel([truths, Mark(study.corners[hardest], RED)], "The hardest of them", [values]),
    ]
    key: Key = [(GREEN, "thin", "an object"), (WHITE, "dashed", "a negative")]
    key += [(RED, "dots", "a cell with a mined negative"), (RED, "bold", "a mined negative")]
    return {
        "figure": Figure(panels, 3, key),
        "ratio": ratio,
        "counts": {name: int(group.sum()) for name, group in groups.items()},
        "sums": {name: float(losses[group].sum()) for name, group in groups.items()},
        "total": total,
    }


def _losses(study: Study) -> Any:
    """Each prior's cross-entropy, and the picture's loss by the method's own parts."""
    method = study.method

    def compute(inputs: tuple[Any, ...], matches: Matches, labels: jax.Array) -> Any:
        offsets, logits, objects, priors = inputs
        total = multibox_loss(
            offsets,
            logits,
            objects,
            priors,
            matcher=lambda *_: matches,
            box_loss=method.box_loss.call,
            class_loss=method.class_loss.call,
            variances=method.variances,
        )
        # A prior on its own is always counted.
        return jax.vmap(confidence_loss)(logits[:, None], labels[:, None]), total

    inputs = study.offsets, study.logits, study.objects, study.priors
    return jax.device_get(jax.jit(compute)(inputs, study.matches, study.targets.labels))


def _near_miss(study: Study) -> list[Panel]:
    background = np.flatnonzero(study.targets.labels == BACKGROUND)
    if len(background) == 0:
        return []
    prior = background[study.overlaps[:, background].max(axis=0).argmax()]
    index = int(study.overlaps[:, prior].argmax())
    marks = [
        Mark(study.subject.boxes[index], GREEN, "thin"),
        Mark(study.corners[prior], WHITE, "dashed"),
    ]
    text = f"IoU {study.overlaps[index, prior]:.4f} with {study.name(index)}: no localization loss"
    window = window_around([mark.boxes for mark in marks])
    return [Panel(study.picture, marks, "The nearest miss", [Note(text)], window, veil=0.4)]
