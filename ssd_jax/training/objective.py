"""A config's objective, as a function of one image."""

from typing import Any

import jax
import jax.numpy as jnp

from ssd_jax.core import Loss, Objects, UserError, make_priors, prior_levels
from ssd_jax.core.losses.multibox import by_name, terms
from ssd_jax.core.parts import call_part, name_of, require_shape
from ssd_jax.core.structs import Outputs
from ssd_jax.models import Blueprint
from ssd_jax.training.config import Config

# The run logs these itself.
TAKEN = {"step", "time", "loss", "gradient_norm", "learning_rate", "stop"}
TAKEN |= {"images_per_second", "waiting", "map_11_point", "map_area"}


def image_sums(
    config: Config, blueprint: Blueprint, outputs: Outputs, objects: Objects, image: jax.Array
) -> dict[str, Any]:
    """The objective's terms, its `positives`, and the scalars under `logged`."""
    objective, priors = config.objective, make_priors(blueprint.priors)
    offered = outputs | {
        "image": image,
        "levels": prior_levels(blueprint.priors),
        "variances": blueprint.variances,
        "matcher": config.matcher,
        "box_loss": config.box_loss,
        "class_loss": config.class_loss.loss,
    }
    result = call_part(
        objective, offered.pop("offsets"), offered.pop("logits"), objects, priors, **offered
    )
    if not isinstance(result, Loss | dict) or "positives" not in by_name(result):
        raise UserError(
            f"{name_of(objective)} must return a Loss, or a dictionary of sums with `positives`."
        )
    sums: dict[str, Any] = {"logged": {}} | by_name(result)
    if not (isinstance(logged := sums["logged"], dict) and terms(sums)):
        raise UserError(
            f"{name_of(objective)} must return at least one term, and any `logged` as a dictionary."
        )
    if taken := (TAKEN & (sums.keys() | logged.keys())) | (sums.keys() & logged.keys()):
        raise UserError(f"{name_of(objective)} cannot use the name {min(taken)}: it is taken.")
    for name, value in (terms(sums) | logged | {"positives": sums["positives"]}).items():
        require_shape(objective, name, value, ())
    return jax.tree.map(jnp.asarray, sums)
