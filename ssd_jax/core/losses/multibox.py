"""The multibox loss (section 2.2 of the paper)."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from ssd_jax.core.boxes import VARIANCES, decode
from ssd_jax.core.detection import softmax_scores
from ssd_jax.core.losses.confidence import confidence_loss
from ssd_jax.core.losses.localization import localization_loss
from ssd_jax.core.matching.targets import targets
from ssd_jax.core.matching.threshold import match
from ssd_jax.core.structs import Loss, Matches, Objects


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
