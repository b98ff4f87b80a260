"""Turns the network's outputs into detections: scores, decoding and non-maximum suppression."""

from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp

from ssd_jax.core._cpu import by_platform, one_by_one_on_cpu, sparse_candidates
from ssd_jax.core.boxes import MAX_LOG_SCALE, VARIANCES, decode, iou, widen
from ssd_jax.core.checks import (
    check_corners,
    check_fraction,
    check_logits,
    check_outputs,
    check_unbatched,
)
from ssd_jax.core.errors import UserError
from ssd_jax.core.selection import Best, first_max, top_k
from ssd_jax.core.sharding import on_auto_axes, varying_like, with_mesh
from ssd_jax.core.structs import Detections
from ssd_jax.core.voting import voted_box

_ROWS_AT_ONCE = 256  # so that memory does not grow with the square of the number of detections


def softmax_scores(logits: jax.Array) -> jax.Array:
    """Turns `[P, C + 1]` logits into `[P, C]` scores, without the background's.

    >>> softmax_scores(jnp.zeros((1, 4))).tolist()
    [[0.25, 0.25, 0.25]]
    """
    check_logits(logits)
    return jax.nn.softmax(widen(logits))[:, 1:]


def sigmoid_scores(logits: jax.Array) -> jax.Array:
    """Turns `[P, C + 1]` logits into `[P, C]` scores that do not compete with each other.

    Each score is the sigmoid of the class's logit minus the background's.

    >>> sigmoid_scores(jnp.zeros((1, 4))).tolist()
    [[0.5, 0.5, 0.5]]
    """
    return jax.nn.sigmoid(log_odds(logits))


def log_odds(logits: jax.Array) -> jax.Array:
    """Returns each class's logit minus the background's, as `[P, C]`."""
    check_logits(logits)
    logits = widen(logits)
    return logits[:, 1:] - logits[:, :1]


@on_auto_axes
def nms(
    boxes: jax.Array, scores: jax.Array, threshold: float = 0.45, max_out: int = 200
) -> tuple[jax.Array, jax.Array]:
    """Returns the indices of the boxes that greedy non-maximum suppression keeps.

    Of two boxes with equal scores, the one with the lower index comes first.

    Args:
        boxes: `[n, 4]` corners.
        scores: `[n]`. A score of minus infinity marks padding.
        threshold: A box is dropped if its IoU with a kept box exceeds this.
        max_out: The most boxes to keep.

    Returns:
        `(indices, valid)`, each `[max_out]`, best first.

    >>> boxes = jnp.array([[0, 0, 100, 100], [36, 0, 136, 100], [72, 0, 172, 100]])
    >>> indices, valid = nms(boxes, jnp.array([0.9, 0.8, 0.7]), 0.45, max_out=3)
    >>> indices[valid].tolist()
    [0, 2]
    """
    check_unbatched("boxes", boxes, 2)
    chex.assert_rank(scores, 1)
    chex.assert_shape(boxes, (len(scores), 4))
    check_corners(boxes)
    check_fraction("The IoU threshold", threshold)
    if len(scores) == 0:
        return jnp.zeros(max_out, jnp.int32), jnp.zeros(max_out, bool)
    _, indices, valid = _suppress(widen(boxes)[None], widen(scores)[None], threshold, max_out)
    return indices, valid


