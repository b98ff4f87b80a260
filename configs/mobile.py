"""`finetune` with a plain feature pyramid and depthwise heads, for small devices.

Its accuracy is not measured.
"""

import dataclasses
import functools

from ssd_jax import models
from ssd_jax.training import Config, load_config


def get_config() -> Config:
    return dataclasses.replace(
        load_config("finetune"),
        weights="timm/mobilenetv3_large_100.ra_in1k",
        neck=functools.partial(models.FeaturePyramid, norm="cell"),
        head=models.DepthwiseHead,
    )
