"""Adaptive matching (ATSS; Zhang et al., 2020): each object sets its own IoU threshold."""

import chex
import jax
import jax.numpy as jnp
import numpy as np

from ssd_jax.core.boxes import iou, to_centers, to_corners
from ssd_jax.core.errors import UserError
from ssd_jax.core.matching.targets import cleaned
from ssd_jax.core.selection import first_max
from ssd_jax.core.structs import Matches, Objects


def match_adaptive(
    objects: Objects, priors: jax.Array, levels: np.ndarray, *, nearest: int = 9
) -> Matches:
    """An object claims those nearby priors whose IoU is a deviation above their mean.

    A claimed prior has its centre inside the object, and goes to the claimant that it overlaps
    most. Unlike in the paper, a speck or a sliver claims at least one too.

    Args:
        objects: n padded rows.
        priors: `[P, 4]` in centre form.
        levels: `[P]` from `prior_levels`. It must not be traced.
        nearest: The candidates on each level.

    Returns:
        `index`, `overlap` and `positive`, each `[P]`. A background prior's overlap is 0.

    >>> from ssd_jax import PriorSpec, make_priors, pad_objects, prior_levels
    >>> spec = PriorSpec.points(320, steps=(8, 16, 32, 64))
    >>> objects, levels = pad_objects([[0.4, 0.4, 0.7, 0.7]], [1], size=4), prior_levels(spec)
    >>> positive = match_adaptive(objects, make_priors(spec), levels).positive
    >>> set(levels[positive].tolist())  # the level whose priors are its size
    {2}
    """
    if nearest < 1:
        raise UserError(f"The matcher needs at least 1 nearest prior, not {nearest}.")
    objects, priors = cleaned(objects), jnp.asarray(priors)
    chex.assert_shape(priors, (len(levels), 4))
    centers = to_centers(objects.boxes)[:, None]
    candidates = _nearest_by_level(centers, priors, levels, nearest)  # [n, K]
    near = priors[candidates]
    overlaps = jax.vmap(iou)(objects.boxes[:, None], to_corners(near))[:, 0]
    inside = (jnp.abs(near[..., :2] - centers[..., :2]) < centers[..., 2:] / 2).all(axis=2)
    eligible = jnp.where(inside.at[:, 0].set(True) & objects.valid[:, None], overlaps, -1)
    threshold = jnp.minimum(overlaps.mean(axis=1) + overlaps.std(axis=1), eligible.max(axis=1))
    claims = jnp.where(eligible >= threshold[:, None], eligible, -1)
    table = jnp.full((len(claims), len(priors)), -1, claims.dtype)
    table = jnp.put_along_axis(table, candidates, claims, axis=1, inplace=False)
    overlap, index = first_max(table, axis=0)
    return Matches(index, jnp.maximum(overlap, 0), overlap >= 0)


def _nearest_by_level(
    centers: jax.Array, priors: jax.Array, levels: np.ndarray, count: int
) -> jax.Array:
    """Each object's nearest priors, the finest level's very nearest first."""
    distances = (priors[:, 0] - centers[..., 0]) ** 2 + (priors[:, 1] - centers[..., 1]) ** 2
    _, starts, sizes = np.unique(levels, return_index=True, return_counts=True)
    found = [
        start + jax.lax.top_k(-distances[:, start : start + size], min(count, size))[1]
        for start, size in zip(starts.tolist(), sizes.tolist(), strict=True)
    ]
    return jnp.concatenate(found, axis=1)
