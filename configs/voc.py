"""SSD300 on VGG-16 with the paper's recipe for PASCAL VOC 2007 and 2012.

The paper reports 77.2 mAP (11-point) on VOC 2007 test. Ours is not measured.
"""

import functools

import ssd_jax
from ssd_jax import models
from ssd_jax.data.download import download_voc
from ssd_jax.training import Config, Published, optimizers


def get_config() -> Config:
    return Config(
        data=download_voc,
        published=Published("77.2 mAP", "VOC 2007 and 2012 trainval", images=16_551),
        backbone=models.VGG16,
        weights="timm/vgg16.tv_in1k",
        priors=ssd_jax.VOC300,
        image_size=300,
        antialias=False,
        detection=models.DetectionSettings(fixed_caps=True),
        augment=ssd_jax.Augmentation(),
        matcher=functools.partial(ssd_jax.match, threshold=0.5),
        optimizer=functools.partial(optimizers.caffe_sgd, momentum=0.9, weight_decay=5e-4),
        schedule=functools.partial(optimizers.step_decay, drops=(80 / 120, 100 / 120)),
        learning_rate=1e-3,
        batch_size=32,
        steps=120_000,
    )
