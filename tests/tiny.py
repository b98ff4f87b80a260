"""A config that trains in seconds. It is also a config file, for tests that run the command."""

import dataclasses
import functools

import ssd_jax
from ssd_jax import models
from ssd_jax.data.formats.shapes import shapes_dataset
from ssd_jax.training import load_config, optimizers


def get_config(**changes):
    settings = {
        "data": functools.partial(shapes_dataset, train=13, test=7),
        "backbone": functools.partial(models.TinyNet, width=2),
        "neck": functools.partial(models.ExtraLayers, extras=()),
        "priors": ssd_jax.PriorSpec.square(32, (4, 2), (8, 16), (8, 14, 20), (2, 2)),
        "image_size": 32,
        "detection": models.DetectionSettings(max_detections=20),
        "optimizer": optimizers.caffe_sgd,  # Adam would magnify rounding in near-zero gradients
        "learning_rate": 0.01,
        "batch_size": 8,
        "steps": 6,
        "checkpoint_every": 2,
        "log_every": 1,
        "precision": "float32",
    }
    return dataclasses.replace(load_config("shapes"), **settings | changes)