def _suppress(
    boxes: jax.Array, scores: jax.Array, threshold: float, max_out: int
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Runs non-maximum suppression within each of G groups of `[G, K, 4]` boxes.

    Returns the group, the index in that group and the validity of the `max_out` best kept boxes.
    Each turn keeps the best remaining box of any group, so the loop runs `max_out` times however
    many groups there are, and the boxes come out in their final order.
    """
    State = tuple[jax.Array, jax.Array]

    def pick(state: State, _: None) -> tuple[State, tuple[jax.Array, jax.Array, jax.Array]]:
        remaining, group_best = state
        score, group = first_max(group_best)
        row, members = remaining[group], boxes[group]
        index = first_max(row)[1]
        overlapping = iou(members[index][None], members)[0] > threshold
        row = jnp.where(overlapping | (jnp.arange(len(row)) == index), -jnp.inf, row)
        state = remaining.at[group].set(row), group_best.at[group].set(row.max())
        return state, (group, index, score > -jnp.inf)

    boxes, scores = jax.lax.stop_gradient((boxes, jnp.where(jnp.isnan(scores), -jnp.inf, scores)))
    start = varying_like((scores, scores.max(axis=1)), boxes, threshold)
    return jax.lax.scan(pick, start, length=max_out)[1]


def _suppress_sorted(
    boxes: jax.Array, groups: jax.Array, valid: jax.Array, threshold: float
) -> jax.Array:
    """Marks the valid `[n, 4]` boxes, sorted best first, that suppression within groups keeps."""

    def drop_worse(row: jax.Array, kept: jax.Array) -> jax.Array:
        rivals = kept[row] & (groups == groups[row]) & (jnp.arange(len(kept)) > row)
        return kept & ~(rivals & (iou(boxes[row][None], boxes)[0] > threshold))

    return jax.lax.fori_loop(0, len(boxes), drop_worse, valid)


@with_mesh
def detect(
    offsets: jax.Array,
    logits: jax.Array,
    priors: jax.Array,
    *,
    score_threshold: float = 0.01,
    nms_threshold: float = 0.45,
    max_per_class: int = 400,
    max_detections: int = 200,
    across_classes: bool = False,
    clip_first: bool = False,
    vote: bool = False,
    scores: Callable[[jax.Array], jax.Array] = softmax_scores,
    variances: tuple[float, float] = VARIANCES,
    max_log_scale: float = MAX_LOG_SCALE,
) -> Detections:
    """Decodes one image's predictions and suppresses duplicates.

    Args:
        offsets: `[P, 4]`.
        logits: `[P, C + 1]`, background first.
        priors: `[P, 4]` in centre form.
        score_threshold: Scores at or below this are dropped.
        nms_threshold: As in `nms`.
        max_per_class: The most candidates of each class that enter suppression.
        max_detections: The number of rows in the result.
        across_classes: Whether a box also suppresses those of other classes.
        clip_first: Whether boxes are also clipped before suppression, as in torchvision.
        vote: Whether each kept box is replaced by the `voted_box` of the boxes that it suppresses.
            The moved boxes are then suppressed again.
        scores: The function that turns logits into `[P, C]` scores.
        variances: As in `decode`.
        max_log_scale: As in `decode`.

    Returns:
        `boxes` `[max_detections, 4]`, `labels`, `scores` and `valid`, best first. Padding is zero.

    >>> priors = jnp.array([[0.5, 0.5, 0.5, 0.5], [0.51, 0.5, 0.5, 0.5]])
    >>> found = detect(jnp.zeros((2, 4)), jnp.array([[0.0, -9, 4], [0.0, -9, 3]]), priors)
    >>> found.boxes[found.valid].tolist(), found.labels[found.valid].tolist()
    ([[0.25, 0.25, 0.75, 0.75]], [2])
    """
    check_outputs(offsets, logits, priors)
    boxes = decode(offsets, priors, variances=variances, max_log_scale=max_log_scale)
    thresholds, caps = (score_threshold, nms_threshold), (max_per_class, max_detections)
    return keep_best(boxes, logits, *thresholds, *caps, across_classes, clip_first, vote, scores)


@on_auto_axes
def keep_best(
    boxes: jax.Array,
    logits: jax.Array,
    score_threshold: float,
    nms_threshold: float,
    max_per_class: int,
    max_detections: int,
    across_classes: bool,
    clip_first: bool,
    vote: bool,
    scores: Callable[[jax.Array], jax.Array] = widen,
) -> Detections:
    """Returns one image's detections from `[P, 4]` corners that are already decoded.

    The arguments are those of `detect`, except that by default `logits` are taken as `[P, C]`
    scores.
    """
    check_fraction("score_threshold", score_threshold)
    check_fraction("nms_threshold", nms_threshold)
    if min(max_per_class, max_detections) < 1:
        raise UserError("max_per_class and max_detections must be at least 1.")
    if clip_first:
        boxes = boxes.clip(0, 1)
    per_class = min(max_per_class, len(boxes))

    @one_by_one_on_cpu
    def candidates(logits: jax.Array, least: jax.Array) -> Best:
        class_scores = widen(scores(logits))
        return by_platform(
            jnp.where(class_scores > least[:, None], class_scores, -jnp.inf),
            cpu=lambda kept: sparse_candidates(kept, per_class),
            default=lambda kept: top_k(kept.T, per_class),
        )

    least = jnp.where(jnp.isfinite(boxes).all(axis=1), score_threshold, jnp.inf)
    best, prior = candidates(logits, least)  # each [C, per_class]
    if across_classes:
        best, prior = best.reshape(1, -1), prior.reshape(1, -1)
    grouped_boxes = boxes[prior]
    group, index, valid = _suppress(grouped_boxes, best, nms_threshold, max_detections)

    def refined(pick: tuple[jax.Array, jax.Array]) -> jax.Array:
        box, group = pick
        return voted_box(box, grouped_boxes[group], best[group], nms_threshold)

    kept = grouped_boxes[group, index]
    if vote:
        kept = jax.lax.map(refined, (kept, group), batch_size=_ROWS_AT_ONCE).clip(0, 1)
        # Voting has moved some boxes onto better ones, so they are suppressed once more.
        valid = _suppress_sorted(kept, group, valid, nms_threshold)
        rows = jnp.argsort(~valid, stable=True)
        kept, group, index, valid = kept[rows], group[rows], index[rows], valid[rows]
    return Detections(
        boxes=jnp.where(valid[:, None], kept.clip(0, 1), 0),
        labels=jnp.where(valid, 1 + group + index // per_class, 0),
        scores=jnp.where(valid, best[group, index], 0),
        valid=valid,
    )
