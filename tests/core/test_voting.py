import jax.numpy as jnp
import numpy as np
import pytest

from ssd_jax import detect, to_centers, voted_box


def test_a_box_of_half_the_score_has_a_sixteenth_of_the_vote():
    boxes = jnp.array([[0.0, 0, 100, 100], [17, 0, 117, 100]])
    voted = voted_box(boxes[0], boxes, jnp.array([0.8, 0.4]), 0.5)
    np.testing.assert_allclose(voted, [1, 0, 101, 100], rtol=1e-6)


def test_padding_and_broken_boxes_do_not_vote():
    boxes = jnp.array([[0.0, 0, 4, 4], [1, 0, 5, 4], [jnp.nan, 0, jnp.inf, 4]])
    scores = jnp.array([0.5, -jnp.inf, -jnp.inf])
    assert voted_box(boxes[0], boxes, scores, 0.5).tolist() == [0, 0, 4, 4]


def test_a_box_of_no_size_stays():
    boxes = jnp.array([[2.0, 2, 2, 2], [0, 0, 4, 4]])
    assert voted_box(boxes[0], boxes, jnp.ones(2), 0.5).tolist() == [2, 2, 2, 2]


@pytest.mark.slow
def test_each_of_a_crowd_gets_its_own_votes():
    places = np.indices((20, 20)).reshape(2, -1).T / 20
    objects = np.hstack([places, places + 0.04]) + 0.005
    priors = to_centers(np.vstack([objects - 0.002, objects + 0.002]))
    caps = {"max_per_class": 800, "max_detections": 500}
    found = detect(jnp.zeros((800, 4)), jnp.zeros((800, 2)), priors, vote=True, **caps)
    np.testing.assert_allclose(found.boxes[found.valid], objects, atol=1e-6)
