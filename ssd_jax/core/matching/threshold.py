"""The paper's matcher: a prior of its own for each object, and all that overlap it enough."""

import chex
import jax
import jax.numpy as jnp

from ssd_jax.core.boxes import iou, to_corners, widen
from ssd_jax.core.errors import UserError
from ssd_jax.core.matching._cpu import visit_objects
from ssd_jax.core.matching.targets import cleaned
from ssd_jax.core.selection import Best, first_max
from ssd_jax.core.structs import Matches, Objects


def match(
    objects: Objects, priors: jax.Array, threshold: float = 0.5, *, force_best: bool = True
) -> Matches:
    """Matches one image's objects to the priors, as in section 2.2 of the paper.

    Every object first gets a prior of its own. Each other prior takes the object that it overlaps
    most, and is positive if that IoU reaches the threshold.

    Args:
        objects: n padded rows.
        priors: `[P, 4]` in centre form.
        threshold: The IoU that makes a prior positive.
        force_best: If false, match by the threshold alone.

    Returns:
        `index`, `overlap` and `positive`, each `[P]`.

    >>> from ssd_jax import make_priors, pad_objects
    >>> speck = pad_objects([[0.50, 0.50, 0.52, 0.52]], [1], size=4)
    >>> [int(match(speck, make_priors(), force_best=f).positive.sum()) for f in (True, False)]
    [1, 0]
    """
    if isinstance(threshold, int | float) and not 0 <= threshold <= 1:
        raise UserError(f"The matching threshold is an IoU from 0 to 1, not {threshold}.")
    objects = cleaned(objects)
    chex.assert_shape(priors, (None, 4))
    inputs = jax.lax.stop_gradient((widen(objects.boxes), objects.valid, to_corners(priors)))
    (overlap, index), (own_overlap, own_prior) = jax.lax.platform_dependent(
        *inputs, cpu=visit_objects, default=best_pairs
    )
    matches = Matches(index, jnp.maximum(overlap, 0), overlap >= threshold)
    if not force_best:
        return matches
    rows = jnp.arange(len(own_prior), dtype=index.dtype)
    return Matches(
        index=matches.index.at[own_prior].set(rows, mode="drop"),
        overlap=matches.overlap.at[own_prior].set(own_overlap, mode="drop"),
        positive=matches.positive.at[own_prior].set(True, mode="drop"),
    )


def best_pairs(boxes: jax.Array, valid: jax.Array, corners: jax.Array) -> tuple[Best, Best]:
    """Each prior's best object, and each object's own prior, both as (overlap, index)."""
    overlaps = jnp.where(valid[:, None], iou(boxes, corners), -1)  # [n, P]
    return first_max(overlaps, axis=0), _own_priors(overlaps)


def _own_priors(overlaps: jax.Array) -> Best:
    """Each object's overlap with its own prior, and that prior (or P, for none).

    The reference takes the highest remaining pair, one at a time. A pair that is the highest in
    both its row and its column is sure to be taken, so each round here takes all such pairs, and
    most images need one round.
    """
    rows, count = jnp.arange(len(overlaps), dtype=jnp.int32), overlaps.shape[1]
    State = tuple[jax.Array, jax.Array, jax.Array]

    def take_mutual_best(state: State) -> State:
        waiting, own_overlap, own_prior = state
        free = jnp.ones(count, bool).at[own_prior].set(False, mode="drop")
        overlap, wanted = first_max(jnp.where(free, overlaps, -1), axis=1)
        waiting &= overlap > 0
        _, favourite = first_max(jnp.where(waiting[:, None], overlaps[:, wanted], -1), axis=0)
        wins = waiting & (favourite == rows)
        return (
            waiting & ~wins,
            jnp.where(wins, overlap, own_overlap),
            jnp.where(wins, wanted, own_prior),
        )

    start = jnp.ones_like(rows, bool), jnp.zeros_like(overlaps[:, 0]), jnp.full_like(rows, count)
    return jax.lax.while_loop(lambda state: state[0].any(), take_mutual_best, start)[1:]
