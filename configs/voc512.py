"""SSD512 on VGG-16 with the paper's recipe for PASCAL VOC 2007 and 2012.

The paper reports 79.8 mAP (11-point) on VOC 2007 test. Ours is not measured.
"""

import dataclasses
import functools

import ssd_jax
from ssd_jax import models
from ssd_jax.training import Config, Published, load_config


def get_config() -> Config:
    return dataclasses.replace(
        load_config("voc"),
        published=Published("79.8 mAP", "VOC 2007 and 2012 trainval", images=16_551),
        neck=functools.partial(models.ExtraLayers, extras=models.SSD512_EXTRAS),
        priors=ssd_jax.VOC512,
        image_size=512,
        canvas_scale=1.0,  # no VOC photograph is larger than the input
    )
