import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given

from ssd_jax import Objects, iou, make_priors, match, pad_objects, targets, to_centers, to_corners
from tests.strategies import random_boxes, random_objects, rngs

PRIORS = make_priors()
jit_match = jax.jit(match)


def owners(matches):
    return set(np.asarray(matches.index)[np.asarray(matches.positive)].tolist())


@pytest.mark.slow
def test_a_prior_between_a_horse_a_cat_and_a_dog_learns_the_dog():
    animals = [
        [0, 0, 0.14, 1],
        [0, 0, 1, 0.39],
        [0.48, 0, 1, 1],
    ]  # their IoU with the whole picture
    priors = to_centers(jnp.array([[0, 0, 1, 1], *animals]))
    objects = pad_objects(animals, [13, 8, 12], 4)
    matches = match(objects, priors)
    assert matches.overlap[0] == pytest.approx(0.52)
    assert targets(objects, priors, matches).labels.tolist() == [12, 13, 8, 12]
    assert not match(objects, priors, threshold=0.53).positive[0]


def test_an_iou_exactly_at_the_threshold_is_positive():
    objects = pad_objects([[0, 0, 0.5, 1]], [1], 1)
    assert match(objects, jnp.array([[0.5, 0.5, 1, 1]]), force_best=False).positive[0]


def test_two_objects_with_one_best_prior_each_get_a_positive():
    boxes = np.array([[100, 100, 110, 110], [102, 100, 112, 110]]) / 300
    matches = jit_match(pad_objects(boxes, [1, 2], 8), PRIORS)
    assert owners(matches) == {0, 1}
    assert matches.positive.sum() == 2


def test_every_object_of_a_crowded_image_is_trained_on():
    boxes = random_boxes(np.random.default_rng(0), 990, 0.01, 0.05)
    boxes = np.concatenate([boxes, np.tile(boxes[:1], (10, 1))])
    assert owners(jit_match(pad_objects(boxes, np.ones(1000), 1024), PRIORS)) == set(range(1000))


@pytest.mark.slow
@given(rngs)
def test_it_equals_taking_one_pair_at_a_time(rng):
    # Few priors and coarse coordinates make conflicts, exact ties and objects left over.
    def coarse(count):
        corner = rng.integers(0, 4, (count, 2))
        return np.concatenate([corner, corner + rng.integers(1, 5, (count, 2))], axis=1) / 8

    objects, priors = pad_objects(coarse(7), np.ones(7), 8), to_centers(coarse(6))
    remaining = np.array(iou(objects.boxes[:7], to_corners(priors)))
    index, positive = remaining.argmax(axis=0), remaining.max(axis=0) >= 0.5
    while remaining.max() > 0:
        row, column = np.unravel_index(remaining.argmax(), remaining.shape)
        index[column], positive[column] = row, True
        remaining[row, :] = remaining[:, column] = 0
    matches = jit_match(objects, priors)
    np.testing.assert_array_equal(matches.index, index)
    np.testing.assert_array_equal(matches.positive, positive)


@pytest.mark.slow
@given(rngs)
def test_a_batch_equals_its_images(rng):
    images = [random_objects(rng) for _ in range(3)]
    batched = jax.vmap(jit_match, (0, None))(jax.tree.map(lambda *x: jnp.stack(x), *images), PRIORS)
    for slot, objects in enumerate(images):
        np.testing.assert_array_equal(batched.positive[slot], jit_match(objects, PRIORS).positive)


@pytest.mark.slow
@pytest.mark.parametrize("rows", [0, 3])
def test_no_objects_give_no_positives_at_any_threshold(rows):
    objects = Objects(jnp.ones((rows, 4)), jnp.ones(rows, int), jnp.zeros(rows, bool))
    assert not match(objects, PRIORS, threshold=0.0).positive.any()
