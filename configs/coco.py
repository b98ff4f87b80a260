"""SSD300 on VGG-16 with the paper's recipe for COCO. Give --data=DIR or --data=tfds:coco/2017.

The paper reports 25.1 COCO AP on test-dev. Ours is not measured.
"""

import dataclasses
import functools

import ssd_jax
from ssd_jax.training import Config, load_config, optimizers


def get_config() -> Config:
    return dataclasses.replace(
        load_config("voc"),
        data=None,
        published=None,  # the paper scored test-dev, whose ground truth is not public
        priors=ssd_jax.COCO300,
        canvas_scale=640 / 300,  # no COCO photograph is larger
        schedule=functools.partial(optimizers.step_decay, drops=(280 / 400, 360 / 400)),
        steps=400_000,
        evaluate_every=20_000,
    )
