"""`finetune` on a frozen ConvNeXt-T, for half an hour or more.

On varied photographs it learns more in that time. Its detector is about eight times as large, and
six times as slow. docs/recipes.md has its measured accuracy.
"""

import dataclasses
import functools

from ssd_jax import models
from ssd_jax.training import Config, load_config, optimizers


def get_config() -> Config:
    return dataclasses.replace(
        load_config("finetune"),
        backbone=models.ConvNeXt,
        weights="timm/convnext_tiny.fb_in22k_ft_in1k",
        frozen_stages=5,
        neck=models.PathAggregation,
        optimizer=functools.partial(optimizers.muon, weight_decay=0.05),
    )
