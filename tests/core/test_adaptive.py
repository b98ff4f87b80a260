import functools

import jax
import numpy as np
import pytest
from hypothesis import given

from ssd_jax import PriorSpec, make_priors, match_adaptive, pad_objects, prior_levels, to_corners
from tests.strategies import plain_iou, random_boxes, rngs

SPEC = PriorSpec.points(128, steps=(8, 16, 32, 64))
PRIORS, LEVELS = np.asarray(make_priors(SPEC)), prior_levels(SPEC)
CORNERS = np.asarray(to_corners(PRIORS))
jit_match = jax.jit(functools.partial(match_adaptive, priors=PRIORS, levels=LEVELS))
papers_match = jax.jit(
    functools.partial(match_adaptive, priors=PRIORS, levels=LEVELS, force_best=False)
)


def owners(matches):
    return set(np.asarray(matches.index)[np.asarray(matches.positive)].tolist())


def papers_claims(truth, deviations=1.0):
    """Algorithm 1 of the paper, for one object."""
    distances = np.linalg.norm(PRIORS[:, :2] - (truth[:2] + truth[2:]) / 2, axis=1)
    candidates = []
    for level in range(4):
        candidates += sorted(np.flatnonzero(level == LEVELS), key=distances.__getitem__)[:9]
    overlaps = [plain_iou(truth, CORNERS[prior]) for prior in candidates]
    return {
        prior: overlap
        for prior, overlap in zip(candidates, overlaps, strict=True)
        if overlap >= np.mean(overlaps) + deviations * np.std(overlaps)
        and (truth[:2] < PRIORS[prior, :2]).all()
        and (PRIORS[prior, :2] < truth[2:]).all()
    }


@pytest.mark.slow
@pytest.mark.parametrize("deviations", [1.0, 0.5])
@given(rngs)
def test_it_equals_the_papers_algorithm_where_that_serves_every_object(deviations, rng):
    truths = [box for box in random_boxes(rng, 6, 0.15, 0.8) if papers_claims(box, deviations)]
    claims = {}
    for row, truth in enumerate(truths):
        for prior, overlap in papers_claims(truth, deviations).items():
            claims.setdefault(prior, []).append((overlap, -row))
    matches = papers_match(pad_objects(truths, [1] * len(truths), 8), deviations=deviations)
    found = {prior: matches.index[prior] for prior in np.flatnonzero(matches.positive)}
    assert found == {prior: -max(rivals)[1] for prior, rivals in claims.items()}


@pytest.mark.slow
@given(rngs)
def test_a_lone_object_of_any_shape_gets_a_prior(rng):
    sides = 10 ** rng.uniform(-3, 0, 2)
    corner = rng.random(2) * (1 - sides)
    assert jit_match(pad_objects([[*corner, *(corner + sides)]], [1], 8)).positive.any()


def test_a_speck_between_the_centres_gets_the_nearest():
    speck = pad_objects([[0.51, 0.51, 0.512, 0.512]], [1], 8)
    assert np.flatnonzero(jit_match(speck).positive).tolist() == [8 * 16 + 8]


def test_an_image_without_objects_has_no_positives():
    for size in (0, 8):
        assert not jit_match(pad_objects([], [], size)).positive.any()


@pytest.mark.slow
@pytest.mark.parametrize("count", [300, len(PRIORS), len(PRIORS) + 5])
def test_every_speck_of_a_crowd_gets_a_prior_while_there_are_any(count):
    boxes = random_boxes(np.random.default_rng(0), count, 0.005, 0.02)
    crowd = pad_objects(boxes, [1] * count, len(PRIORS) + 8)
    assert len(owners(papers_match(crowd))) < 250
    served = owners(jit_match(crowd))
    assert len(served) == min(count, len(PRIORS)) and max(served) < count


@given(rngs)
def test_only_the_objects_that_lost_every_claim_take_a_prior_each(rng):
    boxes = random_boxes(rng, 4, 0.01, 0.6)[rng.integers(0, 4, 7)]  # with twins, which lose
    objects = pad_objects(boxes, [1] * 7, 8)
    before, after = jax.device_get((papers_match(objects), jit_match(objects)))
    changed = np.flatnonzero((before.positive != after.positive) | (before.index != after.index))
    assert sorted(after.index[changed]) == sorted(set(range(7)) - owners(before))
    assert owners(after) == set(range(7))
    overlaps = [plain_iou(boxes[after.index[prior]], CORNERS[prior]) for prior in changed]
    np.testing.assert_allclose(after.overlap[changed], overlaps, atol=1e-6)
    np.testing.assert_array_equal(*(np.delete(m.overlap, changed) for m in (before, after)))


def test_the_second_speck_in_a_cell_gets_the_next_nearest():
    specks = pad_objects([[0.51, 0.52, 0.512, 0.522]] * 2, [1, 2], 8)
    matches = jit_match(specks)
    assert np.flatnonzero(matches.positive).tolist() == [8 * 16 + 7, 8 * 16 + 8]
    assert matches.index[matches.positive].tolist() == [1, 0]
