import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given

import ssd_jax
from ssd_jax import (
    Matches,
    Objects,
    hard_negatives,
    match,
    mean_loss,
    multibox_loss,
    pad_objects,
    quality_focal_loss,
    sigmoid_scores,
    softmax_scores,
    targets,
)
from ssd_jax.core.losses.multibox import _covered
from tests.strategies import random_boxes, random_objects, rngs

PRIORS = ssd_jax.make_priors()


@jax.jit
def targets_of(objects):
    return targets(objects, PRIORS, match(objects, PRIORS))


def predictions(rng, dtype=np.float32):
    return tuple(jnp.asarray(rng.normal(size=(8732, 4)), dtype) for _ in range(2))


@jax.jit
def loss_and_gradients(offsets, logits, objects):
    def total(*outputs):
        loss = multibox_loss(*outputs, objects, PRIORS)
        return mean_loss(loss), loss

    gradients, loss = jax.grad(total, (0, 1), has_aux=True)(offsets, logits)
    return loss, gradients


@given(rngs)
def test_smooth_l1_equals_optaxs_huber_loss(rng):
    a, b = rng.normal(size=(2, 30)).astype(np.float32)
    np.testing.assert_allclose(ssd_jax.smooth_l1(a, b), optax.huber_loss(a, b), atol=1e-6)


@pytest.mark.slow
@given(rngs)
def test_the_loss_equals_sorting_in_numpy(rng):
    (offsets, logits), objects = predictions(rng), random_objects(rng)
    wanted = jax.device_get(targets_of(objects))
    positive = wanted.labels > 0
    distance = np.abs(np.asarray(offsets) - wanted.offsets)[positive]
    entropy = np.log(np.exp(logits).sum(1)) - np.asarray(logits)[np.arange(8732), wanted.labels]
    hardest = np.sort(entropy[~positive])[::-1][: 3 * positive.sum()]
    loss, _ = loss_and_gradients(offsets, logits, objects)
    assert loss.positives == positive.sum()
    assert loss.confidence == pytest.approx(entropy[positive].sum() + hardest.sum(), rel=1e-5)
    expected = np.where(distance < 1, 0.5 * distance**2, distance - 0.5).sum()
    assert loss.localization == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
@given(rngs)
def test_only_positives_learn_offsets_and_three_negatives_each_learn_classes(rng):
    objects = random_objects(rng)
    loss, (to_offsets, to_logits) = loss_and_gradients(*predictions(rng), objects)
    np.testing.assert_array_equal(np.any(to_offsets != 0, axis=1), targets_of(objects).labels > 0)
    assert np.any(to_logits != 0, axis=1).sum() == 4 * loss.positives


@pytest.mark.slow
@given(rngs)
def test_padding_changes_nothing_whatever_it_holds(rng):
    outputs, objects = predictions(rng), random_objects(rng)
    junk = rng.choice([np.nan, np.inf, 0, 0.2, 0.9], (8, 4))
    padded = Objects(
        jnp.concatenate([junk, objects.boxes]),
        jnp.concatenate([jnp.full(8, 99), objects.labels]),
        jnp.concatenate([jnp.zeros(8, bool), objects.valid]),
    )
    results = (jax.tree.leaves(loss_and_gradients(*outputs, one)) for one in (objects, padded))
    for plain, with_junk in zip(*results, strict=True):
        np.testing.assert_allclose(plain, with_junk, rtol=1e-6, equal_nan=False)


@pytest.mark.parametrize("box", [[0.5, 0.5, 0.5, 0.5], [0.2, 0.1, 0.2, 0.9], [0.1, 0.3, 0.8, 0.3]])
def test_a_box_of_no_size_gives_a_finite_loss_and_gradients(box):
    objects = pad_objects([box, [0.1, 0.1, 0.5, 0.5]], [1, 2], 8)
    result = loss_and_gradients(*predictions(np.random.default_rng(0)), objects)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result))


def test_an_image_without_objects_teaches_background():
    loss, (to_offsets, to_logits) = loss_and_gradients(
        *predictions(np.random.default_rng(0)), pad_objects([], [], 8)
    )
    assert (loss.positives, loss.localization) == (0, 0)
    assert not to_offsets.any()
    assert (to_logits[:, 0] < 0).sum() == 3
    whole_batch = jax.tree.map(lambda x: jnp.stack([x, x]), loss)
    assert mean_loss(whole_batch) == pytest.approx(2 * loss.confidence)


@pytest.mark.slow
@pytest.mark.parametrize(("positives", "expected"), [(5, 15), (40, 60)])
def test_equal_losses_give_exactly_the_wanted_negatives_or_all_there_are(positives, expected):
    labels = (jnp.arange(100) < positives).astype(int)
    picked = hard_negatives(jnp.ones(100), labels)
    assert picked.sum() == expected
    assert not picked[:positives].any()


