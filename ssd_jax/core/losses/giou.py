"""The generalised IoU loss (Rezatofighi et al., 2019): it trains boxes on what AP measures."""

import chex
import jax
import jax.numpy as jnp

from ssd_jax.core.boxes import paired_iou


def giou_loss(
    offsets: jax.Array,
    target_offsets: jax.Array,
    positive: jax.Array,
    boxes: jax.Array,
    target_boxes: jax.Array,
    *,
    box_weights: jax.Array | None = None,
) -> jax.Array:
    """1 − IoU, plus the share of the enclosing box that neither covers, summed over the positives.

    Args:
        offsets: Not used: every box loss takes it.
        target_offsets: Not used either.
        positive: `[P]`.
        boxes: `[P, 4]` corners, as predicted.
        target_boxes: `[P, 4]` corners.
        box_weights: `[P]`, which multiply each prior's loss.

    >>> apart = jnp.array([[0.0, 0, 1, 1]]), jnp.array([[3.0, 0, 4, 1]])
    >>> float(giou_loss(None, None, jnp.array([True]), *apart))
    1.5
    """
    chex.assert_rank(positive, 1)
    chex.assert_shape([boxes, target_boxes], (len(positive), 4))
    overlap, union = paired_iou(boxes, target_boxes)
    low, high = jnp.minimum(boxes, target_boxes).T[:2], jnp.maximum(boxes, target_boxes).T[2:]
    width, height = high - low
    enclosing = jnp.maximum(width * height, 1e-12)
    losses = jnp.where(positive, 2 - overlap - union / enclosing, 0)
    return (losses if box_weights is None else box_weights * losses).sum()
