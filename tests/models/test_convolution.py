"""The CPU's forms of convolution and pooling, against XLA's own and their derived gradients."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from ssd_jax.models._cpu import convolution, winograd
from ssd_jax.models.layers import convolve, halve, max_pool, relu

pytestmark = pytest.mark.slow


def value_and_gradients(function, *arrays):
    def run(*arrays):
        value, backward = jax.vjp(function, *arrays)
        return value, *backward(jnp.cos(jnp.arange(value.size)).reshape(value.shape))

    return jax.jit(run)(*arrays)


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


@pytest.mark.parametrize(
    ("x", "kernel", "stride", "padding", "dilation"),
    [
        ((2, 13, 11, 128), (3, 3, 128, 130), 1, 1, 1),  # tiles of 4, which divide neither side
        ((1, 5, 1, 128), (3, 3, 128, 128), 1, 1, 1),  # tiles of 2
        ((3, 70, 63, 8), (3, 3, 8, 5), 1, 1, 1),  # several strips
        ((2, 9, 10, 3), (3, 3, 3, 4), 1, 1, 1),
        ((2, 9, 24, 3), (3, 3, 3, 4), 2, 1, 1),  # four cells at once
        ((2, 9, 10, 3), (7, 7, 3, 4), 2, 3, 1),
        ((2, 72, 10, 3), (7, 7, 3, 4), 2, 3, 1),  # a first layer in three strips
        ((2, 17, 10, 3), (3, 3, 3, 4), 1, 2, 2),  # and a row at a time
        ((2, 9, 10, 5), (3, 3, 5, 4), 2, 1, 1),
        ((2, 9, 10, 5), (1, 1, 5, 4), 2, 0, 1),
        ((2, 9, 10, 5), (3, 3, 5, 4), 1, 6, 6),
        ((2, 5, 4, 5), (3, 3, 5, 4), 1, 0, 1),
    ],
)
def test_a_large_convolution_equals_xlas(x, kernel, stride, padding, dilation, monkeypatch):
    monkeypatch.setattr(convolution, "LEAST_WORK", 0)
    monkeypatch.setattr(winograd, "_STRIP", 40_000)
    steps = (stride, stride), ((padding, padding),) * 2
    dilated = {"rhs_dilation": (dilation, dilation)}
    layout = {"dimension_numbers": ("NHWC", "HWIO", "NHWC")}
    ours, xlas = (
        value_and_gradients(
            lambda x, kernel, form=form: form(x, kernel, *steps, **dilated, **layout),
            *normal(x, kernel),
        )
        for form in (convolve, jax.lax.conv_general_dilated)
    )
    for found, expected in zip(ours, xlas, strict=True):
        np.testing.assert_allclose(found, expected, atol=2e-5 * np.abs(expected).max())


@pytest.mark.parametrize(("platform", "convolutions"), [("cpu", 0), ("cuda", 3), ("tpu", 3)])
def test_accelerators_get_xlas_own_convolution(platform, convolutions):
    def gradients(x, kernel):
        geometry = (1, 1), ((1, 1), (1, 1))
        options = {"rhs_dilation": (1, 1), "dimension_numbers": ("NHWC", "HWIO", "NHWC")}
        return jax.value_and_grad(
            lambda *both: convolve(*both, *geometry, **options).sum(), (0, 1)
        )(x, kernel)

    shapes = [jax.ShapeDtypeStruct(s, jnp.float32) for s in [(8, 19, 19, 256), (3, 3, 256, 256)]]
    text = jax.jit(gradients).trace(*shapes).lower(lowering_platforms=(platform,)).as_text()
    assert text.count("stablehlo.convolution") == convolutions


@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize(
    ("pool", "size", "stride", "padding"),
    [
        (halve, 2, 2, "VALID"),
        (functools.partial(halve, round_up=True), 2, 2, "SAME"),
        (functools.partial(max_pool, stride=1), 3, 1, ((1, 1), (1, 1))),
        (functools.partial(max_pool, stride=2), 3, 2, ((1, 1), (1, 1))),
    ],
)
def test_pooling_equals_xlas(pool, size, stride, padding, ties):
    (x,) = normal((2, 7, 10, 3))
    x = x.round() if ties else x
    expected = value_and_gradients(
        lambda x: nnx.max_pool(x, (size, size), (stride, stride), padding), x
    )
    for found, wanted in zip(value_and_gradients(pool, x), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-6)


def test_relu_equals_flaxs():
    x = np.float32([-2, -0.0, 0, 1e-30, 3])
    np.testing.assert_array_equal(value_and_gradients(relu, x), value_and_gradients(nnx.relu, x))