@pytest.mark.slow
def test_half_precision_outputs_give_a_float32_loss():
    rng = np.random.default_rng(0)
    outputs, objects = predictions(rng, jnp.bfloat16), random_objects(rng)
    loss, _ = loss_and_gradients(*outputs, objects)
    exact, _ = loss_and_gradients(*(x.astype(jnp.float32) for x in outputs), objects)
    assert loss.confidence.dtype == loss.localization.dtype == jnp.float32
    np.testing.assert_allclose(loss, exact, rtol=1e-6)


@pytest.mark.slow
def test_a_matcher_can_use_levels_and_predictions_and_ignore_priors():
    def finest_only(objects, priors, levels, boxes):
        assert boxes.shape == (8732, 4)
        matches = match(objects, priors)
        return matches._replace(positive=matches.positive & (levels == 0), ignored=levels > 0)

    objects = pad_objects([[0.1, 0.1, 0.2, 0.2], [0.2, 0.2, 0.9, 0.9]], [1, 2], 8)
    offsets, logits = predictions(np.random.default_rng(0))
    loss = functools.partial(multibox_loss, matcher=finest_only, levels=ssd_jax.prior_levels())
    gradient = jax.jit(jax.grad(lambda x: loss(offsets, x, objects, PRIORS).confidence))(logits)
    assert gradient[:5776].any()
    assert not gradient[5776:].any()


@pytest.mark.slow
def test_a_box_loss_can_compare_boxes():
    def corner_distance(offsets, target_offsets, positive, *, boxes, target_boxes):
        return jnp.abs(boxes - target_boxes).sum(where=positive[:, None])

    priors, objects = jnp.array([[0.5, 0.5, 1, 1]]), pad_objects([[0, 0, 1, 0.75]], [1], 1)
    loss = multibox_loss(
        jnp.zeros((1, 4)), jnp.zeros((1, 2)), objects, priors, box_loss=corner_distance
    )
    assert loss.localization == pytest.approx(0.25)


BOX, HALF = jnp.array([[0.0, 0, 1, 1]]), jnp.array([[0.0, 0, 1, 0.5]])
LOGITS = jnp.log(jnp.array([[1, 4, 0.25]]))  # scores of 0.8 and 0.2


def test_the_papers_definition():
    own = -(0.3**2) * (0.5 * math.log(0.8) + 0.5 * math.log(0.2))
    other = -(0.2**2) * math.log(0.8)
    assert quality_focal_loss(LOGITS, jnp.array([1]), HALF, BOX) == pytest.approx(own + other)


def test_an_ignored_prior_costs_nothing_and_a_label_past_the_classes_is_loud():
    assert quality_focal_loss(LOGITS, jnp.array([-1]), HALF, BOX) == 0
    assert jnp.isnan(jax.jit(quality_focal_loss)(LOGITS, jnp.array([3]), HALF, BOX))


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


def test_a_region_that_is_marked_as_ignored_teaches_no_background_but_keeps_its_positives():
    priors = jnp.array([[x, 0.5, 0.2, 0.2] for x in (0.1, 0.3, 0.5, 0.9)])
    boxes = jnp.array([[0.2, 0.4, 0.4, 0.6], [0.2, 0.0, 0.6, 1.0]])
    objects = Objects(boxes, jnp.array([7, -1]), jnp.array([True, False]))
    assert targets(objects, priors, match(objects, priors)).labels.tolist() == [0, 7, -1, 0]


@jax.jit
def ignored_in_both_forms(boxes, labels, priors):
    objects = Objects(boxes, labels, labels > 0)
    nothing = Matches(*jnp.zeros((2, len(priors)), int), jnp.zeros(len(priors), bool))
    return targets(objects, priors, nothing).labels == -1, _covered(boxes, labels == -1, priors)


@pytest.mark.slow
@given(rngs)
def test_ignored_regions_cover_the_centres_that_lie_in_them(rng):
    boxes, labels = random_boxes(rng, 6), rng.integers(-1, 2, 6)
    priors = rng.uniform(0.01, 1, (40, 4)).astype(np.float32)
    expected = [
        any((box[:2] < centre).all() and (centre < box[2:]).all() for box in boxes[labels == -1])
        for centre in priors[:, :2]
    ]
    for found in ignored_in_both_forms(boxes, labels, priors):
        assert found.tolist() == expected


def test_objects_of_no_rows_make_every_prior_background():
    objects, priors = pad_objects([], [], 0), PRIORS[:3]
    assert targets(objects, priors, match(objects, priors)).labels.tolist() == [0, 0, 0]
