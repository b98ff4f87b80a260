"""What each prior should predict, once it is matched."""

import chex
import jax
import jax.numpy as jnp

from ssd_jax.core.boxes import VARIANCES, encode
from ssd_jax.core.checks import check_objects, check_priors
from ssd_jax.core.structs import BACKGROUND, IGNORED, Matches, Objects, Targets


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
    rest = (
        BACKGROUND if matches.ignored is None else jnp.where(matches.ignored, IGNORED, BACKGROUND)
    )
    return Targets(
        offsets=encode(objects.boxes[matches.index], priors, variances=variances),
        labels=jnp.where(matches.positive, objects.labels[matches.index], rest),
    )


def cleaned(objects: Objects) -> Objects:
    """The objects with at least one row, and with whatever the padding held set to zero."""
    chex.assert_shape(objects.boxes, (None, 4))
    chex.assert_shape([objects.labels, objects.valid], (len(objects.boxes),))
    check_objects(objects)
    if len(objects.boxes) == 0:
        return Objects(jnp.zeros((1, 4)), jnp.zeros(1, jnp.int32), jnp.zeros(1, bool))
    boxes, labels, valid = map(jnp.asarray, objects)
    return Objects(jnp.where(valid[:, None], boxes, 0), labels, valid)
