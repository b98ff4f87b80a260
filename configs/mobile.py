"""`finetune` with depthwise heads, for small devices.

docs/recipes.md has its measured accuracy.
"""

import dataclasses

from ssd_jax import models
from ssd_jax.training import Config, load_config


def get_config() -> Config:
    return dataclasses.replace(
        load_config("finetune"), neck=models.FeaturePyramid, head=models.DepthwiseHead
    )
