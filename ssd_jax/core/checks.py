"""Checks that name the usual mistakes in calling the method, such as boxes in pixels.

Shapes and types are always checked. Values are known only outside `jit` and `vmap`, so checking
them adds nothing to a compiled step.
"""

from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from ssd_jax.core.errors import UserError
from ssd_jax.core.structs import IGNORED, Objects

LARGEST_FRACTION = 8  # a box may reach outside its image, but never this far
_LARGEST_NORMALIZED = 8  # a pixel is never this many standard deviations above the mean
_ENOUGH_ROWS = 8  # fewer rows may look like a mistake by chance


def check_fraction(name: str, value: Any) -> None:
    """Raises `UserError` if a threshold or a probability is not between 0 and 1.

    >>> check_fraction("nms_threshold", 45)
    Traceback (most recent call last):
    ssd_jax.core.errors.UserError: nms_threshold must lie between 0 and 1, and is 45.
    """
    if known(value) and not np.all((np.asarray(value) >= 0) & (np.asarray(value) <= 1)):
        raise UserError(f"{name} must lie between 0 and 1, and is {value}.")


def check_unbatched(name: str, array: Any, rank: int) -> None:
    """Raises `UserError` if an array has one axis more than the `rank` that one image's has."""
    if np.ndim(array) == rank + 1:
        raise UserError(
            f"The shape {list(np.shape(array))} of the {name} looks like a batch. This function"
            " takes one image: use jax.vmap for a batch."
        )


def check_corners(boxes: Any) -> None:
    """Raises `UserError` if most of `[n, 4]` boxes have xmax < xmin or ymax < ymin."""
    if known(boxes) and len(boxes) >= _ENOUGH_ROWS and _inside_out(np.asarray(boxes)).mean() > 0.5:
        raise UserError(
            "These boxes are not corners (xmin, ymin, xmax, ymax). Convert priors, or other boxes"
            " in centre form, with to_corners."
        )


def check_priors(priors: Any) -> None:
    """Raises `UserError` unless the priors are in centre form, in fractions of the image."""
    check_unbatched("priors", priors, 2)
    chex.assert_shape(priors, (None, 4))
    if known(priors):
        centers, sizes = np.hsplit(np.asarray(priors), 2)
        if (np.abs(centers) > LARGEST_FRACTION).any():
            raise UserError("These priors look like pixels. Divide them by the image's size.")
        if len(priors) >= _ENOUGH_ROWS and (sizes > centers).all() and (centers <= 0).any():
            raise UserError("These priors look like corners. Convert them with to_centers.")


def check_objects(objects: Objects) -> None:
    """Raises `UserError` unless the boxes are corners in fractions, and the labels count from 1."""
    if known(objects):
        valid = np.asarray(objects.valid, bool)
        boxes, labels = np.asarray(objects.boxes)[valid], np.asarray(objects.labels)[valid]
        if not np.isfinite(boxes).all():
            raise UserError("An object's box is not finite. Mark padding with valid=False.")
        if (np.abs(boxes) > LARGEST_FRACTION).any():
            raise UserError("These objects look like pixels. Divide them by the image's size.")
        if (swapped := boxes[_inside_out(boxes)]).size:
            raise UserError(f"The box {swapped[0]} is not in the order (xmin, ymin, xmax, ymax).")
        if (labels < 1).any():
            raise UserError("An object's label counts from 1: label 0 is background.")


def check_objects_of_one_image(objects: Objects) -> None:
    """Raises `UserError` unless these are one image's `Objects`, and pass `check_objects`."""
    if not hasattr(objects, "valid"):
        kind = type(objects).__name__
        raise UserError(f"The objects must be ssd_jax.Objects, as from pad_objects, not {kind}.")
    check_unbatched("objects' boxes", objects.boxes, 2)
    chex.assert_shape(objects.boxes, (None, 4))
    chex.assert_shape([objects.labels, objects.valid], (len(objects.boxes),))
    check_objects(objects)


def cleaned(objects: Objects) -> Objects:
    """Checks the objects, and returns them with the padding's boxes zeroed and at least one row."""
    check_objects_of_one_image(objects)
    if len(objects.boxes) == 0:
        return Objects(jnp.zeros((1, 4)), jnp.zeros(1, jnp.int32), jnp.zeros(1, bool))
    boxes, labels, valid = map(jnp.asarray, objects)
    return Objects(jnp.where(valid[:, None], boxes, 0), labels, valid)


def check_logits(logits: Any) -> None:
    """Raises `UserError` if these are not one image's logits, but a batch or probabilities."""
    check_unbatched("logits", logits, 2)
    chex.assert_rank(logits, 2)
    if known(logits) and len(logits) >= _ENOUGH_ROWS:
        values = np.asarray(logits, np.float32)
        if 0 <= values.min() < values.max() < 1 and np.allclose(values.sum(axis=1), 1, atol=1e-2):
            raise UserError("These logits look like probabilities. Leave out the softmax.")


def check_outputs(offsets: Any, logits: Any, priors: Any) -> None:
    """Raises `UserError` unless there are four offsets and a row of logits for each prior."""
    check_logits(logits)
    check_priors(priors)
    if np.shape(offsets) != (len(priors), 4) or len(logits) != len(priors):
        raise UserError(
            f"{len(priors)} priors need offsets [{len(priors)}, 4] and logits [{len(priors)},"
            f" classes + 1], not {list(np.shape(offsets))} and {list(np.shape(logits))}. Check"
            " the order of the arguments, and that the priors are those of the model."
        )


def check_labels(labels: Any, logits: Any) -> None:
    """Raises `UserError` for a label that has no column in the `[P, C + 1]` logits."""
    if not jnp.issubdtype(labels.dtype, jnp.integer):
        raise UserError(f"Labels must be integers, and these are {labels.dtype}.")
    if known(labels):
        values, classes = np.asarray(labels), logits.shape[1] - 1
        if (wrong := values[(values < IGNORED) | (values > classes)]).size:
            raise UserError(
                f"There is a label {wrong[0]}, but the {classes + 1} logits of a prior are for the"
                f" background and {classes} classes, whose labels run from 1 to {classes}."
            )


def check_pixels(images: Any) -> None:
    """Raises `UserError` if the images run from 0 to 1 instead of from 0 to 255."""
    if known(images):
        values = np.asarray(images)
        if values.size and values.max() <= 1 and (values % 1).any():
            raise UserError("These pixels lie between 0 and 1. Multiply them by 255.")


def check_image(image: Any) -> None:
    """Raises `UserError` unless this is one `[height, width, 3]` image from 0 to 255."""
    check_unbatched("image", image, 3)
    if np.shape(image)[2:] != (3,):
        raise UserError(f"An image must be [height, width, 3], not {list(np.shape(image))}.")
    if known(image):
        values = np.asarray(image)
        if values.min() < 0 and values.max() < _LARGEST_NORMALIZED:
            raise UserError("These pixels look normalised. Augment them while they are 0 to 255.")
    check_pixels(image)


def known(tree: Any) -> bool:
    """Returns whether a pytree's values can be read, as no array is traced or on another host."""
    arrays = (leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array))
    return all(not isinstance(x, jax.core.Tracer) and x.is_fully_addressable for x in arrays)


def _inside_out(boxes: np.ndarray) -> np.ndarray:
    """Marks each of `[n, 4]` corner boxes whose xmax or ymax lies below its xmin or ymin."""
    return (boxes[:, 2] < boxes[:, 0]) | (boxes[:, 3] < boxes[:, 1])
