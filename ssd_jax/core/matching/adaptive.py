"""Adaptive matching (ATSS; Zhang et al., 2020): each object sets its own IoU threshold."""

import jax
import jax.numpy as jnp
import numpy as np

from ssd_jax.core._cpu import stop_early_on_cpu
from ssd_jax.core.boxes import iou, paired_iou, to_centers, to_corners, widen
from ssd_jax.core.checks import check_priors, cleaned, known
from ssd_jax.core.errors import UserError
from ssd_jax.core.selection import first_max, top_k
from ssd_jax.core.sharding import on_auto_axes
from ssd_jax.core.structs import Matches, Objects

_FREE = -1  # marks a prior that no object owns


@on_auto_axes
def match_adaptive(
    objects: Objects,
    priors: jax.Array,
    levels: np.ndarray,
    *,
    nearest: int = 9,
    deviations: float = 1.0,
    force_best: bool = True,
) -> Matches:
    """Matches one image's objects to the priors, with an IoU threshold for each object (ATSS).

    An object's candidates are the nearest priors on each level, and its threshold is the mean of
    their IoUs plus `deviations` standard deviations. It claims the candidates that reach the
    threshold and whose centre lies inside it. A prior with several claims goes to the object that
    it overlaps most.

    Unlike in the ATSS paper, even a tiny or thin object claims at least one prior, and an object
    that loses all its claims gets the most similar prior that the others can spare.

    Args:
        objects: The ground truth, padded to n rows.
        priors: `[P, 4]` in centre form.
        levels: `[P]` from `prior_levels`. It must not be traced.
        nearest: The number of an object's candidates on each level.
        deviations: How many standard deviations the threshold lies above the candidates' mean IoU.
        force_best: If false, an object that loses all its claims has no prior.

    Returns:
        `index`, `overlap` and `positive`, each `[P]`. A background prior's overlap is 0.

    >>> from ssd_jax import PriorSpec, make_priors, pad_objects, prior_levels
    >>> spec = PriorSpec.points(320, steps=(8, 16, 32, 64))
    >>> objects, levels = pad_objects([[0.4, 0.4, 0.7, 0.7]], [1], size=4), prior_levels(spec)
    >>> positive = match_adaptive(objects, make_priors(spec), levels).positive
    >>> set(levels[positive].tolist())  # the level whose priors are its size
    {2}
    """
    objects = cleaned(objects)
    check_priors(priors)
    if not known(levels):
        raise UserError("The levels must not be traced: close over prior_levels(spec) instead.")
    if len(levels) != len(priors):
        raise UserError(f"There are {len(levels)} levels for {len(priors)} priors. Use one spec.")
    if nearest < 1:
        raise UserError(f"The matcher needs at least 1 nearest prior, not {nearest}.")
    priors = jnp.asarray(priors)
    centers = to_centers(objects.boxes)[:, None]
    candidates = nearest_by_level(centers, priors, levels, nearest)  # [n, K]
    near = priors[candidates]
    overlaps = jax.vmap(iou)(objects.boxes[:, None], to_corners(near))[:, 0]
    inside = (jnp.abs(near[..., :2] - centers[..., :2]) < centers[..., 2:] / 2).all(axis=2)
    eligible = jnp.where(inside.at[:, 0].set(True) & objects.valid[:, None], overlaps, -1)
    threshold = overlaps.mean(axis=1) + deviations * overlaps.std(axis=1)
    threshold = jnp.minimum(threshold, eligible.max(axis=1))
    claims = jnp.where(eligible >= threshold[:, None], eligible, -1)
    table = jnp.full((len(claims), len(priors)), -1, claims.dtype)
    table = jnp.put_along_axis(table, candidates, claims, axis=1, inplace=False)
    overlap, index = first_max(table, axis=0)
    matches = Matches(index, jnp.maximum(overlap, 0), overlap >= 0)
    return _match_unmatched(objects, to_corners(priors), matches) if force_best else matches


def nearest_by_level(
    centers: jax.Array, priors: jax.Array, levels: np.ndarray, count: int
) -> jax.Array:
    """Returns the indices of the `count` priors on each level that are nearest to each object.

    `centers` is `[n, 1, 4]` in centre form. The result is `[n, K]`, by level and then nearest
    first.
    """
    distances = (priors[:, 0] - centers[..., 0]) ** 2 + (priors[:, 1] - centers[..., 1]) ** 2
    _, starts, sizes = np.unique(levels, return_index=True, return_counts=True)
    found = [
        start + top_k(-distances[:, start : start + size], min(count, size))[1]
        for start, size in zip(starts.tolist(), sizes.tolist(), strict=True)
    ]
    return jnp.concatenate(found, axis=1)


def _match_unmatched(objects: Objects, corners: jax.Array, matches: Matches) -> Matches:
    """Returns the matches with a prior added for each object that has none.

    Every matched object keeps its best prior. The unmatched objects, in row order, each take the
    most similar of all other priors. Similarity is the distance between corners, because a tiny
    object has the same IoU with every prior that contains it.
    """
    rows, columns = (jnp.arange(len(x), dtype=jnp.int32) for x in (objects.boxes, corners))
    won = matches.positive & (matches.index == rows[:, None])
    overlap, best = first_max(jnp.where(won, matches.overlap, -1), axis=1)
    kept = matches.positive & (best[matches.index] == columns)
    lost = objects.valid & (overlap < 0)
    queue = jnp.argsort(~lost, stable=True).astype(jnp.int32)
    boxes, sides = jax.lax.stop_gradient((widen(objects.boxes), corners.T))

    def choose(turn: jax.Array, owners: jax.Array) -> jax.Array:
        row, free = queue[turn], owners == _FREE
        distances = sum((side - own) ** 2 for side, own in zip(sides, boxes[row], strict=True))
        chosen = columns == jnp.where(free, distances, jnp.inf).argmin()
        return jnp.where(chosen & free & lost[row], row, owners)

    owners = stop_early_on_cpu(len(rows), lost.sum(), choose, jnp.where(kept, matches.index, _FREE))
    given = (owners != _FREE) & ~kept
    return Matches(
        index=jnp.where(given, owners, matches.index),
        overlap=jnp.where(given, paired_iou(objects.boxes[owners], corners)[0], matches.overlap),
        positive=matches.positive | given,
    )
