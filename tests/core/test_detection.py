import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given

from ssd_jax import decode, detect, make_priors, nms, to_centers
from tests.strategies import most_overlap, plain_iou, random_boxes, rngs

STATIC = "max_per_class", "max_detections", "across_classes", "vote"
jit_detect = jax.jit(detect, static_argnames=STATIC)


def plain_nms(candidates):
    kept = []
    for candidate in sorted(candidates, key=lambda one: -one[0]):
        if all(plain_iou(candidate[2], other[2]) <= 0.45 for other in kept):
            kept.append(candidate)
    return kept


def plain_vote(kept, candidates):
    voters = [(score, box) for score, _, box in candidates if plain_iou(kept[2], box) > 0.45]
    return *kept[:2], sum(s**4 * box for s, box in voters) / sum(s**4 for s, _ in voters)


def test_a_dropped_box_drops_nothing():
    boxes = jnp.array([[x, 0, x + 100, 100] for x in (0, 36, 72)])
    indices, valid = nms(boxes, jnp.array([0.9, 0.8, 0.7]), 0.45, 5)
    assert valid.tolist() == [True, True, False, False, False]
    assert indices[:2].tolist() == [0, 2]


def test_equal_scores_keep_their_order_and_a_box_of_no_size_comes_once():
    boxes = jnp.array([[0, 0, 1, 1], [0, 0, 1, 1], [5, 5, 5, 5], [2, 2, 3, 3]])
    indices, valid = nms(boxes, jnp.ones(4), 0.45, 6)
    assert indices[valid].tolist() == [0, 2, 3]


def test_an_iou_exactly_at_the_threshold_stays():
    assert nms(jnp.array([[0, 0, 2, 2], [0, 0, 2, 1]]), jnp.array([2.0, 1.0]), 0.5, 2)[1].all()


def test_no_boxes():
    assert not nms(jnp.zeros((0, 4)), jnp.zeros(0), 0.45, 3)[1].any()


@pytest.mark.slow
@pytest.mark.parametrize("vote", [False, True])
@pytest.mark.parametrize("across_classes", [False, True])
@given(rngs)
def test_detect_equals_a_loop_over_classes(across_classes, vote, rng):
    priors = to_centers(random_boxes(rng, 60, 0.3, 0.9))
    offsets, logits = rng.normal(size=(2, 60, 4)).astype(np.float32) * [[[1]], [[4]]]
    boxes, scores = np.asarray(decode(offsets, priors)), np.asarray(jax.nn.softmax(logits), float)
    groups = [
        sorted(
            [(s, label, box) for s, box in zip(scores[:, label], boxes, strict=True) if s > 0.01],
            key=lambda one: -one[0],
        )[:20]
        for label in (1, 2, 3)
    ]
    if across_classes:
        groups = [[one for group in groups for one in group]]
    kept = [plain_vote(one, group) if vote else one for group in groups for one in plain_nms(group)]
    ranked = sorted(kept, key=lambda one: -one[0])[:18]
    expected = [(score, label, box.clip(0, 1)) for score, label, box in ranked]
    if vote:  # the moved boxes are suppressed again
        by_group = [[one for one in expected if across_classes or one[1] == c] for c in (1, 2, 3)]
        again = (one for group in by_group[: len(groups)] for one in plain_nms(group))
        expected = sorted(again, key=lambda one: -one[0])
    caps = {"max_per_class": 20, "max_detections": 18}
    found = jit_detect(offsets, logits, priors, **caps, across_classes=across_classes, vote=vote)
    assert found.labels[found.valid].tolist() == [label for _, label, _ in expected]
    np.testing.assert_allclose(found.scores[found.valid], [s for s, _, _ in expected], rtol=1e-5)
    np.testing.assert_allclose(found.boxes[found.valid], [box for *_, box in expected], atol=1e-6)


@pytest.mark.slow
@given(rngs)
def test_no_two_boxes_of_a_class_overlap_after_voting_and_clipping(rng):
    priors = to_centers(random_boxes(rng, 300, 0.2, 0.7))
    offsets, logits = rng.normal(size=(2, 300, 4)).astype(np.float32) * [[[2]], [[0.5]]]
    found = jax.device_get(jit_detect(offsets, logits, priors, max_detections=260, vote=True))
    count = found.valid.sum()
    assert count > 20 and not any(column[count:].any() for column in found)
    assert (np.diff(found.scores) <= 0).all()
    assert most_overlap(found.boxes[:count], found.labels[:count]) <= 0.45 + 1e-6


@pytest.mark.slow
def test_a_box_that_voting_moves_onto_a_better_one_is_dropped():
    boxes = jnp.array([[x, 0, x + 0.3, 0.3] for x in (0, 0.06, 0.12, 0.7)])
    logits = jnp.array([[0, 5.0], [0, 4.9], [0, 4.8], [0, 1.0]])
    assert jit_detect(jnp.zeros((4, 4)), logits, to_centers(boxes)).valid.sum() == 3
    found = jit_detect(jnp.zeros((4, 4)), logits, to_centers(boxes), vote=True)
    assert found.valid[:3].tolist() == [True, True, False]
    np.testing.assert_allclose(found.boxes[:2, 0], [0.03, 0.7], atol=1e-3)


@pytest.mark.slow
def test_a_box_that_is_dropped_after_clipping_drops_nothing():
    # Only the middle box overlaps the others, and only once its part below the image is gone.
    boxes = jnp.array([[0, 0.8, 0.3, 1], [0.1, 0.8, 0.4, 2], [0.2, 0.8, 0.5, 1]])
    inputs = jnp.zeros((3, 4)), jnp.array([[0, 3.0], [0, 2], [0, 1]]), to_centers(boxes)
    assert jit_detect(*inputs).valid.sum() == 3  # the paper clips after suppression
    found = jit_detect(*inputs, vote=True)
    np.testing.assert_allclose(found.boxes[found.valid], boxes[::2], atol=1e-6)


@pytest.mark.slow
def test_a_batch_of_huge_and_broken_half_precision_outputs_gives_finite_boxes():
    offsets = jnp.stack([jnp.full((8732, 4), x, jnp.bfloat16) for x in (1e4, jnp.nan, 0)])
    found = jax.vmap(jit_detect, (0, 0, None))(
        offsets, jnp.zeros((3, 8732, 3), jnp.bfloat16), make_priors()
    )
    assert found.boxes.dtype == found.scores.dtype == jnp.float32
    assert ((found.boxes >= 0) & (found.boxes <= 1)).all()
    assert found.valid.any(axis=1).tolist() == [True, False, True]
