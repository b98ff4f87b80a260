"""Box losses: the paper's smooth L1 between offsets, and the generalised IoU between boxes."""

import chex
import jax
import jax.numpy as jnp
import numpy as np

from ssd_jax.core.boxes import paired_iou, widen
from ssd_jax.core.checks import check_unbatched, known
from ssd_jax.core.errors import UserError
from ssd_jax.core.sharding import with_mesh


@with_mesh
def smooth_l1(predicted: jax.Array, target: jax.Array, *, beta: float = 1.0) -> jax.Array:
    """Returns the elementwise smooth L1 loss: quadratic within `beta` of the target, then linear.

    >>> smooth_l1(jnp.array([0.5, -3.0]), jnp.zeros(2)).tolist()
    [0.125, 2.5]
    """
    if known(beta) and np.any(np.asarray(beta) <= 0):
        raise UserError(f"The beta of smooth L1 must be above 0, and is {beta}.")
    predicted, target = widen(predicted), widen(target)
    chex.assert_equal_shape([predicted, target])
    distance = jnp.abs(predicted - target)
    near = jnp.minimum(distance, beta)
    return 0.5 * near**2 / beta + (distance - near)


@with_mesh
def localization_loss(
    offsets: jax.Array,
    target_offsets: jax.Array,
    positive: jax.Array,
    *,
    beta: float = 1.0,
    box_weights: jax.Array | None = None,
) -> jax.Array:
    """Returns the smooth L1 loss between `[P, 4]` offsets, summed over the positive priors.

    `positive` is a `[P]` mask. If `box_weights` `[P]` are given, they multiply each prior's loss.

    >>> float(localization_loss(jnp.ones((2, 4)), jnp.zeros((2, 4)), jnp.array([True, False])))
    2.0
    """
    check_unbatched("positives", positive, 1)
    chex.assert_rank(positive, 1)
    chex.assert_shape([offsets, target_offsets], (len(positive), 4))
    errors = jnp.where(positive[:, None], widen(offsets) - target_offsets, 0)
    losses = smooth_l1(errors, jnp.zeros_like(errors), beta=beta)
    return (losses if box_weights is None else box_weights[:, None] * losses).sum()


@with_mesh
def giou_loss(
    offsets: jax.Array,
    target_offsets: jax.Array,
    positive: jax.Array,
    boxes: jax.Array,
    target_boxes: jax.Array,
    *,
    box_weights: jax.Array | None = None,
) -> jax.Array:
    """Returns the generalised IoU loss (Rezatofighi et al., 2019), summed over the positives.

    A prior's loss is 1 − IoU of its predicted and target boxes, plus the share of their enclosing
    box that neither covers. It trains boxes on the overlap that AP measures.

    Args:
        offsets: Unused. It is here because every box loss takes the same first three arguments.
        target_offsets: Unused, for the same reason.
        positive: `[P]`.
        boxes: `[P, 4]` corners, as predicted.
        target_boxes: `[P, 4]` corners.
        box_weights: `[P]`, which multiply each prior's loss.

    >>> apart = jnp.array([[0.0, 0, 1, 1]]), jnp.array([[3.0, 0, 4, 1]])
    >>> float(giou_loss(None, None, jnp.array([True]), *apart))
    1.5
    """
    check_unbatched("positives", positive, 1)
    chex.assert_rank(positive, 1)
    chex.assert_shape([boxes, target_boxes], (len(positive), 4))
    overlap, union = paired_iou(boxes, target_boxes)
    low, high = jnp.minimum(boxes, target_boxes).T[:2], jnp.maximum(boxes, target_boxes).T[2:]
    width, height = high - low
    enclosing = jnp.maximum(width * height, 1e-12)
    losses = jnp.where(positive, 2 - overlap - union / enclosing, 0)
    return (losses if box_weights is None else box_weights * losses).sum()
