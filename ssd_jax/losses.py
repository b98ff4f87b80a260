"""The multibox loss and its parts (section 2.2 of the paper)."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from ssd_jax.boxes import VARIANCES, decode, widen
from ssd_jax.detection import softmax_scores
from ssd_jax.errors import UserError
from ssd_jax.matching import match, targets
from ssd_jax.selection import largest
from ssd_jax.structs import BACKGROUND, Loss, Matches, Objects


def smooth_l1(predicted: jax.Array, target: jax.Array, *, beta: float = 1.0) -> jax.Array:
    """Elementwise: quadratic within `beta` of the target and linear beyond. Shapes must agree.

    >>> smooth_l1(jnp.array([0.5, -3.0]), jnp.zeros(2)).tolist()
    [0.125, 2.5]
    """
    predicted, target = widen(predicted), widen(target)
    chex.assert_equal_shape([predicted, target])
    distance = jnp.abs(predicted - target)
    near = jnp.minimum(distance, beta)
    return 0.5 * near**2 / beta + (distance - near)


def localization_loss(
    offsets: jax.Array, target_offsets: jax.Array, positive: jax.Array, *, beta: float = 1.0
) -> jax.Array:
    """Smooth L1 between `[P, 4]` offsets, summed over the priors that `positive` `[P]` marks.

    >>> float(localization_loss(jnp.ones((2, 4)), jnp.zeros((2, 4)), jnp.array([True, False])))
    2.0
    """
    chex.assert_rank(positive, 1)
    chex.assert_shape([offsets, target_offsets], (len(positive), 4))
    errors = jnp.where(positive[:, None], widen(offsets) - target_offsets, 0)
    return smooth_l1(errors, jnp.zeros_like(errors), beta=beta).sum()


def hard_negatives(losses: jax.Array, labels: jax.Array, *, ratio: float = 3.0) -> jax.Array:
    """Marks the background priors with the highest loss, `ratio` for each positive.

    An image without positives counts as having one, so that it still teaches background.

    Args:
        losses: `[P]`, each prior's loss as background.
        labels: `[P]` target labels.
        ratio: Negatives per positive.

    >>> hard_negatives(jnp.array([9.0, 1.0, 3.0, 2.0]), jnp.array([5, 0, 0, 0]), ratio=2).tolist()
    [False, False, True, True]
    """
    chex.assert_equal_shape([losses, labels])
    if isinstance(ratio, int | float) and ratio < 0:
        raise UserError(f"The ratio of negatives cannot be below 0, and is {ratio}.")
    negative = labels == BACKGROUND
    wanted = jnp.floor(ratio * jnp.maximum(jnp.sum(labels > BACKGROUND), 1)).astype(int)
    candidates = jnp.where(negative, jax.lax.stop_gradient(widen(losses)), -jnp.inf)
    return largest(candidates, wanted) & negative


def confidence_loss(logits: jax.Array, labels: jax.Array, *, ratio: float = 3.0) -> jax.Array:
    """Softmax cross-entropy, summed over the positives and the hard negatives.

    Args:
        logits: `[P, C + 1]`.
        labels: `[P]` target labels. One past C gives NaN, never a silent wrong loss.
        ratio: Negatives per positive.

    >>> loss = confidence_loss(jnp.zeros((10, 2)), jnp.array([1] + [0] * 9))
    >>> round(float(loss / jnp.log(2)))  # one positive and three negatives, each a coin toss
    4
    """
    chex.assert_rank(labels, 1)
    chex.assert_shape(logits, (len(labels), None))
    logits = widen(logits)
    chosen = jnp.take_along_axis(logits, jnp.maximum(labels, BACKGROUND)[:, None], axis=1)[:, 0]
    losses = jax.nn.logsumexp(logits, axis=1) - chosen
    counted = (labels > BACKGROUND) | hard_negatives(losses, labels, ratio=ratio)
    return jnp.where(counted, losses, 0).sum()


class ClassLoss(NamedTuple):
    """A class loss, with the way from logits to scores that it trains."""

    loss: Callable[..., jax.Array] = confidence_loss
    scores: Callable[[jax.Array], jax.Array] = softmax_scores


def multibox_loss(
    offsets: jax.Array,
    logits: jax.Array,
    objects: Objects,
    priors: jax.Array,
    *,
    matcher: Callable[..., Matches] = match,
    box_loss: Callable[..., jax.Array] = localization_loss,
    class_loss: Callable[..., jax.Array] = confidence_loss,
    variances: tuple[float, float] = VARIANCES,
    levels: np.ndarray | None = None,
) -> Loss:
    """The SSD loss of one image. `vmap` it over a batch, then take `mean_loss`.

    A swapped part that needs more than its usual arguments names a parameter after what it needs.
    A matcher may name `levels`, `logits` and `boxes` (the decoded predictions). Either loss may
    name `priors`, `boxes` and `target_boxes`.

    Args:
        offsets: `[P, 4]` predictions.
        logits: `[P, C + 1]` predictions, background first.
        objects: n padded rows.
        priors: `[P, 4]` in centre form.
        matcher: `(objects, priors) -> Matches`.
        box_loss: `(offsets, target_offsets, positive) -> sum`.
        class_loss: `(logits, labels) -> sum`.
        variances: As in `encode`.
        levels: `[P]` from `prior_levels`, for a matcher that asks.

    Returns:
        The scalar sums `localization` and `confidence`, and the count of `positives`.

    >>> from ssd_jax import make_priors, pad_objects
    >>> priors, objects = make_priors(), pad_objects([[0.50, 0.50, 0.52, 0.52]], [1], size=8)
    >>> loss = multibox_loss(jnp.zeros((8732, 4)), jnp.zeros((8732, 21)), objects, priors)
    >>> int(loss.positives), round(float(loss.confidence / jnp.log(21)))
    (1, 4)
    """
    chex.assert_shape([offsets, priors], (len(priors), 4))
    chex.assert_shape(logits, (len(priors), None))
    boxes = decode(offsets, priors, variances=variances)
    predictions = jax.lax.stop_gradient({"boxes": boxes, "logits": logits})
    matches = call_part(matcher, objects, priors, levels=levels, **predictions)
    wanted = targets(objects, priors, matches, variances=variances)
    target_boxes = decode(wanted.offsets, priors, variances=variances)
    extras = {"priors": priors, "boxes": boxes, "target_boxes": target_boxes}
    return Loss(
        localization=call_part(box_loss, offsets, wanted.offsets, matches.positive, **extras),
        confidence=call_part(class_loss, logits, wanted.labels, **extras),
        positives=matches.positive.sum(),
    )


def mean_loss(losses: Loss, *, box_weight: float = 1.0) -> jax.Array:
    """Divides the sums of a batch, each `[batch]`, once by its number of positives.

    >>> float(mean_loss(Loss(jnp.array([1.0, 2.0]), jnp.array([4.0, 5.0]), jnp.array([3, 1]))))
    3.0
    """
    chex.assert_equal_shape(losses)
    total = box_weight * losses.localization.sum() + losses.confidence.sum()
    return total / jnp.maximum(losses.positives.sum(), 1)


def call_part(part: Callable[..., Any], *arguments: Any, **offered: Any) -> Any:
    """Calls `part`, adding those offered keywords that it names. `jit` drops the unused ones."""
    named = list(inspect.signature(part).parameters)[len(arguments) :]
    given = {name: offered[name] for name in named if offered.get(name) is not None}
    return part(*arguments, **given)
