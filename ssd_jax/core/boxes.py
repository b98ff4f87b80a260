"""Box geometry: corner and centre forms, IoU, and the offsets between a prior and a box."""

import math

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ssd_jax.core.checks import check_corners
from ssd_jax.core.sharding import with_mesh

VARIANCES = (0.1, 0.2)
MAX_LOG_SCALE = math.log(1e6)


def widen(values: ArrayLike) -> jax.Array:
    """Casts values to at least float32, since half precision cannot resolve a pixel."""
    array = jnp.asarray(values)
    return array.astype(jnp.promote_types(array.dtype, jnp.float32))


def _halves(boxes: ArrayLike) -> tuple[jax.Array, jax.Array]:
    """Returns the first two and the last two coordinates of `[..., 4]` boxes."""
    boxes = widen(boxes)
    chex.assert_shape(boxes, (..., 4))
    return boxes[..., :2], boxes[..., 2:]


def to_corners(boxes: ArrayLike) -> jax.Array:
    """Converts `[..., 4]` (cx, cy, w, h) to `[..., 4]` (xmin, ymin, xmax, ymax).

    >>> to_corners(jnp.array([0.5, 0.5, 0.5, 0.25])).tolist()
    [0.25, 0.375, 0.75, 0.625]
    """
    center, size = _halves(boxes)
    return jnp.concatenate([center - size / 2, center + size / 2], axis=-1)


def to_centers(boxes: ArrayLike) -> jax.Array:
    """Converts `[..., 4]` (xmin, ymin, xmax, ymax) to `[..., 4]` (cx, cy, w, h).

    >>> to_centers(jnp.array([0.25, 0.375, 0.75, 0.625])).tolist()
    [0.5, 0.5, 0.5, 0.25]
    """
    low, high = _halves(boxes)
    return jnp.concatenate([(low + high) / 2, high - low], axis=-1)


@with_mesh
def iou(a: ArrayLike, b: ArrayLike) -> jax.Array:
    """Returns the intersection over union (IoU) of every pair of boxes in corner form.

    Args:
        a: `[n, 4]`.
        b: `[m, 4]`.

    Returns:
        `[n, m]`. A box of no size overlaps nothing.

    >>> iou(jnp.array([[0, 0, 2, 2]]), jnp.array([[0, 0, 2, 1], [2, 2, 3, 3]])).tolist()
    [[0.5, 0.0]]
    """
    a, b = widen(a), widen(b)
    chex.assert_shape([a, b], (None, 4))
    check_corners(a)
    check_corners(b)
    return _iou_and_union(a.T[:, :, None], b.T[:, None, :])[0]


def paired_iou(a: ArrayLike, b: ArrayLike) -> tuple[jax.Array, jax.Array]:
    """Returns the IoU of `a[i]` with `b[i]`, and the area of their union, for `[n, 4]` corners.

    >>> [part.tolist() for part in paired_iou(jnp.array([[0, 0, 2, 2]]), jnp.array([[0, 0, 2, 1]]))]
    [[0.5], [4.0]]
    """
    a, b = widen(a), widen(b)
    chex.assert_shape([a, b], (len(a), 4))
    return _iou_and_union(a.T, b.T)


def _iou_and_union(a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the IoU and the union's area of boxes whose first axis is the four coordinates.

    That layout keeps the long axis last, where the arithmetic vectorises.
    """
    (ax0, ay0, ax1, ay1), (bx0, by0, bx1, by1) = a, b
    width = jnp.maximum(jnp.minimum(ax1, bx1) - jnp.maximum(ax0, bx0), 0)
    height = jnp.maximum(jnp.minimum(ay1, by1) - jnp.maximum(ay0, by0), 0)
    intersection = width * height
    union = (ax1 - ax0) * (ay1 - ay0) + (bx1 - bx0) * (by1 - by0) - intersection
    return intersection / jnp.where(union > 0, union, 1), union


@with_mesh
def encode(
    boxes: ArrayLike, priors: ArrayLike, *, variances: tuple[float, float] = VARIANCES
) -> jax.Array:
    """Returns the offsets that turn each prior into its box (equation 2 of the paper).

    Args:
        boxes: `[P, 4]` corners.
        priors: `[P, 4]` in centre form.
        variances: The divisors of the centre's shift and of the logarithm of the size's ratio.

    Returns:
        `[P, 4]` offsets, finite even for a box of no size.

    >>> prior = jnp.array([[0.5, 0.5, 0.5, 0.5]])
    >>> print(encode(jnp.array([[0.5, 0.25, 1.0, 0.75]]), prior))
    [[5. 0. 0. 0.]]
    """
    chex.assert_equal_shape([jnp.asarray(boxes), jnp.asarray(priors)])
    center, size = _halves(to_centers(boxes))
    prior_center, prior_size = _halves(priors)
    shift = (center - prior_center) / prior_size
    # The floor comes before the log: masking log(0) afterwards still gives a NaN gradient.
    log_scale = jnp.log(jnp.maximum(size / prior_size, math.exp(-MAX_LOG_SCALE)))
    return jnp.concatenate([shift / variances[0], log_scale / variances[1]], axis=-1)


@with_mesh
def decode(
    offsets: ArrayLike,
    priors: ArrayLike,
    *,
    variances: tuple[float, float] = VARIANCES,
    max_log_scale: float = MAX_LOG_SCALE,
) -> jax.Array:
    """Returns the boxes that the offsets make of their priors. This is the inverse of `encode`.

    Args:
        offsets: `[P, 4]`.
        priors: `[P, 4]` in centre form.
        variances: As in `encode`.
        max_log_scale: Caps the logarithm of a box's size over its prior's, to keep boxes finite.

    Returns:
        `[P, 4]` corners, not clipped.

    >>> prior = jnp.array([[0.5, 0.5, 0.5, 0.5]])
    >>> decode(jnp.array([[5.0, 0.0, 0.0, 0.0]]), prior).tolist()
    [[0.5, 0.25, 1.0, 0.75]]
    """
    chex.assert_equal_shape([jnp.asarray(offsets), jnp.asarray(priors)])
    shift, log_scale = _halves(offsets)
    prior_center, prior_size = _halves(priors)
    center = prior_center + variances[0] * shift * prior_size
    size = prior_size * jnp.exp(jnp.minimum(variances[1] * log_scale, max_log_scale))
    return to_corners(jnp.concatenate([center, size], axis=-1))
