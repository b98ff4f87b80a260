"""Checks for mistakes that shapes cannot show, such as boxes in pixels where fractions are due.

Values are known only outside `jit` and `vmap`, so these checks add nothing to a compiled step.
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
    """Raises `UserError` if a threshold on scores or IoUs is not between 0 and 1.

    >>> check_fraction("nms_threshold", 45)
    Traceback (most recent call last):
    ssd_jax.core.errors.UserError: nms_threshold must lie between 0 and 1, and is 45.
    """
    if _known(value) and not np.all((np.asarray(value) >= 0) & (np.asarray(value) <= 1)):
        raise UserError(f"{name} must lie between 0 and 1, and is {value}.")


def check_priors(priors: Any) -> None:
    """Raises `UserError` if the priors are in pixels instead of fractions of the image."""
    if _known(priors) and (np.abs(np.asarray(priors)[..., :2]) > LARGEST_FRACTION).any():
        raise UserError("These priors look like pixels. Divide them by the image's size.")


def check_objects(objects: Objects) -> None:
    """Raises `UserError` if the objects' boxes are in pixels, or their labels count from 0."""
    if _known(objects):
        boxes, labels, valid = map(np.asarray, objects)
        if (np.abs(boxes[valid.astype(bool)]) > LARGEST_FRACTION).any():
            raise UserError("These objects look like pixels. Divide them by the image's size.")
        if (labels[valid.astype(bool)] < 1).any():
            raise UserError("An object's label counts from 1: label 0 is background.")


def cleaned(objects: Objects) -> Objects:
    """Checks the objects, and returns them with the padding's boxes zeroed and at least one row."""
    chex.assert_shape(objects.boxes, (None, 4))
    chex.assert_shape([objects.labels, objects.valid], (len(objects.boxes),))
    check_objects(objects)
    if len(objects.boxes) == 0:
        return Objects(jnp.zeros((1, 4)), jnp.zeros(1, jnp.int32), jnp.zeros(1, bool))
    boxes, labels, valid = map(jnp.asarray, objects)
    return Objects(jnp.where(valid[:, None], boxes, 0), labels, valid)


def check_pixels(images: Any) -> None:
    """Raises `UserError` if the images run from 0 to 1 instead of from 0 to 255."""
    if _known(images):
        values = np.asarray(images)
        if values.size and values.max() <= 1 and (values % 1).any():
            raise UserError("These pixels lie between 0 and 1. Multiply them by 255.")


def _known(tree: Any) -> bool:
    """Returns whether the values of all arrays in a pytree can be read, as none is being traced."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))
