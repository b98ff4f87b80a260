"""For your own photographs: two to three minutes on two cores for a few hundred.

docs/recipes.md has the reason for each part, and its measured accuracy.
"""

import ssd_jax
from ssd_jax import models
from ssd_jax.training import Config, optimizers


def get_config() -> Config:
    return Config(
        backbone=models.MobileNetV2,
        weights="timm/mobilenetv2_100.ra_in1k",
        frozen_stages=3,
        frozen_batch_norm=True,
        neck=models.FeaturePyramid,
        head=models.SharedHead,
        image_size=320,
        picture_size="auto",
        priors=ssd_jax.PriorSpec.points(320, steps=(8, 16, 32, 64)),
        variances=(0.5, 0.5),
        object_prior=0.01,
        detection=models.DetectionSettings(nms_threshold=0.55, one_class_each="auto"),
        threshold="auto",
        # Hue stays, because colour may be what tells two classes apart.
        augment=ssd_jax.Augmentation(
            hue=0.0,
            saturation=0.2,
            contrast=0.3,
            max_zoom=1.6,
            min_scale=0.55,
            max_aspect=1.4,
            flip="auto",
        ),
        canvas_scale=1.4,
        matcher=ssd_jax.match_adaptive,
        box_loss=ssd_jax.giou_loss,
        box_weight=2.0,
        class_loss=ssd_jax.ClassLoss(ssd_jax.quality_focal_loss, ssd_jax.sigmoid_scores),
        optimizer=optimizers.muon,
        schedule=optimizers.linear_decay,
        learning_rate=1.5e-2,
        batch_size=4,
        grow=("model", "batch"),
        steps=None,
        epochs="auto",
        min_steps=600,
        checkpoint_every=300,
        evaluate_every=3000,
    )
