import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from ssd_jax import UserError, models
from ssd_jax.models import Blueprint, Network
from ssd_jax.models.backbones.convnext import gelu
from ssd_jax.models.layers import conv
from ssd_jax.models.ssd import map_shapes
from ssd_jax.training import load_config
from tests import tiny

pytestmark = pytest.mark.slow

TWENTY = tuple("abcdefghijklmnopqrst")


def output_shapes(network):
    weights = {
        name: jax.ShapeDtypeStruct(shape, jnp.float32) for name, shape in network.shapes.items()
    }
    images = jax.ShapeDtypeStruct((2, *network.blueprint.priors.image_size, 3), jnp.uint8)
    outputs = jax.eval_shape(network.apply, weights, images)
    return outputs["offsets"], outputs["logits"]


def test_ssd300_has_the_references_parameters_and_all_learn():
    network = Network(load_config("voc").blueprint(TWENTY))
    assert sum(math.prod(network.shapes[name]) for name in network.trainable) == 26_285_486
    assert network.blueprint.priors == Blueprint(TWENTY).priors


@pytest.mark.parametrize(
    ("name", "changes", "priors"),
    [
        ("voc512", {}, 24564),
        ("coco", {}, 8732),
        ("classic", {"backbone": functools.partial(models.ResNet, depth=50)}, 8732),
        # Maps of 16×40, 8×20, 4×10, 2×5, 1×3 and 1×1 cells.
        ("classic", {"image_size": (128, 320)}, 4 * 640 + 6 * (160 + 40 + 10) + 4 * (3 + 1)),
        ("finetune", {"image_size": (100, 330)}, 13 * 42 + 7 * 21 + 4 * 11 + 2 * 6),
    ],
)
def test_outputs_follow_the_priors_and_are_float32(name, changes, priors):
    config = dataclasses.replace(load_config(name), **changes)
    offsets, logits = output_shapes(Network(config.blueprint(TWENTY), jnp.bfloat16))
    assert (offsets.shape, logits.shape) == ((2, priors, 4), (2, priors, 21))
    assert offsets.dtype == logits.dtype == jnp.float32


def test_a_strided_convolution_pads_both_sides():
    layer = conv(1, 1, 3, stride=2, rngs=nnx.Rngs(0), dtype=jnp.float32)
    layer.kernel[...] = jnp.ones((3, 3, 1, 1))
    assert layer(jnp.ones((1, 4, 4, 1))).ravel().tolist() == [4, 6, 6, 9]


def test_frozen_stages_and_batch_norm_do_not_learn():
    blueprint = load_config("classic").blueprint(("a",))
    network = Network(blueprint, frozen_stages=3, frozen_batch_norm=True)
    backbone = [name for name in network.trainable if name.startswith("backbone.")]
    assert {name.split(".")[1] for name in backbone} == {"layer3", "layer4"}
    assert all(name.endswith(".kernel") for name in backbone)
    assert not network.uses_batch_statistics
    with pytest.raises(UserError, match="lists 5 `stages`"):
        Network(blueprint, frozen_stages=6)


class WithDropout(nnx.Module):
    def __init__(self, *, rngs, dtype):
        self.inner, self.dropout = models.TinyNet(width=2, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, images):
        return [self.dropout(x) for x in self.inner(images)]


def test_a_backbone_with_dropout_draws_from_the_key_in_training_only():
    network = Network(tiny.get_config(backbone=WithDropout).blueprint(("a",)))
    weights, images = (
        network.init(jax.random.key(0)),
        np.random.default_rng(0).uniform(0, 255, (2, 32, 32, 3)),
    )
    train = jax.jit(
        lambda seed: network.apply_training(weights, images, jax.random.key(seed))[0]["offsets"]
    )
    np.testing.assert_array_equal(train(1), train(1))
    assert not np.allclose(train(1), train(2))
    offsets = jax.jit(network.apply)(weights, images[[0, 0]])["offsets"]
    # Rounding depends on the place in the batch. Dropout would move offsets by about one.
    np.testing.assert_allclose(offsets[0], offsets[1], atol=1e-4)


def test_a_module_may_draw_its_weights_from_the_params_stream():
    class Head(nnx.Module):
        def __init__(self, channels, outputs, *, rngs, dtype):
            self.kernel = nnx.Param(rngs.params.normal((channels, outputs)))

    shapes = Network(tiny.get_config(head=Head).blueprint(["a"])).shapes
    assert shapes["box_heads.0.kernel"] == (8, 8)


@pytest.mark.parametrize(("norm", "is_local"), [("cell", True), ("group", False)])
def test_only_with_the_cell_norm_does_a_far_part_of_the_map_change_nothing(norm, is_local):
    neck = models.FeaturePyramid([4], width=8, extras=0, shared=1, norm=norm, rngs=nnx.Rngs(0))
    x = np.random.default_rng(0).standard_normal((1, 4, 12, 4), np.float32)
    bordered = np.where(np.arange(12)[:, None] < 8, x, 9)
    near = [nnx.jit(lambda neck, x: neck([x])[0][:, :, :6])(neck, one) for one in (x, bordered)]
    assert np.allclose(*near, atol=1e-5) == is_local


@pytest.mark.parametrize("size", [(64, 64), (100, 70), (37, 129)])
@pytest.mark.parametrize("backbone", [models.ConvNeXt, models.MobileNetV3, models.VGG16])
def test_path_aggregation_keeps_the_sizes_of_a_pyramid(backbone, size):
    shapes = [
        [shape[:2] for shape in map_shapes(backbone, neck, size)[1]]
        for neck in (models.PathAggregation, models.FeaturePyramid)
    ]
    assert shapes[0] == shapes[1]


@pytest.mark.parametrize("neck", [models.PathAggregation, models.FeaturePyramid])
def test_only_path_aggregation_brings_the_finest_map_to_the_coarsest(neck):
    made, rng = neck([4, 4], width=8, rngs=nnx.Rngs(0)), np.random.default_rng(0)
    fine, other, coarse = (rng.standard_normal((1, n, n, 4), np.float32) for n in (8, 8, 4))
    coarsest = nnx.jit(lambda made, x: made([x, coarse])[-1])
    same = np.array_equal(coarsest(made, fine), coarsest(made, other))
    assert same == (neck is models.FeaturePyramid)


def test_convnexts_gelu_is_the_exact_one():
    x = jnp.linspace(-8, 8, 101)
    np.testing.assert_allclose(gelu(x), jax.nn.gelu(x, approximate=False), atol=1e-6)
