"""`finetune` on MobileNetV2 with depthwise heads, for small devices.

docs/export.md has its measured size and accuracy.
"""

import dataclasses
import functools

from ssd_jax import models
from ssd_jax.training import Config, load_config, optimizers

# Narrow, because at ResNet's width these three blocks would hold a quarter of the weights.
EXTRAS = ((64, 256, 3, 2, 1), (64, 256, 3, 2, 1), (64, 256, 3, 1, 0))


def get_config() -> Config:
    finetune = load_config("finetune")
    return dataclasses.replace(
        finetune,
        backbone=models.MobileNetV2,
        weights="timm/mobilenetv2_100.ra_in1k",
        neck=functools.partial(finetune.neck, extras=EXTRAS),
        head=models.DepthwiseHead,
        # A depthwise filter's few weights are large, so the heads need larger steps.
        learning_rate=5e-3,
        optimizer=functools.partial(optimizers.adamw, backbone_rate=0.06),
    )
