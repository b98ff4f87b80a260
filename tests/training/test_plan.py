import dataclasses

import numpy as np
import pytest

from ssd_jax.data import Splits
from ssd_jax.data.formats.shapes import shapes_dataset
from ssd_jax.models import DetectionSettings
from ssd_jax.training import Config, Interrupted
from ssd_jax.training.plan import follow, plan

EXAMPLE = shapes_dataset(1, 0).examples[0]


def planned(images=10, objects=1, **settings):
    crowded = dataclasses.replace(EXAMPLE, labels=np.ones(objects, np.int32))
    config = Config(**settings)
    return follow(config, plan(config, Splits([EXAMPLE] * images, [crowded], "train", "test")))


@pytest.mark.parametrize(
    ("images", "steps", "expected"), [(9, None, 30), (101, None, 76), (101, 7, 7)]
)
def test_the_length_follows_the_data_unless_it_is_set(images, steps, expected):
    assert planned(images, steps=steps, epochs=3, min_steps=30, batch_size=4).steps == expected


@pytest.mark.parametrize(
    ("own", "caps"),
    [({}, (2400, 600)), ({"max_detections": 250}, (2400, 250)), ({"fixed_caps": True}, (400, 200))],
)
def test_crowded_images_raise_only_the_caps_that_the_user_left(own, caps):
    detection = planned(objects=300, detection=DetectionSettings(**own)).detection
    assert (detection.max_per_class, detection.max_detections) == caps


def test_a_loop_that_catches_failures_does_not_catch_ctrl_c():
    assert not issubclass(Interrupted, Exception)
