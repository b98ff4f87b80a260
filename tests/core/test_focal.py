import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ssd_jax import quality_focal_loss, sigmoid_scores, softmax_scores

BOX, HALF = jnp.array([[0.0, 0, 1, 1]]), jnp.array([[0.0, 0, 1, 0.5]])
LOGITS = jnp.log(jnp.array([[1, 4, 0.25]]))  # scores of 0.8 and 0.2


def test_the_papers_definition():
    own = -(0.3**2) * (0.5 * math.log(0.8) + 0.5 * math.log(0.2))
    other = -(0.2**2) * math.log(0.8)
    assert quality_focal_loss(LOGITS, jnp.array([1]), HALF, BOX) == pytest.approx(own + other)


def test_an_ignored_prior_costs_nothing_and_a_label_past_the_classes_is_loud():
    assert quality_focal_loss(LOGITS, jnp.array([-1]), HALF, BOX) == 0
    assert jnp.isnan(quality_focal_loss(LOGITS, jnp.array([3]), HALF, BOX))


@pytest.mark.slow
def test_it_does_not_move_boxes_and_extreme_logits_stay_finite():
    extreme = jnp.array([[0.0, -200, 200]])
    by_logits, by_boxes = jax.grad(quality_focal_loss, (0, 2))(extreme, jnp.array([1]), HALF, BOX)
    assert np.isfinite(by_logits).all() and not by_boxes.any()


def test_with_one_class_the_scores_are_the_softmaxs():
    np.testing.assert_allclose(sigmoid_scores(LOGITS[:, :2]), softmax_scores(LOGITS[:, :2]), 1e-6)


def test_contrast_adds_a_positives_cross_entropy_among_the_classes_times_its_aim():
    logits, labels = jnp.log(jnp.array([[9.0, 1, 3], [9, 1, 3]])), jnp.array([2, 0])
    boxes, halves = jnp.array([[0.0, 0, 1, 1]] * 2), jnp.array([[0.0, 0, 1, 0.5]] * 2)
    plain, more = (quality_focal_loss(logits, labels, boxes, halves, contrast=c) for c in (0, 2))
    assert more - plain == pytest.approx(2 * 0.5 * -math.log(3 / 4), rel=1e-5)
