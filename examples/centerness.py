"""FCOS's centre-ness (Tian et al., 2019): one more output, one more term, and another decoding.

ssd-jax train --config=examples/centerness.py --workdir=runs/centerness
ssd-jax export runs/centerness --config=examples/centerness.py --out=centerness.onnx
"""

import dataclasses

import jax
import jax.numpy as jnp
import optax

import ssd_jax
from ssd_jax.training import Config, load_config


def objective(
    offsets: jax.Array,
    logits: jax.Array,
    objects: ssd_jax.Objects,
    priors: jax.Array,
    centerness: jax.Array,
) -> dict[str, object]:
    """A positive prior also learns how near the middle of its object it lies."""
    matches = ssd_jax.match(objects, priors)
    boxes, centers = objects.boxes[matches.index], priors[:, :2]
    edges = jnp.maximum(jnp.stack([centers - boxes[:, :2], boxes[:, 2:] - centers]), 1e-6)
    wanted = jnp.sqrt((edges.min(axis=0) / edges.max(axis=0)).prod(axis=1))
    losses = optax.sigmoid_binary_cross_entropy(centerness[:, 0], wanted)
    loss = ssd_jax.multibox_loss(offsets, logits, objects, priors, matcher=lambda *_: matches)
    return {
        "localization": loss.localization,
        "confidence": loss.confidence,
        "centerness": losses.sum(where=matches.positive),
        "positives": loss.positives,
        "logged": {"objects": objects.valid.sum()},
    }


def decoder(outputs: dict[str, jax.Array], priors: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Boxes from far off an object's middle are poor, so their scores are lowered."""
    scores = ssd_jax.softmax_scores(outputs["logits"]) * jax.nn.sigmoid(outputs["centerness"])
    return ssd_jax.decode(outputs["offsets"], priors), scores


def get_config() -> Config:
    shapes = load_config("shapes")
    return dataclasses.replace(
        shapes, outputs={"centerness": 1}, objective=objective, decoder=decoder
    )
