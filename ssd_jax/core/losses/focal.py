"""The quality focal loss (Li et al., 2020): a score learns to tell how well its box fits."""

import chex
import jax
import jax.numpy as jnp

from ssd_jax.core.boxes import paired_iou
from ssd_jax.core.detection import log_odds
from ssd_jax.core.structs import IGNORED


def quality_focal_loss(
    logits: jax.Array,
    labels: jax.Array,
    boxes: jax.Array,
    target_boxes: jax.Array,
    *,
    soft_targets: jax.Array | None = None,
    contrast: float = 0.0,
) -> jax.Array:
    """Binary cross-entropy over all priors and classes, without mining. See `sigmoid_scores`.

    A positive's own class aims at the IoU of its box, and every other score at 0. Each term is
    weighted by the square of its score's error, so that easy background counts for little.

    Args:
        logits: `[P, C + 1]`.
        labels: `[P]` target labels. One past C gives NaN, never a silent wrong loss.
        boxes: `[P, 4]` corners, as predicted.
        target_boxes: `[P, 4]` corners.
        soft_targets: `[P]` scores to aim at, in place of the IoUs.
        contrast: The weight of a softmax cross-entropy among the classes, for each positive, times
            its aim. Low scores hardly learn which class is which without it.

    >>> box = jnp.array([[0.0, 0, 1, 1]])
    >>> float(quality_focal_loss(jnp.zeros((1, 2)), jnp.array([1]), box, box) / jnp.log(2))
    0.25
    """
    chex.assert_rank(labels, 1)
    chex.assert_shape(logits, (len(labels), None))
    odds = log_odds(logits)
    quality = paired_iou(boxes, target_boxes)[0] if soft_targets is None else soft_targets
    quality = jax.lax.stop_gradient(quality)
    wanted = jnp.where(labels[:, None] == jnp.arange(1, logits.shape[1]), quality[:, None], 0)
    losses = (jax.nn.sigmoid(odds) - wanted) ** 2 * (jax.nn.softplus(odds) - wanted * odds)
    if contrast:
        losses -= contrast * wanted * jax.nn.log_softmax(odds)
    total = jnp.where(labels[:, None] == IGNORED, 0, losses).sum()
    return jnp.where((labels < logits.shape[1]).all(), total, jnp.nan)
