"""A config that swaps the matcher, the class loss and the box loss for functions of its own.

ssd-jax train --config=examples/swap_parts.py --workdir=runs/swapped
ssd-jax evaluate runs/swapped --config=examples/swap_parts.py
"""

import dataclasses

import jax
import jax.numpy as jnp
import optax

import ssd_jax
from ssd_jax.training import Config, load_config


def match_best(objects: ssd_jax.Objects, priors: jax.Array, count: int = 6) -> ssd_jax.Matches:
    """Every object, large or small, claims the `count` priors that it overlaps most."""
    overlaps = ssd_jax.iou(objects.boxes, ssd_jax.to_corners(priors))  # [n, P]
    least = jax.lax.top_k(overlaps, count)[0][:, -1:]
    claims = jnp.where((overlaps >= least) & objects.valid[:, None], overlaps, 0)
    return ssd_jax.Matches(claims.argmax(axis=0), claims.max(axis=0), claims.any(axis=0))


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
        matcher=match_best,
        class_loss=ssd_jax.ClassLoss(focal_loss, sigmoid_scores),
        box_loss=iou_loss,
    )
