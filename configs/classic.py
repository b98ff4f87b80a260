"""The paper's priors, matching and loss on ResNet-18, sized for your own photographs.

It reaches 63.3 mAP (11-point) on VOC 2007 test in 10,000 steps: see docs/reproducing.md.
docs/recipes.md sets its parts beside those of `finetune`.
"""

import functools

import ssd_jax
from ssd_jax import models
from ssd_jax.training import Config, optimizers


def get_config() -> Config:
    return Config(
        backbone=functools.partial(models.ResNet, depth=18),
        weights="timm/resnet18.a1_in1k",
        frozen_stages=3,
        frozen_batch_norm=True,
        neck=functools.partial(
            models.ExtraLayers, extras=models.RESNET_EXTRAS, normalized=6, scale=10.0
        ),
        priors=ssd_jax.COCO300,
        object_prior=0.01,
        # Hue stays, because colour may be what tells two classes apart.
        augment=ssd_jax.Augmentation(
            hue=0.0, saturation=0.2, contrast=0.3, max_zoom=1.6, min_scale=0.55, max_aspect=1.4
        ),
        canvas_scale=1.4,
        optimizer=functools.partial(optimizers.adamw, backbone_rate=0.2),
        schedule=optimizers.cosine_decay,
        learning_rate=1e-3,
        batch_size=8,
        steps=None,
        epochs=8,
        min_steps=300,
        checkpoint_every=100,
        evaluate_every=1000,
    )
