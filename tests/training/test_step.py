import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ssd_jax import Objects
from ssd_jax.data.batches import Batch, Batches
from ssd_jax.data.formats.shapes import CLASSES, shapes_dataset
from ssd_jax.models import Network
from ssd_jax.training import load_config
from ssd_jax.training.start import from_backbone
from ssd_jax.training.step import TrainStep
from ssd_jax.training.trainer import compile_step
from tests import tiny

pytestmark = pytest.mark.slow


@functools.cache
def start():
    config = tiny.get_config()
    blueprint, checkpoint, _ = from_backbone(config, config.blueprint(CLASSES))
    return blueprint, checkpoint.weights


def one_step(slots=8, step=0, **changes):
    config = tiny.get_config(**changes)
    blueprint, weights = start()
    network = Network(blueprint, config.precision, frozen_batch_norm=config.frozen_batch_norm)
    train_step = TrainStep(config, network, 6)
    batch = next(
        Batches(shapes_dataset(8, 0).examples, 8, (32, 32), 0).load(range(1), range(slots))
    )
    state = train_step.init(weights)._replace(step=jnp.int32(step))
    return jax.device_get(jax.jit(train_step)(state, batch))


def test_accumulation_equals_one_pass_even_with_filler():
    whole, whole_scalars = one_step(frozen_batch_norm=True)
    split, split_scalars = one_step(frozen_batch_norm=True, accumulate=3, slots=9)
    close = functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-7)
    jax.tree.map(close, (whole, whole_scalars), (split, split_scalars))
    assert not np.allclose(whole.weights["box_heads.0.conv.bias"], 0)
    np.testing.assert_array_equal(whole.weights["backbone.norms.0.mean"], 0)


def test_bfloat16_computes_nearly_the_same_loss_and_keeps_float32_state():
    _, exact = one_step()
    state, scalars = one_step(precision="bfloat16")
    assert scalars["loss"] != exact["loss"]
    assert scalars["loss"] == pytest.approx(exact["loss"], rel=0.02)
    assert {value.dtype for value in state.weights.values()} == {np.dtype("float32")}
    assert state.weights["backbone.norms.0.mean"].any()


def test_draws_differ_across_images_steps_and_seeds():
    draws = []

    def recording(key, image, objects, size):
        jax.debug.callback(lambda bits: draws.append(int(bits)), jax.random.bits(key))
        return image, objects

    for seed, step in ((0, 0), (0, 1), (1, 0)):
        one_step(augment=recording, seed=seed, step=step, frozen_batch_norm=True)
    jax.effects_barrier()
    assert len(set(draws)) == 3 * 8


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_papers_step_lowers_for_accelerators_without_host_callbacks(platform):
    config = load_config("voc")
    network = Network(config.blueprint(tuple("abcdefghijklmnopqrst")), jnp.bfloat16)
    train_step, shaped = TrainStep(config, network, config.steps), jax.ShapeDtypeStruct
    weights = {name: shaped(shape, jnp.float32) for name, shape in network.shapes.items()}
    objects = Objects(
        shaped((32, 56, 4), jnp.float32), shaped((32, 56), jnp.int32), shaped((32, 56), bool)
    )
    batch = Batch(shaped((32, 512, 512, 3), jnp.uint8), objects, shaped((32,), bool))
    export = jax.export.export(compile_step(train_step), platforms=[platform])
    text = export(jax.eval_shape(train_step.init, weights), batch, batch.real, None).mlir_module()
    assert not re.search(r"custom_call @\w*callback|stablehlo\.(send|recv|outfeed)", text)
    assert "tf.aliasing_output" in text or "jax.buffer_donor" in text
    convolutions = [line for line in text.splitlines() if "stablehlo.convolution" in line]
    assert len(convolutions) == 3 * 35 - 1  # forward and two gradients, but none to the images
    assert all("xbf16>" in line and "xf32>" not in line for line in convolutions)
