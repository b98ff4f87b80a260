"""The paper's matcher: each object gets its best prior, and all priors that overlap it enough."""

import math

import jax
import jax.numpy as jnp

from ssd_jax.core._cpu import by_platform, visit_objects
from ssd_jax.core.boxes import iou, to_corners, widen
from ssd_jax.core.checks import check_fraction, check_priors, cleaned
from ssd_jax.core.selection import Best
from ssd_jax.core.sharding import on_auto_axes, varying_like
from ssd_jax.core.structs import Matches, Objects


@on_auto_axes
def match(
    objects: Objects, priors: jax.Array, threshold: float = 0.5, *, force_best: bool = True
) -> Matches:
    """Matches one image's objects to the priors, as in section 2.2 of the paper.

    Every object first gets a prior of its own. Each other prior takes the object that it overlaps
    most, and is positive if that IoU reaches the threshold.

    Args:
        objects: The ground truth, padded to n rows.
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
    check_fraction("The matching threshold", threshold)
    objects = cleaned(objects)
    check_priors(priors)
    inputs = jax.lax.stop_gradient((widen(objects.boxes), objects.valid, to_corners(priors)))
    pairs = by_platform(*inputs, cpu=visit_objects, default=best_pairs)
    (overlap, index), (own_overlap, own_prior) = pairs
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
    """Returns the best object of each prior, and the prior that is reserved for each object.

    Each is a pair (IoU, index). `boxes` are the objects and `corners` the priors, both in corner
    form. No prior is reserved twice, and an object without one has the index P.
    """
    overlaps = jnp.where(valid[:, None], iou(boxes, corners), -1)  # [n, P]
    by_prior = overlaps.max(axis=0), overlaps.argmax(axis=0).astype(jnp.int32)
    return by_prior, _own_priors(overlaps)


def _own_priors(overlaps: jax.Array) -> Best:
    """Reserves a different prior for each object, and returns its IoU and index (P for none).

    As in the original Caffe code, each turn takes the remaining pair with the highest of the `[n,
    P]` overlaps. There is a turn for every row, because a loop that stops early makes the host wait
    for an accelerator at each turn. Turns are cheap: the loop keeps each row's maximum over each
    block of priors, and a turn changes only one block.
    """
    objects, count = overlaps.shape
    width = math.isqrt(count - 1) + 1
    blocks = jnp.pad(overlaps, ((0, 0), (0, -count % width))).reshape(objects, -1, width)
    rows, columns = jnp.arange(objects), jnp.arange(blocks[0].size).reshape(-1, width)
    State = tuple[jax.Array, jax.Array]

    def take_highest(_: jax.Array, state: State) -> State:
        maxima, owners = state  # [n, blocks], and [blocks, width] with -1 for a free prior
        row, block = jnp.divmod(maxima.argmax(), len(columns))
        remaining = jnp.where(owners[block] < 0, blocks[:, block], 0)
        prior = remaining[row].argmax()
        taken = (columns == block * width + prior) & (maxima.max() > 0)
        left = jnp.where(jnp.arange(width) == prior, 0, remaining).max(axis=1, keepdims=True)
        maxima = jnp.where(jnp.arange(len(columns)) == block, jnp.minimum(maxima, left), maxima)
        return jnp.where(rows[:, None] == row, 0, maxima), jnp.where(taken, row, owners)

    start = blocks.max(axis=2), jnp.full(columns.shape, -1, rows.dtype)
    _, owners = jax.lax.fori_loop(0, objects, take_highest, varying_like(start, overlaps))
    own = jnp.where(owners.ravel()[:count] == rows[:, None], overlaps, 0)
    overlap = own.max(axis=1)
    return overlap, jnp.where(overlap > 0, own.argmax(axis=1), count).astype(jnp.int32)
