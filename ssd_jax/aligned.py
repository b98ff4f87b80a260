"""Task-aligned matching (Feng et al., 2021): an object takes the priors that predict it best."""

import chex
import jax
import jax.numpy as jnp

from ssd_jax.boxes import iou, to_centers
from ssd_jax.detection import log_odds
from ssd_jax.matching import cleaned
from ssd_jax.selection import first_max, largest
from ssd_jax.structs import Matches, Objects


def match_aligned(
    objects: Objects,
    priors: jax.Array,
    boxes: jax.Array,
    logits: jax.Array,
    *,
    count: int = 10,
    overlap_power: float = 6.0,
) -> Matches:
    """Each object claims the `count` priors inside it with the highest score × IoU^power.

    A prior with several claims goes to the object that its predicted box overlaps most.

    Args:
        objects: n padded rows.
        priors: `[P, 4]` in centre form.
        boxes: `[P, 4]` corners, as predicted.
        logits: `[P, C + 1]`, as predicted.
        count: The most positives of an object.
        overlap_power: How much more the box counts than the score.

    Returns:
        `index`, `overlap` (of the predicted box) and `positive`, each `[P]`.

    >>> from ssd_jax import make_priors, pad_objects, to_corners
    >>> priors, objects = make_priors(), pad_objects([[0.2, 0.2, 0.6, 0.7]], [1], size=4)
    >>> matches = match_aligned(objects, priors, to_corners(priors), jnp.zeros((8732, 3)))
    >>> int(matches.positive.sum())
    10
    """
    objects = cleaned(objects)
    chex.assert_shape([priors, boxes], (len(priors), 4))
    chex.assert_shape(logits, (len(priors), None))
    boxes, logits = jax.lax.stop_gradient((boxes, logits))
    overlaps = iou(objects.boxes, boxes)  # [n, P]
    log_scores = jax.nn.log_sigmoid(log_odds(logits)).T[objects.labels - 1]
    alignment = log_scores + overlap_power * jnp.log(jnp.maximum(overlaps, 1e-6))
    inside = _centers_inside(objects.boxes, priors) & objects.valid[:, None]
    claims = inside & jax.vmap(largest, (0, None))(jnp.where(inside, alignment, -jnp.inf), count)
    overlap, index = first_max(jnp.where(claims, overlaps, -1), axis=0)
    return Matches(index, jnp.maximum(overlap, 0), overlap >= 0)


def _centers_inside(boxes: jax.Array, priors: jax.Array) -> jax.Array:
    """`[n, P]`. A box is first widened to most of the smallest prior, so a speck holds some too."""
    x, y, width, height = to_centers(boxes).T[:, :, None]
    least = priors[:, 2:].max(axis=1).min() / 3
    across = jnp.abs(priors[:, 0] - x) <= jnp.maximum(width / 2, least)
    return across & (jnp.abs(priors[:, 1] - y) <= jnp.maximum(height / 2, least))
