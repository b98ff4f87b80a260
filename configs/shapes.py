"""A small network on pictures that the package draws: no download, a minute on two cores.

It reaches an area mAP above 0.9.
"""

import functools

import ssd_jax
from ssd_jax import models
from ssd_jax.training import Config, optimizers


def get_config() -> Config:
    return Config(
        data="builtin:shapes",
        backbone=models.TinyNet,
        weights=None,
        neck=functools.partial(models.ExtraLayers, extras=((32, 64, 3, 2, 1),), normalized=0),
        priors=ssd_jax.PriorSpec.square(
            96, maps=(12, 6, 3), steps=(8, 16, 32), sizes=(16, 28, 46, 72), per_cell=(4, 4, 4)
        ),
        image_size=96,
        object_prior=0.01,
        augment=ssd_jax.Augmentation(max_zoom=1.3, min_scale=0.7, max_aspect=1.2),
        canvas_scale=1.0,
        optimizer=optimizers.adamw,
        schedule=optimizers.cosine_decay,
        learning_rate=4e-3,
        batch_size=16,
        steps=800,
        checkpoint_every=250,
    )
