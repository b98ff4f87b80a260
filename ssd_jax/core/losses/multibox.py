"""The multibox loss (section 2.2 of the paper)."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from ssd_jax.core.boxes import VARIANCES, decode, encode
from ssd_jax.core.checks import LARGEST_FRACTION, check_priors, cleaned
from ssd_jax.core.detection import softmax_scores
from ssd_jax.core.errors import UserError
from ssd_jax.core.losses.confidence import confidence_loss
from ssd_jax.core.losses.localization import localization_loss
from ssd_jax.core.matching.threshold import match
from ssd_jax.core.parts import call_part, name_of, require_shape, takes
from ssd_jax.core.structs import BACKGROUND, IGNORED, Loss, Matches, Objects, Targets

# What an objective gives: `positives`, the terms of the loss, and perhaps `logged` scalars.
Sums = Loss | Mapping[str, Any]


class ClassLoss(NamedTuple):
    """A class loss, with the way from logits to scores that it trains."""

    loss: Callable[..., jax.Array] = confidence_loss
    scores: Callable[[jax.Array], jax.Array] = softmax_scores


def targets(
    objects: Objects,
    priors: jax.Array,
    matches: Matches,
    *,
    variances: tuple[float, float] = VARIANCES,
) -> Targets:
    """What each prior should predict.

    Returns:
        `offsets` `[P, 4]` toward each prior's object, and `labels` `[P]`. A background prior has
        offsets too, but the loss does not use them.

    >>> from ssd_jax import match, pad_objects
    >>> priors = jnp.array([[0.25, 0.25, 0.5, 0.5], [0.75, 0.75, 0.5, 0.5]])
    >>> objects = pad_objects([[0.5, 0.5, 1.0, 1.0]], [7], size=2)
    >>> targets(objects, priors, match(objects, priors)).labels.tolist()
    [0, 7]
    """
    objects = cleaned(objects)
    chex.assert_shape([matches.index, matches.positive], (len(priors),))
    check_priors(priors)
    ignored = False if matches.ignored is None else matches.ignored
    rest = jnp.where(ignored, IGNORED, BACKGROUND)
    return Targets(
        offsets=encode(objects.boxes[matches.index], priors, variances=variances),
        labels=jnp.where(matches.positive, objects.labels[matches.index], rest),
    )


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
    name `priors`, `boxes` and `target_boxes`, and what the matcher gives: a class loss
    `soft_targets`, and a box loss `box_weights`.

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
        The scalar sums `localization` and `confidence`, and the count of `positives`. Boxes in
        pixels raise an error, or under `jit` and `vmap` give NaN.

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
    _check_matches(matches, len(priors), matcher, box_weights=box_loss, soft_targets=class_loss)
    wanted = targets(objects, priors, matches, variances=variances)
    extras = {
        "priors": priors,
        "boxes": boxes,
        "target_boxes": decode(wanted.offsets, priors, variances=variances),
        "soft_targets": matches.soft_targets,
        "box_weights": matches.box_weights,
    }
    localization = call_part(box_loss, offsets, wanted.offsets, matches.positive, **extras)
    confidence = call_part(class_loss, logits, wanted.labels, **extras)
    require_shape(box_loss, "the loss", localization, ())
    require_shape(class_loss, "the loss", confidence, ())
    reach = jnp.max(jnp.abs(objects.boxes), where=objects.valid[:, None], initial=0)
    in_pixels = jnp.maximum(reach, priors[-1, :2].max()) > LARGEST_FRACTION
    return Loss(jnp.where(in_pixels, jnp.nan, localization), confidence, matches.positive.sum())


def mean_loss(losses: Sums, *, box_weight: float = 1.0) -> jax.Array:
    """Divides the sums of a batch, each `[batch]`, once by its number of positives.

    >>> float(mean_loss(Loss(jnp.array([1.0, 2.0]), jnp.array([4.0, 5.0]), jnp.array([3, 1]))))
    3.0
    """
    return summed_loss(losses, box_weight) / divisor(losses)


def summed_loss(losses: Sums, box_weight: float) -> jax.Array:
    """All terms added up, undivided."""
    weights = {"localization": box_weight}
    totals = (jnp.sum(sums) * weights.get(name, 1) for name, sums in terms(losses).items())
    return jnp.asarray(sum(totals))


def divisor(losses: Sums) -> jax.Array:
    """The number of positives, and at least 1."""
    return jnp.maximum(jnp.sum(by_name(losses)["positives"]), 1)


def terms(losses: Sums) -> dict[str, jax.Array]:
    """The sums that are trained on."""
    return {k: sums for k, sums in by_name(losses).items() if k not in ("positives", "logged")}


def by_name(losses: Sums) -> dict[str, Any]:
    """Either form of an objective's result as a dictionary."""
    return losses._asdict() if isinstance(losses, Loss) else dict(losses)


def _check_matches(
    matches: Matches, count: int, matcher: Callable[..., Any], **readers: Callable[..., Any]
) -> None:
    if not isinstance(matches, Matches):
        raise UserError(f"{name_of(matcher)} must return ssd_jax.Matches, as every matcher does.")
    for name, values in matches._asdict().items():
        if values is not None:
            require_shape(matcher, name, values, (count,))
            if name in readers and not takes(readers[name], name):
                raise UserError(
                    f"{name_of(matcher)} gives {name}, which {name_of(readers[name])} would"
                    " ignore: it has no parameter of that name."
                )
