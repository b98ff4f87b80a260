"""The varifocal loss (Zhang et al., 2021): a score learns to tell how well its box fits."""

import chex
import jax
import jax.numpy as jnp

from ssd_jax.boxes import paired_iou
from ssd_jax.detection import log_odds
from ssd_jax.structs import IGNORED


def varifocal_loss(
    logits: jax.Array,
    labels: jax.Array,
    boxes: jax.Array,
    target_boxes: jax.Array,
    *,
    alpha: float = 0.75,
    gamma: float = 2.0,
) -> jax.Array:
    """Binary cross-entropy over all priors and classes, without mining. See `sigmoid_scores`.

    A positive's own class aims at the IoU of its box, and is weighted by it. Every other score p
    aims at 0 with the focal weight alpha × p^gamma, so that easy background counts for little.

    Args:
        logits: `[P, C + 1]`.
        labels: `[P]` target labels. One past C gives NaN, never a silent wrong loss.
        boxes: `[P, 4]` corners, as predicted.
        target_boxes: `[P, 4]` corners.
        alpha: The weight of the negatives.
        gamma: How fast that weight falls as a negative becomes easy.

    >>> box = jnp.array([[0.0, 0, 1, 1]])
    >>> float(varifocal_loss(jnp.zeros((1, 2)), jnp.array([1]), box, box) / jnp.log(2))
    1.0
    """
    chex.assert_rank(labels, 1)
    chex.assert_shape(logits, (len(labels), None))
    odds = log_odds(logits)
    own = labels[:, None] == jnp.arange(1, logits.shape[1])
    quality = jax.lax.stop_gradient(paired_iou(boxes, target_boxes)[0])[:, None]
    entropy = jax.nn.softplus(odds) - jnp.where(own, quality, 0) * odds
    losses = jnp.where(own, quality, alpha * jax.nn.sigmoid(odds) ** gamma) * entropy
    total = jnp.where(labels[:, None] == IGNORED, 0, losses).sum()
    return jnp.where((labels < logits.shape[1]).all(), total, jnp.nan)
