"""SSD300 on VGG-16 with the paper's recipe for PASCAL VOC 2007 alone, which has no zoom-out.

The paper reports 68.0 mAP (11-point) on VOC 2007 test, in its Table 1. Ours is not measured.
"""

import dataclasses
import functools

import ssd_jax
from ssd_jax.data.download import download_voc
from ssd_jax.training import Config, Published, load_config, optimizers


def get_config() -> Config:
    return dataclasses.replace(
        load_config("voc"),
        data=functools.partial(download_voc, with_2012=False),
        published=Published("68.0 mAP", "VOC 2007 trainval", images=5_011),
        augment=ssd_jax.Augmentation(max_zoom=1.0),
        schedule=functools.partial(optimizers.step_decay, drops=(40 / 60, 50 / 60)),
        steps=60_000,
    )
