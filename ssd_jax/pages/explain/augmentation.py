"""The picture as training would show it to the network."""

import dataclasses

import jax
import numpy as np
from PIL import Image

from ssd_jax.augment import Augmentation
from ssd_jax.drawing.boxes import class_colour
from ssd_jax.pages.drawing.panels import Figure, Key, Mark, Panel
from ssd_jax.pages.explain.study import Chapter, Study
from ssd_jax.training.feed import make_batches
from ssd_jax.training.step import TrainStep

_SAMPLES = 8
_MOST_IN_KEY = 12


def augmentation(study: Study) -> Chapter:
    """The first batch of a run that has only this picture. Colours tell the classes apart."""
    if not study.method.has("augment"):
        return {"template": "augmentation"}
    config = dataclasses.replace(study.method.config, batch_size=_SAMPLES, accumulate=1)
    batches = make_batches(config, [study.example], study.detecting.preprocess)
    (batch,) = batches.load(range(1), range(_SAMPLES))
    keys = jax.random.split(jax.random.key(0), _SAMPLES)
    augment = jax.jit(TrainStep(config, study.network, steps=1).augment)
    images, objects = jax.device_get(augment(keys, batch))
    panels = []
    for image, boxes, labels, valid in zip(images, *objects, strict=True):
        marks = [
            Mark(boxes[valid & (labels == label)], class_colour(label))
            for label in np.unique(labels[valid]).tolist()
        ]
        picture = Image.fromarray(np.round(image).clip(0, 255).astype(np.uint8))
        panels.append(Panel(picture, marks, veil=0))
    classes = dict(zip(study.example.labels.tolist(), study.whole.names, strict=True))
    key: Key = [(class_colour(label), "bold", name) for label, name in sorted(classes.items())]
    return {
        "template": "augmentation",
        "figure": Figure(panels, 4, key[:_MOST_IN_KEY]),
        "mosaic": config.mosaic,
        "settings": vars(config.augment) if type(config.augment) is Augmentation else None,
    }
