"""The multibox loss (section 2.2 of the paper): from matches to targets, to a batch's mean loss."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from ssd_jax.core._cpu import any_marked, by_platform
from ssd_jax.core.boxes import VARIANCES, decode, encode
from ssd_jax.core.checks import (
    LARGEST_FRACTION,
    check_labels,
    check_objects_of_one_image,
    check_outputs,
    check_priors,
    cleaned,
    known,
)
from ssd_jax.core.detection import softmax_scores
from ssd_jax.core.errors import UserError
from ssd_jax.core.losses.confidence import confidence_loss
from ssd_jax.core.losses.localization import localization_loss
from ssd_jax.core.matching.threshold import match
from ssd_jax.core.parts import call_part, name_of, require_shape, takes
from ssd_jax.core.sharding import on_auto_axes, with_mesh
from ssd_jax.core.structs import BACKGROUND, IGNORED, Loss, Matches, Objects, Targets

# An objective's result: the count of `positives`, the loss's terms, and optional `logged` scalars.
Sums = Loss | Mapping[str, Any]


class ClassLoss(NamedTuple):
    """A class loss, with the function that turns the logits that it trains into scores."""

    loss: Callable[..., jax.Array] = confidence_loss
    scores: Callable[[jax.Array], jax.Array] = softmax_scores


@on_auto_axes
def targets(
    objects: Objects,
    priors: jax.Array,
    matches: Matches,
    *,
    variances: tuple[float, float] = VARIANCES,
) -> Targets:
    """Returns the offsets and the label that each prior should predict, given its match.

    A row that is not valid and has the label `IGNORED` marks a region, such as an object that a
    crop cuts off. A prior whose centre lies there is not taught as background.

    Returns:
        `offsets` `[P, 4]` toward each prior's object, and `labels` `[P]`. A background prior has
        offsets too, but the loss does not use them.

    >>> from ssd_jax import match, pad_objects
    >>> priors = jnp.array([[0.25, 0.25, 0.5, 0.5], [0.75, 0.75, 0.5, 0.5]])
    >>> objects = pad_objects([[0.5, 0.5, 1.0, 1.0]], [7], size=2)
    >>> targets(objects, priors, match(objects, priors)).labels.tolist()
    [0, 7]
    """
    chex.assert_shape([matches.index, matches.positive], (len(priors),))
    check_priors(priors)
    regions = jax.lax.stop_gradient((objects.boxes, objects.labels == IGNORED, priors))
    unsure = by_platform(*regions, cpu=functools.partial(any_marked, _covered), default=_covered)
    objects = cleaned(objects)
    ignored = False if matches.ignored is None else matches.ignored
    rest = jnp.where(ignored | unsure, IGNORED, BACKGROUND)
    return Targets(
        offsets=encode(objects.boxes[matches.index], priors, variances=variances),
        labels=jnp.where(matches.positive, objects.labels[matches.index], rest),
    )


def _covered(boxes: jax.Array, marked: jax.Array, priors: jax.Array) -> jax.Array:
    """Marks the priors whose centres lie in one of the `marked` boxes."""
    (left, top, right, bottom), (x, y) = boxes.T[..., None], priors.T[:2]
    return jnp.any(marked[:, None] & (left < x) & (x < right) & (top < y) & (y < bottom), axis=0)


@with_mesh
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
    """Returns the SSD loss of one image. `vmap` it over a batch, and then take `mean_loss`.

    The matcher and the two losses can be swapped. One that needs more than its usual arguments gets
    them by having parameters of these names. A matcher may take `levels`, `logits` and `boxes` (the
    decoded predictions). Either loss may take `priors`, `boxes` and `target_boxes`. If the matcher
    returns them, the class loss takes `soft_targets` and the box loss `box_weights`.

    Args:
        offsets: `[P, 4]` predictions.
        logits: `[P, C + 1]` predictions, background first.
        objects: The ground truth, padded to n rows.
        priors: `[P, 4]` in centre form.
        matcher: `(objects, priors) -> Matches`.
        box_loss: `(offsets, target_offsets, positive) -> sum`.
        class_loss: `(logits, labels) -> sum`.
        variances: As in `encode`.
        levels: `[P]` from `prior_levels`, for a matcher that takes it.

    Returns:
        The scalar sums `localization` and `confidence`, and the count of `positives`. Boxes in
        pixels and labels above C raise `UserError`, or under `jit` and `vmap` give NaN.

    >>> from ssd_jax import make_priors, pad_objects
    >>> priors, objects = make_priors(), pad_objects([[0.50, 0.50, 0.52, 0.52]], [1], size=8)
    >>> loss = multibox_loss(jnp.zeros((8732, 4)), jnp.zeros((8732, 21)), objects, priors)
    >>> int(loss.positives), round(float(loss.confidence / jnp.log(21)))
    (1, 4)
    """
    check_outputs(offsets, logits, priors)
    check_objects_of_one_image(objects)
    if known(objects):
        check_labels(np.asarray(objects.labels)[np.asarray(objects.valid, bool)], logits)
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
    """Returns a batch's loss: the total of its images' sums, divided by its number of positives.

    >>> float(mean_loss(Loss(jnp.array([1.0, 2.0]), jnp.array([4.0, 5.0]), jnp.array([3, 1]))))
    3.0
    """
    return summed_loss(losses, box_weight) / divisor(losses)


def summed_loss(losses: Sums, box_weight: float) -> jax.Array:
    """Returns the total of all terms of the loss, with `box_weight` times the box loss."""
    weights = {"localization": box_weight}
    totals = (jnp.sum(sums) * weights.get(name, 1) for name, sums in terms(losses).items())
    return jnp.asarray(sum(totals))


def divisor(losses: Sums) -> jax.Array:
    """Returns the number of positives in the batch, or 1 if there are none."""
    return jnp.maximum(jnp.sum(by_name(losses)["positives"]), 1)


def terms(losses: Sums) -> dict[str, jax.Array]:
    """Returns the terms of the loss by name, without the count of positives and logged scalars."""
    return {k: sums for k, sums in by_name(losses).items() if k not in ("positives", "logged")}


def by_name(losses: Sums) -> dict[str, Any]:
    """Returns an objective's result, which is a `Loss` or a mapping, as a dictionary."""
    return losses._asdict() if isinstance(losses, Loss) else dict(losses)


def _check_matches(
    matches: Matches, count: int, matcher: Callable[..., Any], **readers: Callable[..., Any]
) -> None:
    """Raises `UserError` if a matcher's result is misshapen, or has a field that no loss takes.

    `readers` maps each optional field of `Matches` to the loss that should take it.
    """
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
