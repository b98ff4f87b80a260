"""Distillation (Hinton et al., 2015): a narrow network also learns the scores of a frozen run.

ssd-jax train --config=shapes --workdir=runs/teacher
ssd-jax train --config=examples/distillation.py --config.objective.teacher=runs/teacher
"""

import dataclasses
import functools
from typing import Any

import jax
import optax

import ssd_jax
from ssd_jax import models
from ssd_jax.training import Config, load_config


def objective(
    offsets: jax.Array,
    logits: jax.Array,
    objects: ssd_jax.Objects,
    priors: jax.Array,
    image: jax.Array,
    *,
    teacher: str = "runs/teacher",
    temperature: float = 2.0,
    **parts: Any,
) -> dict[str, jax.Array]:
    """The teacher sees the same augmented `image`, and needs the same priors and classes.

    `parts` are the config's matcher, losses and variances.
    """
    detector = ssd_jax.load(teacher)  # once, while the step is traced
    taught = detector.network.apply(detector.weights, image[None])["logits"][0]
    divergence = optax.kl_divergence(
        jax.nn.log_softmax(logits / temperature), jax.nn.softmax(taught / temperature)
    )
    sureness = ssd_jax.softmax_scores(taught).sum(axis=1)  # that it sees an object there
    loss = ssd_jax.multibox_loss(offsets, logits, objects, priors, **parts)
    return {
        "localization": loss.localization,
        "confidence": loss.confidence,
        "distillation": temperature**2 * (sureness * divergence).sum(),
        "positives": loss.positives,
    }


def get_config() -> Config:
    narrow = functools.partial(models.TinyNet, width=8)
    return dataclasses.replace(load_config("shapes"), backbone=narrow, objective=objective)
