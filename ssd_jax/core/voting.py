"""Box voting (Gidaris and Komodakis, 2015): the suppressed boxes refine the box that is kept."""

import chex
import jax
import jax.numpy as jnp

from ssd_jax.core.boxes import iou
from ssd_jax.core.checks import check_fraction
from ssd_jax.core.sharding import with_mesh

SHARPNESS = 4  # a box's weight is its score to this power, so that poor boxes count for little
LEAST_WEIGHT = 1e-30


@with_mesh
def voted_box(box: jax.Array, boxes: jax.Array, scores: jax.Array, threshold: float) -> jax.Array:
    """Returns the mean of the `boxes` that overlap `box`, weighted by their scores.

    The errors of the single boxes partly cancel in the mean.

    Args:
        box: `[4]` corners. It is returned unchanged if no box overlaps it enough.
        boxes: `[n, 4]` corners, usually with `box` among them.
        scores: `[n]`. A score of minus infinity marks padding.
        threshold: A box votes if its IoU with `box` exceeds this.

    >>> boxes = jnp.array([[0.0, 0, 10, 10], [2, 0, 12, 10], [9, 0, 19, 10]])
    >>> voted_box(boxes[0], boxes, jnp.array([0.5, 0.5, 0.5]), 0.5).tolist()
    [1.0, 0.0, 11.0, 10.0]
    """
    chex.assert_shape([box, boxes], (..., 4))
    chex.assert_shape(scores, (len(boxes),))
    check_fraction("The IoU threshold", threshold)
    votes = (iou(box[None], boxes)[0] > threshold) & (scores > 0)
    weights = jnp.where(votes, scores**SHARPNESS, 0)
    pulls = jnp.where(votes[:, None], weights[:, None] * (boxes - box), 0)
    return box + pulls.sum(axis=0) / jnp.maximum(weights.sum(), LEAST_WEIGHT)
