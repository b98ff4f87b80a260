import jax
import numpy as np
import pytest
from flax import nnx

from ssd_jax import UserError
from ssd_jax.export import onnx
from ssd_jax.export.onnx import graphs
from ssd_jax.models.layers import halve, relu
from tests.export.detectors import blueprint, noise


@pytest.mark.slow
def test_the_pooling_of_resnet_and_vgg_converts():
    def pool(x):
        padded = nnx.max_pool(x, window_shape=(3, 3), strides=(2, 2), padding=((1, 1), (1, 1)))
        return padded, halve(x, round_up=True)

    x = np.random.default_rng(0).standard_normal((1, 6, 7, 2), np.float32) - 3
    model = graphs.convert(pool, {"x": x.shape}, ["padded", "halved"])
    found = onnx.load(model.SerializeToString())(x)
    for ours, expected in zip(found.values(), jax.jit(pool)(x), strict=True):
        np.testing.assert_array_equal(ours, expected, strict=True)


def test_our_relu_stays_the_operator_that_runtimes_fuse():
    model = graphs.convert(lambda x: relu(x - 1), {"x": (2,)}, ["y"])
    assert [node.op_type for node in model.graph.node][-1] == "Relu"


def test_what_cannot_be_converted_gets_a_message():
    def on_the_host(x):
        return jax.pure_callback(np.sin, jax.ShapeDtypeStruct(x.shape, x.dtype), x)

    with pytest.raises(UserError, match=r"cannot convert.*stablehlo"):
        graphs.convert(on_the_host, {"x": (2,)}, ["y"])


def test_a_batch_size_may_be_one_of_numpys_integers():
    run = onnx.load(onnx.resize(blueprint(), batch=np.int64(2)).SerializeToString())
    assert run(np.stack([noise(9, 7)] * 2))["pixels"].shape == (2, 32, 48, 3)
