"""A config that swaps the matcher for ATSS, and the losses for focal loss and IoU loss.

ssd-jax train --config=examples/atss_focal.py --workdir=runs/atss
ssd-jax evaluate runs/atss --config=examples/atss_focal.py
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax

import ssd_jax
from ssd_jax.training import Config, load_config


def atss(
    objects: ssd_jax.Objects, priors: jax.Array, levels: np.ndarray, nearest: int = 36
) -> ssd_jax.Matches:
    """Zhang et al., 2020: each object sets its own threshold. Naming `levels` asks for them."""
    overlaps = ssd_jax.iou(objects.boxes, ssd_jax.to_corners(priors))  # [n, P]
    centers = ssd_jax.to_centers(objects.boxes)[:, None]
    away = jnp.abs(priors[:, :2] - centers[..., :2])
    distances, rows = (away**2).sum(axis=2), jnp.arange(len(overlaps))[:, None]
    near = jnp.zeros_like(overlaps, bool)
    for level in np.unique(levels):
        own = np.flatnonzero(levels == level)
        _, chosen = jax.lax.top_k(-distances[:, own], min(nearest, len(own)))  # of nine cells
        near = near.at[rows, own[0] + chosen].set(True)
    threshold = overlaps.mean(axis=1, where=near) + overlaps.std(axis=1, where=near)
    inside = (away < centers[..., 2:] / 2).all(axis=2)
    claims = near & inside & (overlaps >= threshold[:, None]) & objects.valid[:, None]
    claimed = jnp.where(claims, overlaps, 0)
    return ssd_jax.Matches(claimed.argmax(axis=0), claimed.max(axis=0), claims.any(axis=0))


def focal_loss(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """Lin et al., 2017: a sigmoid for each class, over all priors and without mining."""
    wanted = jax.nn.one_hot(labels, logits.shape[1])
    losses = optax.sigmoid_focal_loss(logits[:, 1:], wanted[:, 1:], alpha=0.25)
    return losses.sum(where=labels[:, None] >= 0)  # a matcher may mark priors to ignore


def sigmoid_scores(logits: jax.Array) -> jax.Array:
    """The scores that `focal_loss` trains. Prediction and export use them too."""
    return jax.nn.sigmoid(logits[:, 1:])


def iou_loss(
    offsets: jax.Array,
    target_offsets: jax.Array,
    positive: jax.Array,
    boxes: jax.Array,
    target_boxes: jax.Array,
) -> jax.Array:
    """Naming `boxes` and `target_boxes` asks for the offsets decoded."""
    overlaps = jax.vmap(ssd_jax.iou)(boxes[:, None], target_boxes[:, None])[:, 0, 0]
    return (1 - overlaps).sum(where=positive)


def get_config() -> Config:
    return dataclasses.replace(
        load_config("shapes"),
        matcher=atss,
        class_loss=ssd_jax.ClassLoss(focal_loss, sigmoid_scores),
        box_loss=iou_loss,
    )
