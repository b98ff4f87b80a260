"""A callback that logs a figure of its own, and ends the run once the loss is low enough.

ssd-jax train --config=examples/early_stopping.py --workdir=runs/stopped
"""

import dataclasses

import numpy as np

from ssd_jax.inference import Detector
from ssd_jax.training import Config, load_config


def watch(
    step: int, detector: Detector, scalars: dict[str, float], enough: float = 1.0
) -> dict[str, float]:
    """It stops by the training loss: stopping by held-out AP would flatter that score."""
    found = detector(np.full((96, 96, 3), 220, np.uint8), threshold=0)
    return {"score_on_nothing": found.scores.max(initial=0), "stop": scalars["loss"] < enough}


def get_config() -> Config:
    return dataclasses.replace(load_config("shapes"), callbacks=[watch], evaluate_every=100)
