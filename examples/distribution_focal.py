"""Box edges as distributions (Li et al., 2020), with task-aligned matching (Feng et al., 2021).

ssd-jax train --config=examples/distribution_focal.py --workdir=runs/edges
ssd-jax export runs/edges --config=examples/distribution_focal.py --out=edges.onnx
"""

import dataclasses

import jax
import jax.numpy as jnp

import ssd_jax
from ssd_jax.training import Config, load_config

BINS, UNIT = 10, 0.15  # an edge lies 0 to 9 units from a prior's centre, each 0.15 of its size


def to_boxes(offsets: jax.Array, priors: jax.Array) -> jax.Array:
    """Each edge is the mean of its distribution."""
    units = (jax.nn.softmax(offsets.reshape(-1, 4, BINS)) * jnp.arange(BINS)).sum(axis=2)
    centers, unit = priors[:, :2], UNIT * priors[:, 2:]
    return jnp.concatenate([centers - unit * units[:, :2], centers + unit * units[:, 2:]], axis=1)


def match_aligned(
    objects: ssd_jax.Objects, priors: jax.Array, boxes: jax.Array, logits: jax.Array
) -> ssd_jax.Matches:
    """An object takes the ten priors inside it whose score and box are best together."""
    overlaps = ssd_jax.iou(objects.boxes, boxes)  # [n, P]
    truth, centers = objects.boxes[:, None], priors[:, :2]
    inside = ((truth[..., :2] < centers) & (centers < truth[..., 2:])).all(axis=2)
    scores = ssd_jax.sigmoid_scores(logits).T[objects.labels - 1]
    alignment = jnp.where(inside & objects.valid[:, None], scores**0.5 * overlaps**6, 0)
    claims = (alignment >= jax.lax.top_k(alignment, 10)[0][:, -1:]) & (alignment > 0)
    overlaps = jnp.where(claims, overlaps, 0)
    # An object's best prior aims at the best IoU that it has, and the others at less.
    soft = (
        alignment / (alignment.max(axis=1, keepdims=True) + 1e-20) * overlaps.max(axis=1)[:, None]
    )
    index, positive = overlaps.argmax(axis=0), claims.any(axis=0)
    soft = jnp.where(positive, soft[index, jnp.arange(len(priors))], 0)
    return ssd_jax.Matches(
        index, overlaps.max(axis=0), positive, soft_targets=soft, box_weights=soft
    )


def objective(
    offsets: jax.Array, logits: jax.Array, objects: ssd_jax.Objects, priors: jax.Array
) -> dict[str, jax.Array]:
    boxes = to_boxes(offsets, priors)
    matches = match_aligned(objects, priors, *jax.lax.stop_gradient((boxes, logits)))
    loss = ssd_jax.multibox_loss(
        ssd_jax.encode(boxes, priors),
        logits,
        objects,
        priors,
        matcher=lambda *_: matches,
        box_loss=ssd_jax.giou_loss,
        class_loss=ssd_jax.quality_focal_loss,
    )
    # The two bins around the true edge share its probability.
    truth = objects.boxes[matches.index]
    units = jnp.abs(truth - jnp.tile(priors[:, :2], 2)) / jnp.tile(UNIT * priors[:, 2:], 2)
    wanted = jax.nn.relu(1 - jnp.abs(units.clip(0, BINS - 1)[..., None] - jnp.arange(BINS)))
    edges = -(wanted * jax.nn.log_softmax(offsets.reshape(-1, 4, BINS))).sum(axis=2).mean(axis=1)
    return {
        "localization": loss.localization,
        "confidence": loss.confidence,
        "distribution": 0.25 * (matches.box_weights * edges).sum(),
        "positives": matches.box_weights.sum(),
    }


def decoder(outputs: dict[str, jax.Array], priors: jax.Array) -> tuple[jax.Array, jax.Array]:
    return to_boxes(outputs["offsets"], priors), ssd_jax.sigmoid_scores(outputs["logits"])


def get_config() -> Config:
    parts = {"outputs": {"offsets": 4 * BINS}, "objective": objective, "decoder": decoder}
    return dataclasses.replace(load_config("shapes"), box_weight=2.0, **parts)
