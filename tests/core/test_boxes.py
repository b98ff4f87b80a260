import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given

from ssd_jax import decode, encode, iou, make_priors, to_centers, to_corners
from tests.strategies import plain_iou, random_boxes, rngs


@given(rngs)
def test_iou_equals_the_plain_formula(rng):
    a, b = random_boxes(rng, 3), random_boxes(rng, 5)
    np.testing.assert_allclose(iou(a, b), [[plain_iou(x, y) for y in b] for x in a], atol=1e-6)


def test_a_truth_that_reaches_outside_has_an_iou_with_every_prior():
    truth = [0.2342, 0.1980, 1.3273, 0.6320]
    corners = to_corners(make_priors())
    overlaps = iou(jnp.array([truth]), corners)
    assert overlaps.shape == (1, 8732)
    assert overlaps[0, -2] == pytest.approx(plain_iou(truth, corners[-2].tolist()), abs=1e-6)


def test_boxes_of_no_size_overlap_nothing_and_have_finite_gradients():
    point = jnp.full((1, 4), 0.5)
    value, gradient = jax.value_and_grad(lambda box: iou(box, point).sum())(point)
    assert value == 0
    assert np.isfinite(gradient).all()


def test_offsets_follow_the_papers_formula():
    offsets = encode(jnp.array([[0.3, 0.2, 0.7, 0.5]]), jnp.array([[0.4, 0.4, 0.2, 0.5]]))
    expected = [0.1 / 0.02, -0.05 / 0.05, math.log(2) / 0.2, math.log(0.6) / 0.2]
    np.testing.assert_allclose(offsets[0], expected, rtol=1e-5)


@given(rngs)
def test_decode_undoes_encode(rng):
    boxes, priors = random_boxes(rng, 50, 0.001), to_centers(random_boxes(rng, 50))
    variances = tuple(rng.uniform(0.05, 1, 2))
    offsets = encode(boxes, priors, variances=variances)
    np.testing.assert_allclose(decode(offsets, priors, variances=variances), boxes, atol=1e-6)


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_huge_half_precision_offsets_give_finite_float32_boxes(dtype):
    boxes = decode(jnp.full((8732, 4), 6e4, dtype), make_priors())
    assert boxes.dtype == jnp.float32
    assert np.isfinite(iou(boxes[:3], boxes)).all()
    assert iou(jnp.ones((1, 4), dtype), jnp.ones((1, 4), dtype)).dtype == jnp.float32


def test_a_wrong_shape_is_named():
    with pytest.raises(AssertionError, match=r"\(2, 5\)"):
        iou(jnp.zeros((2, 5)), jnp.zeros((3, 4)))
