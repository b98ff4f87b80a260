"""Class losses: the paper's cross-entropy with hard negative mining, and the quality focal loss."""

import chex
import jax
import jax.numpy as jnp

from ssd_jax.core._cpu import gather_columns
from ssd_jax.core.boxes import paired_iou, widen
from ssd_jax.core.checks import check_labels, check_logits, check_unbatched
from ssd_jax.core.detection import log_odds
from ssd_jax.core.errors import UserError
from ssd_jax.core.selection import largest, pick_columns
from ssd_jax.core.sharding import on_auto_axes, with_mesh
from ssd_jax.core.structs import BACKGROUND, IGNORED


@on_auto_axes
def hard_negatives(losses: jax.Array, labels: jax.Array, *, ratio: float = 3.0) -> jax.Array:
    """Marks the background priors with the highest loss, `ratio` of them for each positive.

    An image without positives is treated as having one, so that it still trains the background.

    Args:
        losses: `[P]`, each prior's loss as background.
        labels: `[P]` target labels.
        ratio: Negatives per positive.

    >>> hard_negatives(jnp.array([9.0, 1.0, 3.0, 2.0]), jnp.array([5, 0, 0, 0]), ratio=2).tolist()
    [False, False, True, True]
    """
    check_unbatched("losses", losses, 1)
    chex.assert_equal_shape([losses, labels])
    if isinstance(ratio, int | float) and ratio < 0:
        raise UserError(f"The ratio of negatives cannot be below 0, and is {ratio}.")
    negative = labels == BACKGROUND
    wanted = jnp.floor(ratio * jnp.maximum(jnp.sum(labels > BACKGROUND), 1)).astype(int)
    candidates = jnp.where(negative, jax.lax.stop_gradient(widen(losses)), -jnp.inf)
    return largest(candidates, wanted) & negative


@on_auto_axes
def confidence_loss(logits: jax.Array, labels: jax.Array, *, ratio: float = 3.0) -> jax.Array:
    """Returns the softmax cross-entropy, summed over the positives and the hard negatives.

    Args:
        logits: `[P, C + 1]`.
        labels: `[P]` target labels. One above C raises `UserError`, or gives NaN if it is traced.
        ratio: Negatives per positive.

    >>> loss = confidence_loss(jnp.zeros((10, 2)), jnp.array([1] + [0] * 9))
    >>> round(float(loss / jnp.log(2)))  # one positive and three negatives, each a coin toss
    4
    """
    check_logits(logits)
    chex.assert_shape(labels, (len(logits),))
    check_labels(labels, logits)
    logits = widen(logits)
    columns = jnp.maximum(labels, BACKGROUND)
    chosen = jax.lax.platform_dependent(logits, columns, cpu=gather_columns, default=pick_columns)
    losses = jax.nn.logsumexp(logits, axis=1) - chosen
    counted = (labels > BACKGROUND) | hard_negatives(losses, labels, ratio=ratio)
    return jnp.where(counted, losses, 0).sum()


@with_mesh
def quality_focal_loss(
    logits: jax.Array,
    labels: jax.Array,
    boxes: jax.Array,
    target_boxes: jax.Array,
    *,
    soft_targets: jax.Array | None = None,
    contrast: float = 0.0,
) -> jax.Array:
    """Returns the quality focal loss (Li et al., 2020), summed over all priors and classes.

    This is a binary cross-entropy on `sigmoid_scores`. The target of a positive's own class is the
    IoU of its predicted box, and every other target is 0. Each term is weighted by the square of
    its score's error, so easy background counts for little and no mining is needed.

    Args:
        logits: `[P, C + 1]`.
        labels: `[P]` target labels. One above C raises `UserError`, or gives NaN if it is traced.
        boxes: `[P, 4]` corners, as predicted.
        target_boxes: `[P, 4]` corners.
        soft_targets: `[P]` target scores, to use in place of the IoUs.
        contrast: The weight of an extra softmax cross-entropy among the classes, which each
            positive adds in proportion to its target score. Without it, priors with low scores
            hardly learn to tell the classes apart.

    >>> box = jnp.array([[0.0, 0, 1, 1]])
    >>> float(quality_focal_loss(jnp.zeros((1, 2)), jnp.array([1]), box, box) / jnp.log(2))
    0.25
    """
    check_logits(logits)
    chex.assert_shape(labels, (len(logits),))
    check_labels(labels, logits)
    odds = log_odds(logits)
    quality = paired_iou(boxes, target_boxes)[0] if soft_targets is None else soft_targets
    quality = jax.lax.stop_gradient(quality)
    wanted = jnp.where(labels[:, None] == jnp.arange(1, logits.shape[1]), quality[:, None], 0)
    losses = (jax.nn.sigmoid(odds) - wanted) ** 2 * (jax.nn.softplus(odds) - wanted * odds)
    if contrast:
        losses -= contrast * wanted * jax.nn.log_softmax(odds)
    total = jnp.where(labels[:, None] == IGNORED, 0, losses).sum()
    return jnp.where((labels < logits.shape[1]).all(), total, jnp.nan)
