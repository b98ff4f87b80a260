"""Chapter 7: the picture as training would show it to the network."""

import jax
import numpy as np
from PIL import Image

from ssd_jax.core.structs import Objects
from ssd_jax.drawing.boxes import class_colour
from ssd_jax.models.preprocess import resize
from ssd_jax.pages.drawing.panels import Figure, Key, Mark, Panel
from ssd_jax.pages.explain.study import Chapter, Study

_SAMPLES = 8
_DETAIL = 360  # a sample's longer side
_MOST_IN_KEY = 12


def augmentation(study: Study) -> Chapter:
    """Draws samples in the input's shape, with fixed keys. Colours tell the classes apart."""
    scale = _DETAIL / max(study.method.priors.image_size)
    height, width = (round(scale * side) for side in study.method.priors.image_size)
    canvas = resize(study.subject.pixels, (2 * height, 2 * width))

    def sample(image: jax.Array, objects: Objects) -> tuple[jax.Array, Objects]:
        keys = jax.random.split(jax.random.key(0), _SAMPLES)
        augment = study.method.augment.call
        return jax.vmap(
            lambda key: augment(key, image, objects, (height, width)), axis_name="batch"
        )(keys)

    images, objects = jax.device_get(jax.jit(sample)(canvas, study.objects))
    panels = []
    for image, boxes, labels, valid in zip(images, *objects, strict=True):
        marks = [
            Mark(boxes[valid & (labels == label)], class_colour(label))
            for label in np.unique(labels[valid]).tolist()
        ]
        picture = Image.fromarray(np.round(image).clip(0, 255).astype(np.uint8))
        panels.append(Panel(picture, marks, veil=0))
    classes = dict(zip(study.objects.labels.tolist(), study.subject.names, strict=False))
    key: Key = [(class_colour(label), "bold", name) for label, name in sorted(classes.items())]
    return {"figure": Figure(panels, 4, key[:_MOST_IN_KEY])}
