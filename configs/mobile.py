"""`finetune` with depthwise heads, for small devices.

Its accuracy is not measured.
"""

import dataclasses

from ssd_jax import models
from ssd_jax.training import Config, load_config


def get_config() -> Config:
    return dataclasses.replace(
        load_config("finetune"), neck=models.FeaturePyramid, head=models.DepthwiseHead
    )
