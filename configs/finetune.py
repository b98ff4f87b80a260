"""For your own photographs: some minutes on two cores, or as many as --minutes says.

docs/recipes.md has the reason for each part, and its measured accuracy.
"""

import functools

import ssd_jax
from ssd_jax import models
from ssd_jax.data import Mosaic
from ssd_jax.training import Config, optimizers


def get_config() -> Config:
    return Config(
        backbone=functools.partial(models.MobileNetV3, skip_borders=True),
        weights="builtin:voc",
        frozen_stages=3,
        frozen_batch_norm=True,
        neck=functools.partial(models.PathAggregation, width=64),
        head=functools.partial(models.SharedHead, depth=0),
        image_size="auto",
        picture_size="auto",
        priors=ssd_jax.PriorSpec.points(320, steps=(8, 16, 32, 64)),
        variances=(0.5, 0.5),
        object_prior=0.01,
        detection=models.DetectionSettings(nms_threshold=0.5, vote=True, one_class_each="auto"),
        threshold="auto",
        # Hue stays, because colour may be what tells two classes apart.
        augment=ssd_jax.Augmentation(
            hue=0.0,
            saturation=0.2,
            contrast=0.3,
            max_zoom=1.0,
            min_scale=1.0,
            flip="auto",
        ),
        mosaic=Mosaic(share="auto", zoom=2.0, stretch=1.2, start="auto"),
        canvas_scale=1.0,
        matcher=functools.partial(ssd_jax.match_adaptive, deviations=0.5),
        box_loss=ssd_jax.giou_loss,
        box_weight=3.0,
        class_loss=ssd_jax.ClassLoss(
            functools.partial(ssd_jax.quality_focal_loss, contrast=0.5), ssd_jax.sigmoid_scores
        ),
        optimizer=functools.partial(optimizers.muon, weight_decay=0.05, backbone_rate=0.025),
        schedule=optimizers.linear_decay,
        learning_rate=1.2e-2,
        batch_size="auto",
        steps=None,
        epochs="auto",
        min_steps=600,
        checkpoint_every=300,
        evaluate_every=None,  # the held-out curve shows progress for far less
    )
