"""`finetune` with a larger model and batch, for a GPU or TPU.

Its accuracy and speed are not measured.
"""

import dataclasses
import functools

from ssd_jax import models
from ssd_jax.training import Config, load_config


def get_config() -> Config:
    return dataclasses.replace(
        load_config("finetune"),
        backbone=models.ConvNeXt,
        weights="timm/convnext_tiny.fb_in22k_ft_in1k",
        frozen_stages=2,
        neck=functools.partial(models.PathAggregation, width=128),
        head=functools.partial(models.SharedHead, depth=1, norm="cell"),
        image_size=512,
        batch_size=16,
    )
