"""Small untrained detectors, which convert in seconds."""

import functools

import numpy as np

from ssd_jax import PriorSpec, models
from ssd_jax.inference.detector import Detector
from ssd_jax.runs import checkpoints
from ssd_jax.runs.record import RECORD, make_record, write_json

CLASSES = ("<b>x</b>", 'a, "b"', "猫")
PRIORS = PriorSpec.square(32, (4, 2), (8, 16), (8, 14, 24), (4, 4)).fit((32, 48), [(4, 6), (2, 3)])


def blueprint(antialias=True, **changes):
    """Its input is not square, so that swapped sides show."""
    parts = {
        "backbone": functools.partial(models.TinyNet, width=4),
        "neck": functools.partial(models.ExtraLayers, extras=()),
        "head": models.DepthwiseHead,
        "priors": PRIORS,
        "preprocess": models.Preprocess(changes.get("priors", PRIORS).image_size, antialias),
    }
    return models.Blueprint(CLASSES, **parts | changes)


def detector(**changes):
    plan, rng = blueprint(**changes), np.random.default_rng(0)

    def weight(name, shape):
        if name.endswith((".var", ".scale")):
            return rng.uniform(0.5, 1.5, shape)
        return rng.normal(size=shape) * (np.prod(shape[:-1]) ** -0.5 * 1.4 if shape[1:] else 0.2)

    shapes = models.Network(plan).shapes
    return Detector(plan, {n: weight(n, s).astype(np.float32) for n, s in shapes.items()})


def save_run(detector, folder):
    folder.mkdir(exist_ok=True)
    write_json(folder / RECORD, make_record(detector.blueprint))
    weights = {name: np.asarray(value) for name, value in detector.weights.items()}
    checkpoints.save(folder, checkpoints.Checkpoint(1, weights, {"count": np.zeros(1)}))
    return folder


def noise(height, width):
    return np.random.default_rng(1).integers(0, 256, (height, width, 3), np.uint8)
