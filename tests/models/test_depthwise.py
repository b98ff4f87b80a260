import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from ssd_jax.models.layers import DepthwiseConv


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "columns", "stride", "size"),
    [(5, 4, 1, 3), (7, 6, 2, 3), (1, 2, 2, 3), (1, 1, 1, 3), (7, 6, 2, 5), (4, 3, 1, 5)],
)
def test_values_and_gradients_are_the_grouped_convolutions(rows, columns, stride, size):
    layer = DepthwiseConv(5, size=size, stride=stride, rngs=nnx.Rngs(0), dtype=jnp.float32)
    graph, state = nnx.split(layer)
    x = np.random.default_rng(0).normal(size=(3, rows, columns, 5)).astype(np.float32)

    def results(function):
        def run(x, state):
            y, pull_back = jax.vjp(lambda x, state: function(nnx.merge(graph, state), x), x, state)
            return y, pull_back(jnp.cos(3 * y))

        return jax.tree.leaves(jax.jit(run)(x, state))

    def grouped(layer, x):
        steps, layout = ((stride, stride), [(size // 2, size // 2)] * 2), ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(x, layer.kernel[...], *steps, None, None, layout, 5)

    expected = results(grouped)
    for ours, theirs in zip(results(lambda layer, x: layer(x)), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=5e-5)


@pytest.mark.parametrize("platform", ["cpu", "cuda", "tpu"])
def test_only_a_cpu_does_without_the_convolution(platform):
    layer = DepthwiseConv(4, rngs=nnx.Rngs(0), dtype=jnp.bfloat16)
    traced = jax.jit(lambda x: layer(x)).trace(jnp.zeros((1, 5, 5, 4)))
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert ("feature_group_count = 4" in text) == (platform != "cpu")
    assert traced.out_info.dtype == jnp.bfloat16
