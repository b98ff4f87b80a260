import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given

from ssd_jax import PriorSpec, make_priors, match_aligned, pad_objects, to_corners
from tests.strategies import plain_iou, random_boxes, rngs

PRIORS = np.asarray(make_priors(PriorSpec.points(64, steps=(8, 16))))
jit_match = jax.jit(match_aligned, static_argnames="count")


@given(rngs)
def test_it_equals_a_loop_over_objects(rng):
    truths, labels = random_boxes(rng, 5, 0.3, 0.7), rng.integers(1, 4, 5)
    boxes = random_boxes(rng, len(PRIORS), 0.55, 0.9)
    logits = rng.standard_normal((len(PRIORS), 4), np.float32)
    claims = {}
    for row, (truth, label) in enumerate(zip(truths, labels, strict=True)):
        scores = 1 / (1 + np.exp(logits[:, 0] - logits[:, label]))
        inside = np.flatnonzero(
            ((PRIORS[:, :2] >= truth[:2]) & (PRIORS[:, :2] <= truth[2:])).all(1)
        )
        overlaps = {prior: plain_iou(truth, boxes[prior]) for prior in inside}
        for prior in sorted(inside, key=lambda p: -scores[p] * max(overlaps[p], 1e-6) ** 6)[:4]:
            claims.setdefault(prior, []).append((overlaps[prior], -row))
    matches = jit_match(pad_objects(truths, labels, 8), PRIORS, boxes, logits, count=4)
    found = {prior: matches.index[prior] for prior in np.flatnonzero(matches.positive)}
    assert found == {prior: -max(rivals)[1] for prior, rivals in claims.items()}


def test_a_speck_between_the_centres_gets_the_four_around_it():
    speck = pad_objects([[0.499, 0.499, 0.501, 0.501]], [1], 2)
    matches = jit_match(speck, PRIORS[:64], to_corners(PRIORS[:64]), jnp.zeros((64, 2)))
    assert np.flatnonzero(matches.positive).tolist() == [27, 28, 35, 36]


def test_an_image_without_objects_has_no_positives():
    for size in (0, 3):
        nothing = pad_objects([], [], size)
        assert not jit_match(nothing, PRIORS, to_corners(PRIORS), jnp.zeros((80, 2))).positive.any()
