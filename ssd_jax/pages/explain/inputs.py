"""The chapters on what training shows the network: the window, and the augmented images."""

import dataclasses
import functools

import jax
import numpy as np
from PIL import Image

from ssd_jax.augment import Augmentation
from ssd_jax.data.sizes import grouped
from ssd_jax.data.text import count
from ssd_jax.drawing.boxes import class_colour
from ssd_jax.pages.explain.study import Chapter, Study
from ssd_jax.pages.figures import (
    GREEN,
    YELLOW,
    Figure,
    Legend,
    Mark,
    Note,
    Panel,
    class_legend,
)
from ssd_jax.training.feed import make_batches
from ssd_jax.training.step import augment_batch

_BATCH_SIZE = 8


def window(study: Study) -> Chapter | None:
    """Returns the chapter that shows where the window lies, or None if training uses no windows."""
    if study.window is None:
        return None
    marks = [Mark(study.whole.boxes, GREEN, "thin"), Mark(study.window, YELLOW)]
    held = f"{len(study.subject.boxes):,} of its {count(len(study.whole.boxes), 'object')}"
    notes = [Note(f"The window holds {held}")]
    panel = Panel(study.whole.thumbnail, marks, "The whole picture", notes, veil=0.25)
    legend: Legend = [(GREEN, "thin", "an object"), (YELLOW, "bold", "the window")]
    return Chapter("window", Figure([panel], 1, legend))


def augmentation(study: Study) -> Chapter:
    """Returns the chapter that shows the first augmented batch of a run on this image alone."""
    if not study.method.has("augment"):
        return Chapter("augmentation")
    config = dataclasses.replace(study.method.config, batch_size=_BATCH_SIZE, accumulate=1)
    batches = make_batches(config, [study.example], study.detecting.preprocess)
    (batch,) = batches.load(range(1), range(_BATCH_SIZE))
    keys = jax.random.split(jax.random.key(0), _BATCH_SIZE)
    augment = jax.jit(functools.partial(augment_batch, config))
    images, objects = jax.device_get(augment(keys, batch))
    panels = []
    for pixels, boxes, labels, valid in zip(images, *objects, strict=True):
        by_label = grouped(labels[valid]).items()
        marks = [Mark(boxes[valid][rows], class_colour(label)) for label, rows in by_label]
        image = Image.fromarray(np.round(pixels).clip(0, 255).astype(np.uint8))
        panels.append(Panel(image, marks, veil=0))
    legend = class_legend(sorted(study.example.labels.tolist()), study.blueprint.classes)
    settings = vars(config.augment) if type(config.augment) is Augmentation else None
    return Chapter("augmentation", Figure(panels, 4, legend), settings=settings)
