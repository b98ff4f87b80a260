"""Mistakes of unit, which shapes cannot show: pixels for fractions, or the reverse.

Values are known only outside `jit` and `vmap`, so these checks cost a compiled step nothing.
"""

from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from ssd_jax.core.errors import UserError
from ssd_jax.core.structs import Objects

LARGEST_FRACTION = 8  # a box may reach outside its image, but never this far


def check_fraction(name: str, value: Any) -> None:
    """For a score or an IoU.

    >>> check_fraction("nms_threshold", 45)
    Traceback (most recent call last):
    ssd_jax.core.errors.UserError: nms_threshold must lie between 0 and 1, and is 45.
    """
    if _known(value) and not np.all((np.asarray(value) >= 0) & (np.asarray(value) <= 1)):
        raise UserError(f"{name} must lie between 0 and 1, and is {value}.")


def check_priors(priors: Any) -> None:
    """Refuses priors in pixels."""
    if _known(priors) and (np.abs(np.asarray(priors)[..., :2]) > LARGEST_FRACTION).any():
        raise UserError("These priors look like pixels. Divide them by the image's size.")


def check_objects(objects: Objects) -> None:
    """Refuses objects in pixels, and labels that count from 0."""
    if _known(objects):
        boxes, labels, valid = map(np.asarray, objects)
        if (np.abs(boxes[valid.astype(bool)]) > LARGEST_FRACTION).any():
            raise UserError("These objects look like pixels. Divide them by the image's size.")
        if (labels[valid.astype(bool)] < 1).any():
            raise UserError("An object's label counts from 1: label 0 is background.")


def cleaned(objects: Objects) -> Objects:
    """The objects with at least one row, and with whatever the padding held set to zero."""
    chex.assert_shape(objects.boxes, (None, 4))
    chex.assert_shape([objects.labels, objects.valid], (len(objects.boxes),))
    check_objects(objects)
    if len(objects.boxes) == 0:
        return Objects(jnp.zeros((1, 4)), jnp.zeros(1, jnp.int32), jnp.zeros(1, bool))
    boxes, labels, valid = map(jnp.asarray, objects)
    return Objects(jnp.where(valid[:, None], boxes, 0), labels, valid)


def check_pixels(images: Any) -> None:
    """Refuses images from 0 to 1."""
    if _known(images):
        values = np.asarray(images)
        if values.size and values.max() <= 1 and (values % 1).any():
            raise UserError("These pixels lie between 0 and 1. Multiply them by 255.")


def _known(tree: Any) -> bool:
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))
