import dataclasses
import math

import pytest

from ssd_jax.models import MobileNetV2, Network
from ssd_jax.runs.parts import describe, resolve
from ssd_jax.training import load_config

pytestmark = pytest.mark.slow


def test_mobilenet_v2_has_the_published_size():
    config = dataclasses.replace(load_config("mobile"), backbone=MobileNetV2)
    network = Network(config.blueprint(("thing",)), frozen_stages=5)
    counts = [
        math.prod(shape)
        for name, shape in network.shapes.items()
        if name.startswith("backbone.") and not name.endswith((".mean", ".var"))
    ]
    assert sum(counts) == 3_504_872 - 1_281_000  # the published count, less the classifier
    assert not any(name.startswith("backbone.") for name in network.trainable)
    assert all(resolve(describe(part)) for part in filter(None, config.parts.values()))
