"""Trying parts on shapes alone, so that none first fails at the end of a long run."""

from collections.abc import Mapping
from typing import Any

import jax

from ssd_jax.core.errors import UserError
from ssd_jax.core.parts import name_of
from ssd_jax.models.network import Weights
from ssd_jax.training.step import TrainStep


def check_parts(step: TrainStep, weights: Weights) -> None:
    """Refuses weights that do not fit, and a wrong schedule, optimizer, average or decoder."""
    config, network = step.config, step.network
    network.check(weights)
    _require(callable(step.schedule), config.schedule, "a function from the step to the rate")
    _require(hasattr(step.optimizer, "update"), config.optimizer, "an optax.GradientTransformation")
    if config.scored_weights:
        scored = jax.eval_shape(lambda weights: step.scored_weights(step.init(weights)), weights)
        fits = isinstance(scored, Mapping) and all(
            network.shapes.get(name) == getattr(value, "shape", ...)
            for name, value in scored.items()
        )
        _require(fits, config.scored_weights, "weights by name, in the shapes that it is given")
    shapes = network.blueprint.output_shapes
    outputs = {name: jax.ShapeDtypeStruct(shape, "float32") for name, shape in shapes.items()}
    jax.eval_shape(network.blueprint.decode, outputs)


def _require(holds: bool, part: Any, result: str) -> None:
    if not holds:
        raise UserError(f"{name_of(part)} must return {result}.")
