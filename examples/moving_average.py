"""A moving average of the weights, which is then what is scored, loaded and exported.

ssd-jax train --config=examples/moving_average.py --workdir=runs/averaged
ssd-jax export runs/averaged --out=averaged.onnx
"""

import dataclasses

import jax
import optax

from ssd_jax.training import Config, load_config, optimizers

Weights = dict[str, jax.Array]


def optimizer(schedule: optax.Schedule, decay: float = 0.98) -> optax.GradientTransformation:
    """AdamW, whose state also holds the average. So the average is saved and resumed with it."""

    def update(updates: Weights, average: Weights, weights: Weights) -> tuple[Weights, Weights]:
        weights = optax.apply_updates(weights, updates)
        return updates, optax.incremental_update(weights, average, 1 - decay)

    averaging = optax.GradientTransformation(lambda weights: weights, update)
    return optax.chain(optimizers.adamw(schedule), averaging)


def average(state: optax.OptState, weights: Weights) -> Weights:
    return state[-1]


def get_config() -> Config:
    return dataclasses.replace(load_config("shapes"), optimizer=optimizer, scored_weights=average)
