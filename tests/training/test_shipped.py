"""Every shipped config takes real training steps, at a small size and from random weights."""

import dataclasses

import jax
import numpy as np
import pytest

from ssd_jax.data.formats.shapes import CLASSES, shapes_dataset
from ssd_jax.models import Network
from ssd_jax.training import load_config
from ssd_jax.training.feed import make_batches
from ssd_jax.training.plan import without_data
from ssd_jax.training.progress import warn_of_other_data
from ssd_jax.training.step import TrainStep

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "name", ["voc", "voc512", "coco", "finetune", "accurate", "classic", "mobile", "shapes"]
)
def test_a_step_moves_the_trained_weights_and_no_others(name):
    config = without_data(dataclasses.replace(load_config(name), image_size=32, batch_size=2))
    frozen = {key: getattr(config, key) for key in ("frozen_stages", "frozen_batch_norm")}
    network, rng = Network(config.blueprint(CLASSES), **frozen), np.random.default_rng(0)
    weights = {
        name: rng.standard_normal(shape, np.float32) * np.float32(np.prod(shape[:-1]) ** -0.5)
        if len(shape) > 1
        else np.full(shape, 1 if name.endswith((".scale", ".var")) else 0.1, np.float32)
        for name, shape in network.shapes.items()
    }
    step = TrainStep(config, network, steps=10)
    batch = next(make_batches(config, shapes_dataset(2, 0).examples).load(range(1), range(2)))
    state, scalars = jax.device_get(jax.jit(lambda w, b: step(step.init(w), b))(weights, batch))
    assert np.isfinite(list(scalars.values())).all() and scalars["positives"] > 0
    moved = {name for name in weights if (state.weights[name] != weights[name]).any()}
    # A level without a positive prior gives its box head nothing to learn.
    kernels = {name for name in network.trainable if name.endswith("kernel")}
    assert all(name.startswith("box_heads.") for name in kernels - moved)
    assert any(name.startswith("box_heads.") for name in kernels & moved)
    assert network.uses_batch_statistics or moved <= set(network.trainable)


@pytest.mark.parametrize(
    ("name", "images", "score"),
    [
        ("voc", 5_011, "77.2"),
        ("voc", 16_545, None),
        ("voc07", 5_011, None),
        ("voc07", 16_551, "68.0"),
    ],
)
def test_a_published_score_is_said_not_to_apply_to_other_years(name, images, score, caplog):
    warn_of_other_data(load_config(name).published, images)
    assert [f"{score} mAP does not apply" in line for line in caplog.messages] == [True] * bool(
        score
    )
